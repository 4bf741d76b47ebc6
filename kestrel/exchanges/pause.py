"""The silence that an exchange asks for once a rate limit is passed. It holds for a whole address.

A ban would block closes too, so nothing is sent during a pause but what protects a position.
"""

import asyncio
import time
from math import inf

from kestrel.domain.ports import Alerts
from kestrel.domain.times import SECOND, iso
from kestrel.exchanges.port import Paused
from kestrel.system.clock import wall_time

_FAULT = "rate limit"
_LOOK_SECONDS = 5.0
_FIRST_HOLD, _LONGEST_HOLD = 2.0, 60.0


class RateLimitPause:
    """A pause after a rate limit, in the time of `time.monotonic`."""

    def __init__(self, alerts: Alerts | None = None) -> None:
        self.alerts = alerts
        self._until = self._struck = self._hold_until = self._next_look = -inf
        self._strikes, self._banned, self._cause = 0, False, ""
        self._ending: asyncio.TimerHandle | None = None

    @property
    def left(self) -> float:
        return max(0.0, self._until - time.monotonic())

    @property
    def cause(self) -> str:
        return f"{self._cause}: requests are paused for {self.left:.0f} s more"

    def begin(self, cause: str, seconds: float, banned: bool, sent: float) -> None:
        """A request that left at `sent` was refused. Those that were out together count once."""
        now = time.monotonic()
        if not self.left:
            self._strikes, self._banned, self._struck = 0, False, -inf
        if sent > self._struck:
            self._strikes, self._struck = self._strikes + 1, now
        if banned or not self._banned:
            self._banned, self._cause = banned, cause
        self._until, growth = max(self._until, now + seconds), 2 ** min(self._strikes - 1, 10)
        self._next_look = now + _LOOK_SECONDS * growth
        if banned:
            self._hold_until = min(now + min(_FIRST_HOLD * growth, _LONGEST_HOLD), self._until)
        self._report()

    def check(self, protects: bool = False) -> None:
        """Raises Paused for a request that must not go. In a ban, even protection backs off."""
        if time.monotonic() < (self._hold_until if protects else self._until):
            raise Paused(self.cause)

    def may_poll(self) -> bool:
        """Whether a routine read may go out: rarely during a pause, and never in a ban."""
        now = time.monotonic()
        if self.left and (self._banned or now < self._next_look):
            return False
        self._next_look = now + _LOOK_SECONDS
        return True

    def _report(self) -> None:
        if self.alerts is None:
            return
        if self._ending:
            self._ending.cancel()
        self._ending = asyncio.get_running_loop().call_later(self.left, self.alerts.clear, _FAULT)
        until = iso(wall_time() + round(self.left * SECOND))
        self.alerts.fault(
            _FAULT,
            f"{self._cause}. Until {until} there are no cycles, and nothing is sent but what "
            "protects or closes a position. Does another program share this machine's address?",
        )

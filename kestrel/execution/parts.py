"""What every piece of the broker works with, and how long each waits.

Deadlines are milliseconds of the injected clock, and pauses are seconds of real time.
"""

from dataclasses import dataclass
from enum import Enum, auto

from kestrel.domain.ports import Alerts, Clock, KillSwitch, TradeStore
from kestrel.domain.times import SECOND
from kestrel.exchanges.port import Exchange


@dataclass(frozen=True, slots=True)
class OrderTiming:
    pause: float = 0.25
    """Seconds before looking again at something that has not shown up yet."""
    patience: float = 2.0
    """Seconds that `reconcile` waits for a slow symbol. Its work goes on afterwards."""
    proof: float = 6.0
    """Seconds for which a sighting of the stop keeps the guard quiet."""
    blind: float = 2.0
    """Seconds between the guard's orders. A reply that takes longer is slow."""
    settle: int = 45 * SECOND
    """A market order still working by then is cancelled, and a fill still unlisted is overdue."""
    incomplete: int = 900 * SECOND
    """How long a closing fill is waited for, where the list lacks earlier fills too."""
    lost: int = 90 * SECOND
    """An entry not found by then never arrived: no exchange takes a request over 30 seconds old."""
    lost_if_slow: int = 300 * SECOND
    """The same, where the replies that deny it are slow."""
    disputed: int = 15 * SECOND
    """How long the position list may disagree with the fills before that is a fault."""
    resend: int = 6 * SECOND
    """A close not found by then is sent again. Being reduce-only, it cannot open a position."""
    hurry: int = 1 * SECOND
    """The same, for a position that has no stop."""
    fresh: int = 10 * SECOND
    """The oldest view of the account that an entry may be sized on."""
    sweep: int = 15 * SECOND
    """How often the open orders of the whole account are read, which is costly."""


class Stopwatch:
    """Starts when it is first read, and follows a clock that is set back."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._started: int | None = None

    def reached(self, span: int) -> bool:
        now = self._clock.now()
        self._started = now if self._started is None else min(self._started, now)
        return now - self._started >= span

    def restart(self) -> None:
        self._started = self._clock.now()

    def reset(self) -> None:
        self._started = None


@dataclass(frozen=True, slots=True)
class BrokerParts:
    exchange: Exchange
    clock: Clock
    store: TradeStore
    switch: KillSwitch
    alerts: Alerts
    timing: OrderTiming

    def halt(self, reason: str) -> str:
        """Returns what to tell the operator."""
        try:
            self.switch.halt(reason)
        except OSError as failure:
            return f"Entries could not be halted ({failure.strerror}): stop the daemon."
        return "Entries are halted until `kestrel resume`."


class NextPoll(Enum):
    """When to read the exchange again. Nothing that was sent is believed until it is read back."""

    NOW = auto()
    SOON = auto()
    """After a short pause."""
    LATER = auto()
    """At the next reconciliation."""

"""The daemon's alerts: each is logged and passed on, and a fault that flaps is passed on once."""

import re
import time
from collections.abc import Callable

from loguru import logger

from kestrel.domain.text import one_line
from kestrel.runtime.daemon.redaction import Redact

SETTLE_SECONDS = 300
"""How long a fault must stay away before the operator hears that it is over."""


class DaemonAlerts:
    def __init__(
        self,
        send: Callable[[str], None],
        redact: Redact,
        timer: Callable[[], float] = time.monotonic,
    ) -> None:
        self._send, self._redact, self._timer = send, redact, timer
        self.faults: dict[str, str] = {}
        self._told: dict[str, str] = {}
        self._cleared: dict[str, float] = {}

    def fault(self, key: str, message: str) -> None:
        standing = key in self.faults
        self.faults[key] = message = self._safe(" ".join(message.split()))
        if standing:
            return
        logger.error("{}", message)
        self._cleared.pop(key, None)
        if key not in self._told or _gist(self._told[key]) != _gist(message):
            self._told[key] = message
            self._send(f"Fault: {message}")

    def clear(self, key: str) -> None:
        if (message := self.faults.pop(key, None)) is not None:
            logger.info("Over: {}", message)
            self._cleared[key] = self._timer()

    def event(self, message: str) -> None:
        self.report(message)

    def report(self, *lines: str) -> None:
        """Several lines as one message."""
        for line in lines:
            logger.info("{}", line)
        self._send("\n".join(map(self._safe, lines)))

    def settle(self) -> None:
        """Tell of the faults that have stayed away."""
        for key, cleared in list(self._cleared.items()):
            if self._timer() - cleared >= SETTLE_SECONDS:
                del self._cleared[key]
                self._send(f"Over: {self._told.pop(key)}")

    def _safe(self, message: str) -> str:
        return one_line(self._redact(message))


def _gist(message: str) -> str:
    """Times, counts and request ids differ from one report of a fault to the next."""
    return re.sub(r"\w*\d\w*", "", message)

"""Alerts that go to a plain function, and the count of failures that makes a fault."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from kestrel.domain.ports import Alerts

FaultGuard = Callable[[str], AbstractContextManager[None]]
"""Makes a fault, under the given name, of any exception in its block."""


class OnceAlerts:
    def __init__(self, tell: Callable[[str], None] = lambda message: None) -> None:
        self._tell = tell
        self.faults: dict[str, str] = {}

    def fault(self, key: str, message: str) -> None:
        if key not in self.faults:
            self._tell(message)
        self.faults[key] = message

    def clear(self, key: str) -> None:
        self.faults.pop(key, None)

    def event(self, message: str) -> None:
        self._tell(message)


@dataclass(slots=True)
class Failures:
    """Raises a fault once some work has failed `limit` times in a row."""

    alerts: Alerts
    key: str
    limit: int = 3
    count: int = 0

    def add(self, message: str) -> None:
        self.count += 1
        if self.count >= self.limit:
            self.alerts.fault(self.key, message)

    def clear(self) -> None:
        self.count = 0
        self.alerts.clear(self.key)

"""Tells the operator, once for each fault."""

from collections.abc import Callable


class OnceAlerts:
    def __init__(self, tell: Callable[[str], None]) -> None:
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

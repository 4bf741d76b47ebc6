"""What only the running daemon knows of itself, left in state/daemon.json for `kestrel status`.

A file rather than a port, so that the answer does not depend on the daemon being able to give it.
"""

from decimal import Decimal
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from kestrel.config.home import Home
from kestrel.domain.times import SECOND
from kestrel.system.files import drafted

# Three reports missed. Well short of the watchdog's 60 s, or a hang would never be seen.
STALE_SECONDS = 15

Health = Literal["ok", "degraded", "hung", "starting", "stopped", "dead"]


class DaemonStatus(BaseModel, frozen=True):
    pid: int
    mode: str
    started: int
    written: int
    """This and `started` are by the machine's clock; `last_close` is by the exchange's."""
    venue_ahead: int = 0
    """What to add to the machine's time to get the exchange's."""
    stopped: bool = False
    monitor: str | None = None
    stalled: list[str] = []
    faults: dict[str, str] = {}
    last_close: int = 0
    rules_hash: str = ""
    outcomes: dict[str, int] = {}
    budget: dict[str, Any] = {}
    figures: dict[str, float] = {}
    """By the names that they have as metrics."""
    approve_within: int = 0
    marks: dict[str, Decimal] = {}
    """The recent mark price of each symbol that is held."""

    def health(self, now: int) -> Health:
        """Given that the process lives."""
        if self.stalled or now - self.written > STALE_SECONDS * SECOND:
            return "hung"
        return "degraded" if self.faults else "ok"


def write_daemon_status(home: Home, status: DaemonStatus) -> None:
    with drafted(home.status_file) as draft:
        draft.write_text(status.model_dump_json(), encoding="utf-8")


def read_daemon_status(home: Home) -> DaemonStatus | None:
    try:
        return DaemonStatus.model_validate_json(home.status_file.read_bytes())
    except (FileNotFoundError, ValidationError):
        return None

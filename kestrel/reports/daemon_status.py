"""What only the running daemon knows of itself, left in state/daemon.json for `kestrel status`.

A file rather than a port, so that the answer does not depend on the daemon being able to give it.
"""

from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel, ValidationError

from kestrel.advisor.brief import BLANK_BRIEF
from kestrel.advisor.budget import exceeded, worst_case
from kestrel.advisor.prompt import write_prompt
from kestrel.advisor.quorum import first_draw
from kestrel.advisor.settings import AdvisorSettings
from kestrel.config.home import Home, daemon_pid
from kestrel.domain.ruling import Usage
from kestrel.domain.times import SECOND
from kestrel.journal.advisor_state import spent_today
from kestrel.journal.database import Database
from kestrel.system.clock import wall_time
from kestrel.system.files import drafted

# Three reports missed. Well short of the watchdog's 60 s, or a hang would never be seen.
STALE_SECONDS = 15

Health = Literal["ok", "degraded", "hung", "starting", "stopped", "dead"]


@dataclass(frozen=True, slots=True)
class BudgetUse:
    """Today's spending on models by every process of the home."""

    calls: int
    calls_limit: int
    tokens: int
    tokens_limit: int
    cost: float | None
    """None where no prices are set."""
    cost_limit: float | None
    exhausted: bool
    """Another ruling might not fit."""

    @classmethod
    def today(cls, settings: AdvisorSettings, database: Database) -> "BudgetUse":
        spent, limits = spent_today(database), settings.budget
        call = worst_case(settings, write_prompt(settings, BLANK_BRIEF))
        one_more = sum([call] * first_draw(settings.samples), Usage())
        cost = None if settings.prices is None else float(spent.cost)
        most = None if limits.cost is None else float(limits.cost)
        exhausted = settings.provider != "rubric" and bool(exceeded(limits, spent + one_more))
        return cls(spent.calls, limits.calls, spent.tokens, limits.tokens, cost, most, exhausted)

    @property
    def text(self) -> str:
        text = f"{self.calls} of {self.calls_limit} calls, "
        text += f"{self.tokens} of {self.tokens_limit} tokens"
        if self.cost is not None:
            text += f", cost {self.cost}" + (f" of {self.cost_limit}" if self.cost_limit else "")
        return f"{text} today" + ": spent, so no rulings until 00:00 UTC" * self.exhausted


class DaemonStatus(BaseModel, frozen=True):
    pid: int
    mode: str
    started: int
    written: int
    """This and `started` are by the machine's clock; `last_close` is by the exchange's."""
    venue_ahead: int = 0
    """What to add to the machine's time to get the exchange's."""
    stopped: bool = False
    safe_mode: bool = False
    monitor: str | None = None
    stalled: list[str] = []
    faults: dict[str, str] = {}
    last_close: int = 0
    rules_hash: str = ""
    outcomes: dict[str, int] = {}
    budget: BudgetUse | None = None
    figures: dict[str, float] = {}
    """By the names that they have as metrics."""
    approve_within: int = 0
    marks: dict[str, Decimal] = {}
    """The recent mark price of each symbol that is held."""

    def health(self, now: int) -> Health:
        """The health of a daemon whose process lives."""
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


def running_status(home: Home) -> DaemonStatus | None:
    """The status of the daemon that holds the home, if one does."""
    return read_daemon_status(home) if daemon_pid(home) is not None else None


def exchange_time(home: Home) -> int:
    """The exchange's time as a running daemon knows it, or else this machine's."""
    status = running_status(home)
    return wall_time() + (status.venue_ahead if status else 0)

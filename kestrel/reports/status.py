"""A home's status, from its journal and the daemon's status file. It asks no exchange."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

from kestrel.config.home import Home, daemon_pid
from kestrel.config.rule_files import cached_rule_book
from kestrel.config.settings import Settings, load_settings
from kestrel.domain.errors import InputError, JournalError
from kestrel.domain.times import DAY, iso
from kestrel.execution.kill_switch import HALT_FAULT, HaltSwitch
from kestrel.journal import queries
from kestrel.journal.database import Database, read_journal
from kestrel.journal.live_trades import read_live_trades
from kestrel.reports.daemon_status import (
    BudgetUse,
    DaemonStatus,
    Health,
    exchange_time,
    read_daemon_status,
)
from kestrel.reports.views import (
    DecisionView,
    Escalation,
    Funnel,
    GateView,
    PositionView,
    funnel,
    gates,
    waiting,
)
from kestrel.rules.book import RuleBook
from kestrel.rules.threshold import current_threshold
from kestrel.system.clock import wall_time

_HEALTH = {
    "ok": "running as process {pid} since {started}",
    "degraded": "running as process {pid} since {started}, with faults",
    "hung": "process {pid} makes no progress; last heard from at {last_heard}",
    "starting": "process {pid} holds the home, and has not reported yet",
    "stopped": "no daemon runs in this home: `kestrel run` starts one",
    "dead": "it ended without stopping; last heard from at {last_heard}",
}


@dataclass(frozen=True)
class Status:
    """What `kestrel status` shows. Its fields are the keys of `--json`."""

    health: Health
    mode: str
    pid: int | None
    started: str | None
    last_heard: str | None
    monitor: str | None
    faults: dict[str, str]
    halted: str | None
    last_cycle: str | None
    missed_closes: int | None
    equity: str | None
    daily_loss_pct: float
    drawdown_pct: float
    threshold: int | None
    consecutive_veto: int
    rules_hash: str | None
    budget: BudgetUse
    positions: list[PositionView]
    gates: list[GateView]
    funnel: Funnel
    blocked: list[dict[str, str]]
    waiting: list[Escalation]
    decisions: list[DecisionView]

    def summary(self) -> Iterator[tuple[str, str]]:
        """Labels and their texts, for a terminal or a chat."""
        yield "Health", f"{self.health}: {_HEALTH[self.health].format_map(vars(self))}"
        for fault in self.faults.values():
            for number, line in enumerate(fault.splitlines()):
                yield "" if number else "Fault", line
        if self.halted:
            yield "Halted", f"{self.halted} (`kestrel resume` lifts it)"
        yield "Mode", self.mode
        yield from (("Gate", each.text) for each in self.gates)
        missed = f" ({self.missed_closes} closes missed)" if self.missed_closes else ""
        yield "Last cycle", f"{self.last_cycle or 'none yet'}{missed}"
        if self.equity:
            today = f"{self.daily_loss_pct:.2f}% lost today at worst"
            yield "Equity", f"{self.equity} USDT, {today}, {self.drawdown_pct:.2f}% under its peak"
        threshold = "not known" if self.threshold is None else self.threshold
        yield "Threshold", f"{threshold} (consecutive_veto={self.consecutive_veto})"
        yield "Today", self.funnel.text
        yield "Budget", self.budget.text


def read_status(home: Home, last: int) -> Status:
    """Read the status, with the `last` decisions. Broken settings or rules show as faults."""
    status, pid = read_daemon_status(home), daemon_pid(home)
    health = _health(status, pid)
    living = status if health in ("ok", "degraded", "hung") else None
    faults = dict(living.faults) if living else {}
    # The file knows sooner than the daemon, and also without one.
    faults.pop(HALT_FAULT, None)
    if halt := HaltSwitch(home.halt_file).fault():
        faults[HALT_FAULT] = halt
    if health in ("ok", "degraded"):
        health = "degraded" if faults else "ok"
    try:
        settings = load_settings(home)
    except InputError as error:
        settings, faults["settings"] = Settings.model_construct(), str(error)

    def with_journal(database: Database) -> Status:
        state = queries.engine_state(database)
        book = book_in_force(home, database, living, faults)
        trades = sorted(read_live_trades(database), key=lambda live: live.trade.decided)
        marks = living.marks if living and health != "hung" else {}
        today = (now := exchange_time(home)) // DAY * DAY
        # The time limit is the daemon's, which may have it from its environment.
        within = living.approve_within if living else 0
        return Status(
            health=health,
            mode=status.mode if status else settings.mode,
            pid=pid,
            started=iso(living.started) if living else None,
            last_heard=iso(status.written) if status else None,
            monitor=living.monitor if living else None,
            faults=faults,
            halted=HaltSwitch(home.halt_file).reason(),
            last_cycle=iso(state.last_cycle) if state.last_cycle else None,
            missed_closes=int(living.figures.get("missed_closes_total", 0)) if living else None,
            equity=f"{state.performance.equity:.2f}" if state.last_cycle else None,
            daily_loss_pct=state.performance.daily_loss_pct,
            drawdown_pct=state.performance.drawdown_pct,
            threshold=current_threshold(book.threshold, state.consecutive_veto) if book else None,
            consecutive_veto=state.consecutive_veto,
            rules_hash=book.hash if book else None,
            budget=(living and living.budget) or BudgetUse.today(settings.advisor, database),
            positions=[PositionView.of(live, database, marks) for live in trades],
            gates=gates(database, book),
            funnel=funnel(database, today),
            blocked=[
                {"id": key, "time": iso(time), "limit": limit}
                for key, time, limit in queries.last_blocked(database, today, last)
            ],
            waiting=waiting(database, now, within) if within else [],
            decisions=[DecisionView.of(*row) for row in queries.last_decisions(database, last)],
        )

    try:
        with read_journal(home.journal) as database:
            return with_journal(database)
    except JournalError as error:
        # A daemon may be minding positions all the same, and its faults say so.
        if living is None:
            raise
        faults.setdefault("journal", str(error))
        with closing(Database(None)) as empty:
            return with_journal(empty)


def _health(status: DaemonStatus | None, pid: int | None) -> Health:
    if pid is None:
        return "dead" if status and not status.stopped else "stopped"
    if status is None or status.stopped or pid not in (0, status.pid):
        return "starting"
    return status.health(wall_time())


def book_in_force(
    home: Home, database: Database, living: DaemonStatus | None, faults: dict[str, str]
) -> RuleBook | None:
    """A running daemon's may differ from the files, whose last edit it may have refused."""
    if living and (book := queries.rule_book(database, living.rules_hash)):
        return book
    try:
        return cached_rule_book(home.rules)
    except InputError as error:
        faults.setdefault("rules", str(error))
        return None

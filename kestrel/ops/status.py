"""What `kestrel status` shows: the journal and the daemon's vitals. It asks no exchange."""

from collections.abc import Mapping
from contextlib import closing
from decimal import Decimal
from typing import Any

from kestrel.config.home import Home, daemon_pid
from kestrel.config.rule_files import cached_rule_book
from kestrel.config.settings import Settings, load_settings
from kestrel.domain.decision import Decision
from kestrel.domain.errors import InputError, JournalError
from kestrel.domain.text import amount
from kestrel.domain.times import DAY, iso
from kestrel.domain.trade import Position
from kestrel.execution.kill_switch import HALT_FAULT, FileSwitch
from kestrel.journal import queries
from kestrel.journal.database import Database, read_journal
from kestrel.journal.live_trades import LiveTrade, read_live_trades
from kestrel.ops.daemon_status import DaemonStatus, Health, read_daemon_status
from kestrel.ops.escalations import waiting
from kestrel.ops.funnel import funnel
from kestrel.rules.book import RuleBook
from kestrel.rules.threshold import current_threshold
from kestrel.system.clock import wall_time
from kestrel.wiring.advisor import budget_figures


def read_status(home: Home, last: int) -> dict[str, Any]:
    """Broken settings or rules are reported in it: that is when it is needed most."""
    if not home.root.is_dir():
        raise InputError(f"{home.root} is not a folder: name the home with --home or KESTREL_HOME")
    status, pid = read_daemon_status(home), daemon_pid(home)
    health = _health(status, pid)
    living = status if health in ("ok", "degraded", "hung") else None
    faults = dict(living.faults) if living else {}
    # The file knows sooner than the daemon, and also without one.
    faults.pop(HALT_FAULT, None)
    if halt := FileSwitch(home.halt_file).fault():
        faults[HALT_FAULT] = halt
    if health in ("ok", "degraded"):
        health = "degraded" if faults else "ok"
    try:
        settings = load_settings(home)
    except InputError as error:
        settings, faults["settings"] = Settings.model_construct(), str(error)

    def with_journal(database: Database) -> dict[str, Any]:
        engine_state = queries.engine_state(database)
        book = _book_in_force(home, database, living, faults)
        performance = engine_state.performance
        trades = sorted(read_live_trades(database), key=lambda live: live.trade.decided)
        marks = living.marks if living and health != "hung" else {}
        now = wall_time() + (living.venue_ahead if living else 0)
        return {
            "health": health,
            "mode": status.mode if status else settings.mode,
            "pid": pid,
            "started": living and iso(living.started),
            "last_heard": status and iso(status.written),
            "monitor": living and living.monitor,
            "faults": faults,
            "halted": FileSwitch(home.halt_file).reason(),
            "last_cycle": iso(engine_state.last_cycle) if engine_state.last_cycle else None,
            "missed_closes": living and int(living.figures.get("missed_closes_total", 0)),
            "equity": f"{performance.equity:.2f}" if engine_state.last_cycle else None,
            "daily_loss_pct": performance.daily_loss_pct,
            "drawdown_pct": performance.drawdown_pct,
            "threshold": book and current_threshold(book.threshold, engine_state.consecutive_veto),
            "consecutive_veto": engine_state.consecutive_veto,
            "rules_hash": book and book.hash,
            "budget": (living and living.budget) or budget_figures(settings.advisor, database),
            "positions": [_position(live, marks, database) for live in trades],
            "funnel": funnel(database, now - now % DAY),
            "blocked": [
                {"id": key, "time": iso(time), "limit": limit}
                for key, time, limit in queries.last_blocked(database, now - now % DAY, last)
            ],
            "waiting": waiting(database, living),
            "decisions": [_decision(*row) for row in queries.last_decisions(database, last)],
        }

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


def _book_in_force(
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


def _position(live: LiveTrade, marks: Mapping[str, Decimal], database: Database) -> dict[str, Any]:
    trade, plan, setup = live.trade, live.trade.plan, live.setup
    mark = None if trade.state.pending else marks.get(plan.symbol)
    pnl = Position(trade, mark).profit if mark else None
    risk = abs(setup.entry - setup.stop) * trade.quantity if setup else None
    return {
        "symbol": plan.symbol,
        "side": plan.side,
        "state": trade.state,
        "quantity": amount(trade.held),
        "entry": amount(trade.entry_price or plan.price),
        "stop": amount(trade.stop),
        "target": amount(plan.target),
        "close_by": iso(plan.close_by),
        "seq": queries.seq_of(database, trade.decision_id),
        "mark": amount(mark) if mark else None,
        "pnl": None if pnl is None else f"{pnl:z.2f}",
        "r": f"{pnl / risk:z.2f}" if pnl is not None and risk else None,
    }


def _decision(seq: int, decision: Decision) -> dict[str, Any]:
    setup, advice = decision.setup, decision.advice
    return {
        "seq": seq,
        "time": iso(setup.time),
        "symbol": setup.symbol,
        "side": setup.side,
        "score": setup.score,
        "outcome": decision.outcome,
        "cause": decision.limit or (advice and advice.cause),
        "reason": advice and advice.ruling and advice.ruling.reason,
        "lines": list(decision.verdict.lines) if decision.verdict else [],
    }

"""Finds a setup that has no number, and says why it was blocked before the advisor."""

from dataclasses import dataclass
from pathlib import Path

from sqlmodel import col, select

from kestrel.config.home import Home
from kestrel.domain.decision import Decision
from kestrel.domain.errors import InputError
from kestrel.domain.fields import symbol_name
from kestrel.domain.result import Result
from kestrel.domain.text import shortened
from kestrel.domain.times import iso
from kestrel.journal import queries
from kestrel.journal.database import Database, read_journal
from kestrel.journal.results import result_of
from kestrel.journal.signals import decisions_of
from kestrel.journal.tables import DecisionRow
from kestrel.ops.report import journal_in

MEANINGS = {
    "outranked": "a better setup on the same symbol came at the same time",
    "out_of_reach": "not even the largest delta could have lifted its score to the threshold",
    "cycle_cap": "better setups had taken the cycle's max_rulings_per_cycle of {}",
    "drawdown": "the account had fallen by its max_drawdown_pct of {}",
    "halted": "entries were halted",
    "daily_loss": "the day's loss had reached its max_daily_loss_pct of {}",
    "stale_data": "it was older than max_data_age_seconds of {} when its turn came",
    "symbol_held": "the symbol had a position already",
    "symbol_unavailable": "the symbol had an order or a position that is not Kestrel's, "
    "or the exchange had barred it",
    "max_positions": "as many were open as max_positions of {} allows",
    "max_positions_per_side": "its side had as many as max_positions_per_side of {} allows",
    "refusal_cooldown": "this symbol and side was refused within refusal_cooldown_minutes of {}",
    "loss_cooldown": "the symbol had a losing trade within loss_cooldown_minutes of {}",
    "cascade": "it would have chased a liquidation cascade",
    "costs": "fees would have taken more of its risk than max_cost_ratio of {} allows",
    "total_risk": "open positions left no room under max_total_risk_pct of {}",
    "gross_exposure": "open positions left no room under max_gross_exposure of {}",
    "net_exposure": "open positions left no room under max_net_exposure of {}",
    "symbol_exposure": "there was no room under max_symbol_exposure of {}",
    "margin": "no margin was free",
}
"""Each `{}` is the value of the limit that is named before it."""


@dataclass(frozen=True, slots=True)
class Blocked:
    decision: Decision
    why: str
    result: Result | None


def find_setup(home: Home, name: str, at: int | None, replay: Path | None = None) -> int | Blocked:
    """By its id, or a symbol's last by `at`. One that was published comes as its seq."""
    with read_journal(journal_in(replay or home.root)) as database:
        found = decisions_of(database, [name]) or _last_on(database, name, at)
        if not found:
            by = "" if at is None else f" by {iso(at)}"
            raise InputError(
                f"There is no setup {shortened(name, 80)!r}{by}: give a decision's number, "
                "a symbol, or an id from `kestrel status`."
            )
        seq, decision = found[0]
        if seq:
            return seq
        if decision.advice:
            raise InputError(f"{decision.id} has no number yet, as its order status is unknown.")
        why = MEANINGS.get(decision.limit or "", "a limit refused it")
        if "{}" in why:
            book = queries.rule_book(database, decision.rules_hash)
            key = why.partition(" of {}")[0].split()[-1]
            why = why.format(getattr(book.limits, key) if book else "?")
        return Blocked(decision, why, result_of(database, decision.id))


def _last_on(database: Database, name: str, at: int | None) -> list[tuple[int | None, Decision]]:
    """Of a close's setups, the one that was not outranked."""
    try:
        symbol = symbol_name(name)
    except ValueError:
        return []
    time, key = col(DecisionRow.time), col(DecisionRow.id)
    rows = select(DecisionRow.seq, col(DecisionRow.body)).where(
        key.contains(f"-{symbol}-", autoescape=True), *() if at is None else (time <= at,)
    )
    outranked = queries.decision_field("limit").is_not_distinct_from("outranked")
    return database.read(rows.order_by(time.desc(), outranked, key).limit(1))

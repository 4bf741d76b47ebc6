"""Reads the trades that may have a position, a row at a time, so that damage to one costs no other.

A damaged trade begins again as the intent that its decision holds. The exchange tells the rest.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import sqlalchemy
from pydantic import ValidationError
from sqlmodel import col, func, select

from kestrel.domain.decision import Decision
from kestrel.domain.errors import JournalError
from kestrel.domain.setup import Setup
from kestrel.domain.trade import Trade, TradeState
from kestrel.journal.database import Database
from kestrel.journal.tables import DecisionRow, TradeRow, adapter

T = TypeVar("T")

_LATEST = 100


@dataclass(frozen=True, slots=True)
class LiveTrade:
    trade: Trade
    unpublished: Decision | None
    """Its decision, where that has no public record yet."""
    setup: Setup | None
    """None where its decision is damaged."""
    rebuilt: bool


def read_live_trades(database: Database) -> Iterator[LiveTrade]:
    """The live trades by id. Raises JournalError for one that is damaged past rebuilding."""
    rows = (
        select(TradeRow.decision_id, _raw(TradeRow.body), _raw(DecisionRow.body), DecisionRow.seq)
        .outerjoin(DecisionRow, col(TradeRow.decision_id) == DecisionRow.id)
        .where(col(TradeRow.state).in_([state for state in TradeState if not state.final]))
        .order_by(col(TradeRow.decision_id))
    )
    for key, trade_body, decision_body, seq in database.read(rows):
        trade, decision = _parsed(Trade, trade_body), _parsed(Decision, decision_body)
        unpublished = decision if seq is None else None
        if trade and trade.decision_id == key and not trade.state.final:
            yield LiveTrade(trade, unpublished, decision.setup if decision else None, rebuilt=False)
        elif decision and decision.plan:
            intent = Trade(key, decision.setup.time, decision.plan)
            yield LiveTrade(intent, unpublished, decision.setup, rebuilt=True)
        else:
            raise JournalError(
                f"the journal {database.path}: the trade {key} is damaged, and so is its "
                "decision: restore the latest backup"
            )


def read_provisional(database: Database) -> list[Trade]:
    """The latest trades whose end may yet be corrected."""
    rejected = _latest(database, TradeRow.state == TradeState.REJECTED, TradeRow.decision_id)
    return [trade for trade in (*rejected, *read_last_closed(database)) if trade.provisional]


def read_last_closed(database: Database) -> list[Trade]:
    # Without the hint, SQLite finds them by their state, and then sorts them all.
    return _latest(database, func.likely(TradeRow.state == TradeState.CLOSED), TradeRow.closed)


def _latest(database: Database, which: Any, order: Any) -> list[Trade]:
    rows = select(_raw(TradeRow.body)).where(which)
    latest = database.read(rows.order_by(col(order).desc()).limit(_LATEST))
    return [trade for (body,) in latest if (trade := _parsed(Trade, body))]


def read_setup(database: Database, decision_id: str) -> Setup | None:
    rows = database.read(select(_raw(DecisionRow.body)).where(DecisionRow.id == decision_id))
    decision = _parsed(Decision, rows[0][0]) if rows else None
    return decision.setup if decision else None


def _raw(column: object) -> Any:
    return sqlalchemy.cast(column, sqlalchemy.LargeBinary)


def _parsed(kind: type[T], body: bytes | None) -> T | None:
    try:
        value: T = adapter(cast(type, kind)).validate_json(body or b"")
    except ValidationError:
        return None
    return value

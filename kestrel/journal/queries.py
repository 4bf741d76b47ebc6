"""The reading side of the journal, for status, reports and explanations. Safe beside a daemon."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from sqlalchemy import ColumnElement, Integer, case, literal, literal_column
from sqlmodel import col, func, select, text

from kestrel.domain.decision import Decision
from kestrel.domain.engine_state import EngineState, Performance
from kestrel.domain.trade import Trade, TradeState
from kestrel.journal.database import Database
from kestrel.journal.tables import (
    DecisionRow,
    PerformanceRow,
    PropertyRow,
    RecordRow,
    RuleBookRow,
    StateRow,
    TradeRow,
)
from kestrel.rules.book import RuleBook


def decisions(database: Database, since: int = 0) -> Iterator[tuple[int | None, Decision]]:
    """Every decision with its seq, by time. Within a close, the published come last, by seq."""
    rows = select(DecisionRow.seq, col(DecisionRow.body)).where(DecisionRow.time >= since)
    order = col(DecisionRow.time), col(DecisionRow.seq), col(DecisionRow.id)
    return ((seq, decision) for seq, decision in database.stream(rows.order_by(*order)))


def decision_field(path: str) -> ColumnElement[Any]:
    """As in `advice.model`, with no decision parsed whole. Null in a damaged one."""
    body = col(DecisionRow.body)
    return case((func.json_valid(body), func.json_extract(body, literal(f"$.{path}"))))


def last_decided(database: Database) -> int:
    """The latest close that has a decision, or 0."""
    rows = database.read(select(DecisionRow.time).order_by(col(DecisionRow.time).desc()).limit(1))
    return int(rows[0].time) if rows else 0


def decision_by_seq(database: Database, seq: int) -> Decision | None:
    rows = database.read(select(col(DecisionRow.body)).where(DecisionRow.seq == seq))
    return rows[0].body if rows else None


def last_decisions(database: Database, count: int) -> list[tuple[int, Decision]]:
    """The newest published ones, oldest first."""
    rows = select(DecisionRow.seq, col(DecisionRow.body)).where(col(DecisionRow.seq).is_not(None))
    newest = database.read(rows.order_by(col(DecisionRow.seq).desc()).limit(count))
    return [(seq, decision) for seq, decision in reversed(newest)]


def last_blocked(database: Database, since: int, count: int) -> list[tuple[str, int, str]]:
    """The id, time and limit of the newest that never reached the advisor, oldest first."""
    time, limit = col(DecisionRow.time), decision_field("limit")
    rows = select(DecisionRow.id, time, limit).where(
        time >= since, decision_field("advice").is_(None), limit.is_not(None)
    )
    return database.read(rows.order_by(time.desc(), col(DecisionRow.id).desc()).limit(count))[::-1]


def newest_decisions(database: Database, count: int) -> list[Decision]:
    """Published or not, oldest first."""
    order = col(DecisionRow.time).desc(), col(DecisionRow.id).desc()
    rows = database.read(select(col(DecisionRow.body)).order_by(*order).limit(count))
    return [decision for (decision,) in reversed(rows)]


def records_after(database: Database, seq: int, count: int) -> list[tuple[int, str]]:
    rows = select(RecordRow.seq, RecordRow.line).where(RecordRow.seq > seq)
    return [(n, line) for n, line in database.read(rows.order_by(col(RecordRow.seq)).limit(count))]


def trades(database: Database, *states: TradeState) -> list[Trade]:
    """In the order of their decisions' times."""
    rows = select(col(TradeRow.body)).where(col(TradeRow.state).in_(states or list(TradeState)))
    return sorted((t for (t,) in database.read(rows)), key=lambda t: (t.decided, t.decision_id))


def trades_closed(database: Database, since: int, until: int) -> list[Trade]:
    closed = col(TradeRow.closed)
    rows = select(col(TradeRow.body)).where(closed >= since, closed < until)
    return [trade for (trade,) in database.read(rows.order_by(closed, col(TradeRow.decision_id)))]


def filled_trades(
    database: Database, since: int, last: int | None, skip: int
) -> list[tuple[int | None, Decision, Trade]]:
    """Those closed from `since` on, in that order, then the open ones. Each with its seq."""
    closed, key = col(TradeRow.closed), col(TradeRow.decision_id)
    rows = select(DecisionRow.seq, col(DecisionRow.body), col(TradeRow.body))
    rows = rows.join(DecisionRow, key == DecisionRow.id)
    # Apart, so that the closed ones are read in their index's order, and only as far as needed.
    held = database.read(rows.where(TradeRow.state == TradeState.OPEN).order_by(key.desc()))
    stored = literal_column("trade.rowid", Integer)
    shown, order = held[skip:][:last], (closed.desc(), stored.desc())
    # Only a closed trade has that time, so the rows that are skipped are counted in its index.
    page = select(stored).select_from(TradeRow).where(closed >= since).order_by(*order)
    page = page.offset(max(0, skip - len(held))).limit(None if last is None else last - len(shown))
    rows = rows.where(stored.in_(page.correlate(None))).order_by(*order)
    return (shown + database.read(rows))[::-1]


def seq_of(database: Database, decision_id: str) -> int | None:
    rows = database.read(select(DecisionRow.seq).where(DecisionRow.id == decision_id))
    return rows[0].seq if rows else None


def trade_of(database: Database, decision_id: str) -> Trade | None:
    rows = database.read(select(col(TradeRow.body)).where(TradeRow.decision_id == decision_id))
    return rows[0].body if rows else None


def engine_state(database: Database) -> EngineState:
    rows = database.read(select(col(StateRow.memory)))
    return rows[0].memory if rows else EngineState()


def performance(database: Database) -> Iterator[Performance]:
    rows = select(col(PerformanceRow.body)).order_by(col(PerformanceRow.time))
    return (point for (point,) in database.stream(rows))


def rule_book(database: Database, rules_hash: str) -> RuleBook | None:
    rows = database.read(select(RuleBookRow.body).where(RuleBookRow.hash == rules_hash))
    return _parsed_book(rows[0].body) if rows else None


@lru_cache(maxsize=4)
def _parsed_book(text: str) -> RuleBook:
    return RuleBook.model_validate_json(text)


def last_rule_book(database: Database) -> RuleBook | None:
    """A book is stored anew whenever it is taken up, which moves it to the table's end."""
    rows = database.read(select(RuleBookRow.hash).order_by(text("rowid DESC")).limit(1))
    return rule_book(database, rows[0].hash) if rows else None


def stored_property(database: Database, key: str) -> str | None:
    rows = database.read(select(PropertyRow.value).where(PropertyRow.key == key))
    return rows[0].value if rows else None

"""The reading side of the journal, for status, reports and the console. Safe beside a daemon."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pydantic import ValidationError
from sqlalchemy import ColumnElement, Integer, bindparam, case, literal, literal_column
from sqlmodel import col, func, select, text

from kestrel.domain.decision import Decision
from kestrel.domain.engine_state import EngineState, Performance
from kestrel.domain.errors import JournalError
from kestrel.domain.lesson import Lesson, Retirement
from kestrel.domain.signal import Receipt, SignalStatus
from kestrel.domain.trade import Trade, TradeState
from kestrel.journal.database import Database
from kestrel.journal.tables import (
    DecisionRow,
    LessonAuditRow,
    LessonRow,
    PerformanceRow,
    RecordRow,
    RetirementRow,
    RuleBookRow,
    SignalRow,
    StateRow,
    TradeRow,
)
from kestrel.publiclog.chain import GENESIS
from kestrel.rules.book import RuleBook
from kestrel.rules.exits import Exits

_FILLED = [state for state in TradeState if not (state.pending or state.final)]

_DECISIONS = select(DecisionRow.seq, col(DecisionRow.body))
_BY_ID = _DECISIONS.where(col(DecisionRow.id).in_(bindparam("ids"))).order_by(col(DecisionRow.id))


def decisions(database: Database, since: int = 0) -> Iterator[tuple[int | None, Decision]]:
    """Every decision with its seq, by time. Within a close, the published come last, by seq."""
    order = col(DecisionRow.time), col(DecisionRow.seq), col(DecisionRow.id)
    return database.stream(_DECISIONS.where(DecisionRow.time >= since).order_by(*order))


def decision_field(path: str) -> ColumnElement[Any]:
    """A SQL expression for one field, such as `advice.model`. Null in a damaged decision."""
    body = col(DecisionRow.body)
    return case((func.json_valid(body), func.json_extract(body, literal(f"$.{path}"))))


def decision_by_seq(database: Database, seq: int) -> Decision | None:
    """The decision of a public record. One that was corrected has a later seq now."""
    rows = select(col(DecisionRow.body))
    found = database.read(rows.where(DecisionRow.seq == seq)) or database.read(
        rows.where(col(DecisionRow.seq) > seq, decision_field("corrects") == seq).limit(1)
    )
    return found[0].body if found else None


def decisions_page(
    database: Database, asked: bool, skip: int, count: int
) -> list[tuple[int | None, Decision]]:
    """A page of the published decisions if `asked`, or else of all. The newest come first."""
    seq = col(DecisionRow.seq)
    if asked:
        rows = _DECISIONS.where(seq.is_not(None)).order_by(seq.desc())
    else:
        rows = _DECISIONS.order_by(col(DecisionRow.time).desc())
    return database.read(rows.offset(skip).limit(count))


def last_decisions(database: Database, count: int) -> list[tuple[int, Decision]]:
    """The newest published decisions, oldest first."""
    return [(seq, each) for seq, each in reversed(decisions_page(database, True, 0, count)) if seq]


def last_blocked(database: Database, since: int, count: int) -> list[tuple[str, int, str]]:
    """The id, time and limit of the newest that never reached the advisor, oldest first."""
    time, limit = col(DecisionRow.time), decision_field("limit")
    rows = select(DecisionRow.id, time, limit).where(
        time >= since, decision_field("advice").is_(None), limit.is_not(None)
    )
    return database.read(rows.order_by(time.desc(), col(DecisionRow.id).desc()).limit(count))[::-1]


def records_after(database: Database, seq: int, count: int) -> list[tuple[int, str]]:
    rows = select(RecordRow.seq, RecordRow.line).where(RecordRow.seq > seq)
    return database.read(rows.order_by(col(RecordRow.seq)).limit(count))


def log_head(database: Database) -> tuple[int, str]:
    """The newest public record's seq and hash."""
    newest = select(RecordRow.seq, RecordRow.hash).order_by(col(RecordRow.seq).desc()).limit(1)
    seq, digest = (database.read(newest) or [(0, GENESIS)])[0]
    return seq, digest


def trades(database: Database, *states: TradeState) -> list[Trade]:
    """The trades, in the order of their decisions' times."""
    rows = select(col(TradeRow.body)).where(col(TradeRow.state).in_(states or list(TradeState)))
    return sorted((t for (t,) in database.read(rows)), key=lambda t: (t.decided, t.decision_id))


def trades_closed(database: Database, since: int, until: int) -> list[Trade]:
    closed = col(TradeRow.closed)
    rows = select(col(TradeRow.body)).where(closed >= since, closed < until)
    return [trade for (trade,) in database.read(rows.order_by(closed, col(TradeRow.decision_id)))]


def filled_trades(database: Database, since: int) -> list[tuple[int | None, Decision, Trade]]:
    """The trades closed from `since` on, then the open ones, each with its seq."""
    closed, key = col(TradeRow.closed), col(TradeRow.decision_id)
    rows = select(DecisionRow.seq, col(DecisionRow.body), col(TradeRow.body))
    rows = rows.join(DecisionRow, key == DecisionRow.id)
    held = database.read(rows.where(col(TradeRow.state).in_(_FILLED)).order_by(key.desc()))
    stored = literal_column("trade.rowid", Integer)
    return database.read(rows.where(closed >= since).order_by(closed, stored)) + held[::-1]


def seq_of(database: Database, decision_id: str) -> int | None:
    rows = database.read(select(DecisionRow.seq).where(DecisionRow.id == decision_id))
    return rows[0].seq if rows else None


def trade_of(database: Database, decision_id: str) -> Trade | None:
    rows = database.read(select(col(TradeRow.body)).where(TradeRow.decision_id == decision_id))
    return rows[0].body if rows else None


def engine_state(database: Database) -> EngineState:
    rows = database.read(select(col(StateRow.memory)))
    return rows[0].memory if rows else EngineState()


def performance(database: Database, since: int = 0) -> Iterator[Performance]:
    rows = select(col(PerformanceRow.body)).where(PerformanceRow.time >= since)
    return (point for (point,) in database.stream(rows.order_by(col(PerformanceRow.time))))


def rule_book(database: Database, rules_hash: str) -> RuleBook | None:
    rows = database.read(select(RuleBookRow.body).where(RuleBookRow.hash == rules_hash))
    return _parsed_book(rows[0].body) if rows else None


@lru_cache(maxsize=4)
def _parsed_book(text: str) -> RuleBook:
    """Read a stored book, less any playbook that is not valid, which must hide no decision."""
    try:
        return RuleBook.model_validate_json(text)
    except ValidationError as error:
        values = json.loads(text)
        for keys in (each["loc"] for each in error.errors()):
            if keys[:2] == ("playbooks", "custom") and keys[2:]:
                values["playbooks"]["custom"].pop(keys[2], None)
        return RuleBook.model_validate(values)


def exits_at_entry(database: Database, decision_id: str) -> Exits:
    """The exit rules that a position was opened under, or none where they cannot be read."""
    with suppress(JournalError, ValidationError):
        for _, decision in decisions_of(database, [decision_id]):
            if book := rule_book(database, decision.rules_hash):
                return book.exits
    return Exits()


def last_rule_book(database: Database) -> RuleBook | None:
    """The book that was last in force. Each is stored again whenever it is taken up."""
    rows = database.read(select(RuleBookRow.hash).order_by(text("rowid DESC")).limit(1))
    return rule_book(database, rows[0].hash) if rows else None


def last_setup_time(database: Database) -> int:
    return database.read(select(func.max(DecisionRow.time)))[0][0] or 0


def awaiting_results(database: Database) -> list[Receipt]:
    """The questions whose gated bots may hold the trade, oldest first."""
    awaited = col(SignalRow.status).in_((SignalStatus.OPEN, SignalStatus.OVERDUE))
    rows = select(col(SignalRow.body)).where(awaited).order_by(col(SignalRow.number))
    return [row.body for row in database.read(rows)]


def count_unruled(database: Database, since: int) -> int:
    """How many of the gated bots' entries were refused a ruling each time that they asked."""
    strategy, label, gate = (
        func.json_extract(SignalRow.body, f"$.{path}")
        for path in ("signal.strategy", "signal.id", "gate")
    )
    asked = select(strategy, label).where(func.json_valid(SignalRow.body), gate.is_not(None))
    refused = asked.where(SignalRow.status == SignalStatus.REFUSED, SignalRow.received >= since)
    return len(
        database.read(refused.except_(asked.where(SignalRow.status != SignalStatus.REFUSED)))
    )


def decisions_of(database: Database, ids: Sequence[str]) -> list[tuple[int | None, Decision]]:
    """The decisions with these ids, each with its seq if it is published."""
    return database.read(_BY_ID, ids=list(ids)) if ids else []


@dataclass(frozen=True, slots=True)
class ListedLesson:
    lesson: Lesson
    retirement: Retirement | None
    effects: Mapping[str, int]


def lessons_page(database: Database, retired: bool, skip: int, count: int) -> list[ListedLesson]:
    """A page of the retired or of the active lessons, newest first."""
    ended = col(RetirementRow.lesson_id)
    rows = (
        select(col(LessonRow.body), col(RetirementRow.body))
        .outerjoin(RetirementRow, ended == LessonRow.id)
        .where(ended.is_not(None) if retired else ended.is_(None))
        .order_by(literal_column("lesson.rowid").desc())
    )
    found = database.read(rows.offset(skip).limit(count))
    effects = {lesson.id: Counter[str]() for lesson, _ in found}
    kinds = col(LessonAuditRow.lesson_id), col(LessonAuditRow.effect)
    audits = select(*kinds, func.count()).where(kinds[0].in_(effects)).group_by(*kinds)
    for lesson_id, effect, times in database.read(audits):
        effects[lesson_id][effect] = times
    return [ListedLesson(lesson, end, effects[lesson.id]) for lesson, end in found]

"""The journal's tables. Columns are what is searched by; the rest is a frozen value as JSON."""

from functools import cache
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Column, Dialect, Index, Text, TypeDecorator
from sqlmodel import Field, SQLModel

from kestrel.domain.command import Command
from kestrel.domain.context import Headline, Note
from kestrel.domain.decision import Decision
from kestrel.domain.engine_state import EngineState, Performance
from kestrel.domain.lesson import Lesson, LessonAudit, Retirement, Study
from kestrel.domain.result import Result, ShadowAnswer
from kestrel.domain.ruling import Usage
from kestrel.domain.signal import Receipt
from kestrel.domain.trade import Tally, Trade, TradeFill


@cache
def adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


class Body(TypeDecorator[Any]):
    impl = Text
    cache_ok = True

    def __init__(self, kind: type) -> None:
        super().__init__()
        self.kind = kind

    def dump(self, value: Any) -> str:
        return adapter(self.kind).serializer.to_json(value).decode()

    def process_bind_param(self, value: Any, dialect: Dialect) -> str:
        return self.dump(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else adapter(self.kind).validator.validate_json(value)


def body(kind: type) -> Column[Any]:
    return Column(Body(kind), nullable=False)


class Row(SQLModel):
    """The base of every table. Rows are never validated whole, so no schema is built."""

    model_config = {"defer_build": True}


class DecisionRow(Row, table=True):
    __tablename__ = "decision"
    id: str = Field(primary_key=True)
    time: int = Field(index=True)
    seq: int | None = Field(index=True)
    """Null where the advisor was not asked, or the entry's status is not yet known."""
    body: Decision = Field(sa_column=body(Decision))


class RecordRow(Row, table=True):
    """A line of the public log, exactly as the file has it."""

    __tablename__ = "record"
    seq: int = Field(primary_key=True)
    hash: str
    line: str


class TradeRow(Row, table=True):
    __tablename__ = "trade"
    decision_id: str = Field(primary_key=True)
    state: str = Field(index=True)
    closed: int | None = Field(index=True)
    body: Trade = Field(sa_column=body(Trade))


class ExitFillRow(Row, table=True):
    __tablename__ = "exit_fill"
    trade_id: str = Field(primary_key=True)
    exited_quantity: str = Field(primary_key=True)
    """How much of the trade was closed once this had filled."""
    body: TradeFill = Field(sa_column=body(TradeFill))


class StateRow(Row, table=True):
    """The only row, so that a start reads the same little however long the history."""

    __tablename__ = "state"
    id: int = Field(primary_key=True)
    memory: EngineState = Field(sa_column=body(EngineState))
    tally: Tally = Field(sa_column=body(Tally))


class PerformanceRow(Row, table=True):
    """The account, hour by hour."""

    __tablename__ = "performance"
    time: int = Field(primary_key=True)
    body: Performance = Field(sa_column=body(Performance))


class RuleBookRow(Row, table=True):
    __tablename__ = "rule_book"
    hash: str = Field(primary_key=True)
    body: str


class PropertyRow(Row, table=True):
    """Small facts about the home, such as the mode and account that it serves."""

    __tablename__ = "property"
    key: str = Field(primary_key=True)
    value: str


class NoteRow(Row, table=True):
    """Deleted some time after it expires: each decision keeps a copy of the notes that it saw."""

    __tablename__ = "note"
    id: int | None = Field(default=None, primary_key=True)
    expires: int = Field(index=True)
    body: Note = Field(sa_column=body(Note))


class SignalRow(Row, table=True):
    """The columns that may be null are so for a message that was refused as it arrived."""

    __tablename__ = "signal"
    __table_args__ = (
        Index("ix_signal_strategy_symbol", "strategy", "symbol"),
        Index("ix_signal_strategy_received", "strategy", "received"),
    )
    number: int = Field(primary_key=True)
    received: int
    status: str = Field(index=True)
    strategy: str | None
    symbol: str | None
    action: str | None
    identity: str | None = Field(index=True)
    body: Receipt = Field(sa_column=body(Receipt))


class SpendingRow(Row, table=True):
    """One UTC day's calls to models, by every process of the home."""

    __tablename__ = "spending"
    day: int = Field(primary_key=True)
    body: Usage = Field(sa_column=body(Usage))


class ShadowSpendingRow(Row, table=True):
    __tablename__ = "shadow_spending"
    shadow: str = Field(primary_key=True)
    day: int = Field(primary_key=True)
    body: Usage = Field(sa_column=body(Usage))


class ShadowAnswerRow(Row, table=True):
    __tablename__ = "shadow_answer"
    shadow: str = Field(primary_key=True)
    decision_id: str = Field(primary_key=True)
    time: int = Field(index=True)
    body: ShadowAnswer = Field(sa_column=body(ShadowAnswer))


class WaiverRow(Row, table=True):
    """A rule book that went live without a passed audit, and the operator's reason."""

    __tablename__ = "audit_waiver"
    time: int = Field(primary_key=True)
    rules_hash: str = Field(primary_key=True)
    reason: str


class LessonRow(Row, table=True):
    __tablename__ = "lesson"
    id: str = Field(primary_key=True)
    body: Lesson = Field(sa_column=body(Lesson))


class RetirementRow(Row, table=True):
    __tablename__ = "retirement"
    lesson_id: str = Field(primary_key=True)
    body: Retirement = Field(sa_column=body(Retirement))


class LessonAuditRow(Row, table=True):
    __tablename__ = "lesson_audit"
    lesson_id: str = Field(primary_key=True)
    decision_id: str = Field(primary_key=True)
    effect: str = Field(index=True)
    body: LessonAudit = Field(sa_column=body(LessonAudit))


class StudyRow(Row, table=True):
    __tablename__ = "study"
    number: int = Field(primary_key=True)
    """The studied result's number, so the highest tells where the learner has got to."""
    body: Study = Field(sa_column=body(Study))


class PendingResultRow(Row, table=True):
    """One for each decision. One that is done and has no result had no candles to follow."""

    __tablename__ = "watch"
    decision_id: str = Field(primary_key=True)
    close_by: int
    done: bool = Field(index=True)
    closed_by_signal: bool | None = None


class ResultRow(Row, table=True):
    __tablename__ = "result"
    number: int = Field(primary_key=True)
    decision_id: str = Field(index=True, unique=True)
    body: Result = Field(sa_column=body(Result))


class ScoreRow(Row, table=True):
    """A decision and its result, as the values of a `ScoredResult`."""

    __tablename__ = "score"
    decision_id: str = Field(primary_key=True)
    time: int
    body: str


class FactRow(Row, table=True):
    __tablename__ = "fact"
    name: str = Field(primary_key=True)
    coin: str = Field(primary_key=True)
    """Empty for the whole market."""
    time: int = Field(primary_key=True)
    expires: int = Field(index=True)
    value: float
    source: str


class HeadlineRow(Row, table=True):
    __tablename__ = "headline"
    title: str = Field(primary_key=True)
    first_seen: int = Field(primary_key=True, index=True)
    source: str
    body: Headline = Field(sa_column=body(Headline))


class EventRow(Row, table=True):
    __tablename__ = "event"
    time: int = Field(primary_key=True)
    name: str = Field(primary_key=True)
    first_seen: int = Field(primary_key=True)
    withdrawn: int | None = None


class CommandRow(Row, table=True):
    __tablename__ = "command"
    number: int = Field(primary_key=True)
    state: str = Field(index=True)
    body: Command = Field(sa_column=body(Command))

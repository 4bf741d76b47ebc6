"""Decisions, their public records, trades, and the engine's state."""

from sqlmodel import Field, SQLModel

from kestrel.domain.decision import Decision
from kestrel.domain.memory import Memory, Performance
from kestrel.domain.trade import Tally, Trade
from kestrel.journal.tables.body import body


class DecisionRow(SQLModel, table=True):
    __tablename__ = "decision"
    id: str = Field(primary_key=True)
    time: int = Field(index=True)
    seq: int | None = Field(index=True)
    """Null where the advisor was not asked, or the entry's fate is not yet known."""
    body: Decision = Field(sa_column=body(Decision))


class RecordRow(SQLModel, table=True):
    """A line of the public log, exactly as the file has it."""

    __tablename__ = "record"
    seq: int = Field(primary_key=True)
    hash: str
    line: str


class TradeRow(SQLModel, table=True):
    __tablename__ = "trade"
    decision_id: str = Field(primary_key=True)
    state: str = Field(index=True)
    closed: int | None = Field(index=True)
    body: Trade = Field(sa_column=body(Trade))


class StateRow(SQLModel, table=True):
    """The only row, so that a start reads the same little however long the history."""

    __tablename__ = "state"
    id: int = Field(primary_key=True)
    memory: Memory = Field(sa_column=body(Memory))
    tally: Tally = Field(sa_column=body(Tally))


class PerformanceRow(SQLModel, table=True):
    """The account, hour by hour."""

    __tablename__ = "performance"
    time: int = Field(primary_key=True)
    body: Performance = Field(sa_column=body(Performance))


class RuleBookRow(SQLModel, table=True):
    __tablename__ = "rule_book"
    hash: str = Field(primary_key=True)
    body: str


class PropertyRow(SQLModel, table=True):
    """Small facts about the home, such as the mode and account that it serves."""

    __tablename__ = "property"
    key: str = Field(primary_key=True)
    value: str

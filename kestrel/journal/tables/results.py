"""What came of each setup."""

from sqlmodel import Field, SQLModel

from kestrel.domain.result import Result
from kestrel.journal.tables.body import body


class WatchRow(SQLModel, table=True):
    """One for each decision. One that is done and has no result had no candles to follow."""

    __tablename__ = "watch"
    decision_id: str = Field(primary_key=True)
    close_by: int
    done: bool = Field(index=True)


class ResultRow(SQLModel, table=True):
    __tablename__ = "result"
    number: int = Field(primary_key=True)
    decision_id: str = Field(index=True, unique=True)
    body: Result = Field(sa_column=body(Result))

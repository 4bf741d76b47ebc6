"""Context notes, what the advisor has spent, and waivers of its audit."""

from sqlmodel import Field, SQLModel

from kestrel.domain.context import Note
from kestrel.domain.ruling import Usage
from kestrel.journal.tables.body import body


class NoteRow(SQLModel, table=True):
    """Deleted some time after it expires: each decision keeps a copy of the notes that it saw."""

    __tablename__ = "note"
    id: int | None = Field(default=None, primary_key=True)
    expires: int = Field(index=True)
    body: Note = Field(sa_column=body(Note))


class SpendingRow(SQLModel, table=True):
    """One UTC day's calls to models, by every process of the home."""

    __tablename__ = "spending"
    day: int = Field(primary_key=True)
    body: Usage = Field(sa_column=body(Usage))


class WaiverRow(SQLModel, table=True):
    """A rule book that went live without a passed audit, and the operator's reason."""

    __tablename__ = "audit_waiver"
    time: int = Field(primary_key=True)
    rules_hash: str = Field(primary_key=True)
    reason: str

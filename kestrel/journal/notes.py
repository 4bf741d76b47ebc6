"""Context notes in the journal. Any process may add one; the daemon sees it at its next cycle."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, replace

from sqlalchemy import delete, insert
from sqlmodel import col, select

from kestrel.domain.context import Note, make_note, notes_for
from kestrel.domain.errors import InputError
from kestrel.domain.times import DAY
from kestrel.journal.database import Database
from kestrel.journal.tables import NoteRow

MAX_IN_FORCE = 500
"""Of news and of alarming notes, each, so that a chatty feed cannot shut out a delisting."""

_KEPT_AFTER_EXPIRY = DAY


@dataclass(frozen=True, slots=True)
class JournalNotes:
    database: Database

    def active(self, symbol: str, time: int) -> Sequence[Note]:
        return notes_for(self.unexpired(time).values(), symbol, time)

    def unexpired(self, time: int) -> dict[int, Note]:
        """By id, in the order of adding."""
        rows = select(col(NoteRow.id), col(NoteRow.body)).where(NoteRow.expires > time)
        return dict(sorted(tuple(row) for row in self.database.read(rows)))

    def add(self, note: Note) -> bool:
        """False where the same note is in force already, whatever its times.

        Raises InputError for a bad note or a full store, JournalError for a locked journal.
        """
        note = make_note(*astuple(note))
        # Looking first spares a repeated notice the write lock.
        if _among(note, self.unexpired(note.received).values()):
            return False
        with self.database.transaction() as connection:
            rows = select(col(NoteRow.body)).where(NoteRow.expires > note.received)
            held = connection.execute(rows).scalars().all()
            if _among(note, held):
                return False
            if sum(other.alarming == note.alarming for other in held) >= MAX_IN_FORCE:
                raise InputError(
                    f"{MAX_IN_FORCE} such notes are in force, which is the most: "
                    "wait for one to expire, or remove one with `kestrel note drop`"
                )
            long_gone = col(NoteRow.expires) < note.received - _KEPT_AFTER_EXPIRY
            connection.execute(delete(NoteRow).where(long_gone))
            connection.execute(insert(NoteRow).values(expires=note.expires, body=note))
        return True

    def drop(self, note_id: int) -> bool:
        with self.database.transaction() as connection:
            return (
                connection.execute(delete(NoteRow).where(col(NoteRow.id) == note_id)).rowcount > 0
            )


def _among(note: Note, others: Iterable[Note]) -> bool:
    return any(replace(o, received=note.received, expires=note.expires) == note for o in others)

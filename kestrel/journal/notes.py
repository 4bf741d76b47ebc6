"""Context notes in the journal. Any process may add one; the daemon sees it at its next cycle."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace

from sqlalchemy import bindparam, delete, insert, update
from sqlmodel import col, select

from kestrel.domain.context import Note, NoteKind, make_note, notes_for
from kestrel.domain.errors import InputError
from kestrel.domain.times import DAY
from kestrel.journal.database import Database
from kestrel.journal.tables import NoteRow

MAX_IN_FORCE = 500
"""Of news and of warnings, each, so that a chatty feed cannot shut out a delisting."""
MOST_WARNINGS = 4 * MAX_IN_FORCE
"""Past the first limit, a warning is still taken unless one on its coin lasts as long."""

_KEPT_AFTER_EXPIRY = DAY
_UNEXPIRED = select(col(NoteRow.id), col(NoteRow.body)).where(NoteRow.expires > bindparam("time"))


@dataclass(frozen=True, slots=True)
class JournalNotes:
    database: Database

    def active(self, symbol: str, time: int) -> Sequence[Note]:
        return notes_for(self.unexpired(time).values(), symbol, time)

    def unexpired(self, time: int) -> dict[int, Note]:
        """The unexpired notes by id, in the order of adding."""
        return dict(sorted(tuple(row) for row in self.database.read(_UNEXPIRED, time=time)))

    def add(self, note: Note) -> bool:
        """False where the same note is in force already, whatever its times.

        Raises InputError for a bad note or a full store, JournalError for a locked journal.
        """
        note = replace(make_note(*astuple(note)[:-1]), every_coin=note.every_coin)
        # Looking first spares a repeated notice the write lock.
        if _among(note, self.unexpired(note.received).values()):
            return False
        with self.database.transaction() as connection:
            held = self.unexpired(note.received)
            if _among(note, held.values()):
                return False
            outlasted = col(NoteRow.id).in_(_room_for(note, held))
            long_gone = col(NoteRow.expires) < note.received - _KEPT_AFTER_EXPIRY
            connection.execute(insert(NoteRow).values(expires=note.expires, body=note))
            connection.execute(delete(NoteRow).where(long_gone | outlasted))
        return True

    def drop(self, note_id: int) -> bool:
        """Its row stays until the next note has a higher id, so a second drop hits no other."""
        held = update(NoteRow).where(col(NoteRow.id) == note_id, col(NoteRow.expires) > 0)
        with self.database.transaction() as connection:
            return connection.execute(held.values(expires=0)).rowcount > 0


def _among(note: Note, others: Iterable[Note]) -> bool:
    alike = (other for other in others if other.text == note.text)
    return any(replace(o, received=note.received, expires=note.expires) == note for o in alike)


def _room_for(note: Note, held: Mapping[int, Note]) -> list[int]:
    """The ids of the notes that make way for it. Raises InputError where there is no room."""
    warning = note.kind is not NoteKind.NEWS
    alike = {n: other for n, other in held.items() if (other.kind is not NoteKind.NEWS) == warning}
    if len(alike) < MAX_IN_FORCE:
        return []
    same_coin = [n for n, other in alike.items() if other.concerns == note.concerns]
    outlasts = all(alike[n].expires < note.expires for n in same_coin)
    if warning and outlasts and len(alike) < MOST_WARNINGS:
        # The first stays: a cycle under way sees no note that came after its close.
        return same_coin[1:]
    raise InputError(
        f"{len(alike)} such notes are in force, which is the most: "
        "wait for one to expire, or remove one with `kestrel note drop`"
    )

"""The journal's record of the operator's commands, each with its source and its answer."""

from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sqlalchemy import insert
from sqlmodel import col, func, select

from kestrel.domain.command import Command
from kestrel.domain.errors import KestrelError
from kestrel.journal.database import Access, Database
from kestrel.journal.tables import CommandRow
from kestrel.system.clock import wall_time

_RECORD_WAIT_MS = 500


@dataclass(frozen=True, slots=True)
class JournalCommands:
    database: Database

    def give(self, command: Command, now: int) -> Command:
        with self.database.transaction() as connection:
            newest = connection.execute(select(func.max(CommandRow.number))).scalar() or 0
            command = replace(command, number=newest + 1, given=now)
            connection.execute(insert(CommandRow), _row(command))
        return command

    def answer(self, command: Command) -> None:
        self.database.stage(CommandRow, command.number, **_row(command))

    def latest(self, count: int) -> list[Command]:
        """Newest first."""
        rows = select(col(CommandRow.body)).order_by(col(CommandRow.number).desc()).limit(count)
        return [command for (command,) in self.database.read(rows)]


def record_command(journal: Path, command: Command) -> Command:
    """One that was carried out with no daemon's help. The journal's trouble cannot undo that."""
    # An empty file is a damaged journal, and must not be made into a new one.
    with suppress(KestrelError, OSError):
        if journal.stat().st_size:
            with closing(Database(journal, _RECORD_WAIT_MS, Access.WRITER)) as database:
                return JournalCommands(database).give(command, wall_time())
    return command


def _row(command: Command) -> dict[str, Any]:
    return {"number": command.number, "state": command.state, "body": command}

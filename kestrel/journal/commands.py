"""The operator's commands in the journal. Any process may give one, and the daemon answers it."""

from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sqlalchemy import insert
from sqlmodel import col, func, select

from kestrel.domain.command import TAKEN_WITHIN, Command, CommandState
from kestrel.domain.errors import KestrelError
from kestrel.journal.database import Access, Database
from kestrel.journal.tables import CommandRow
from kestrel.system.clock import wall_time

_RECORD_WAIT_MS = 500
_TOO_LATE = "The daemon did not take it up in time. Nothing was done, and nothing will be."


@dataclass(frozen=True, slots=True)
class JournalCommands:
    database: Database

    def give(self, command: Command, now: int) -> Command:
        with self.database.transaction() as connection:
            newest = connection.execute(select(func.max(CommandRow.number))).scalar() or 0
            command = replace(command, number=newest + 1, given=now)
            connection.execute(insert(CommandRow), _row(command))
        return command

    def take(self, now: int) -> list[Command]:
        """Those that wait are marked as running, so each is taken once. The old ones expire."""
        changed = self._settle(now, take=True)
        return [command for command in changed if command.state is CommandState.RUNNING]

    def expire(self, now: int) -> None:
        self._settle(now, take=False)

    def answer(self, command: Command) -> None:
        self.database.stage(CommandRow, command.number, **_row(command))

    def read(self, number: int) -> Command:
        rows = self.database.read(select(col(CommandRow.body)).where(CommandRow.number == number))
        command: Command = rows[0].body
        return command

    def latest(self, count: int) -> list[Command]:
        """Newest first."""
        rows = select(col(CommandRow.body)).order_by(col(CommandRow.number).desc()).limit(count)
        return [command for (command,) in self.database.read(rows)]

    def _settle(self, now: int, take: bool) -> list[Command]:
        waiting = select(col(CommandRow.body)).where(CommandRow.state == CommandState.WAITING)
        # Looking first spares the write lock.
        if not self.database.read(waiting):
            return []
        changed = []
        with self.database.transaction() as connection:
            for command in connection.execute(waiting.order_by(col(CommandRow.number))).scalars():
                if abs(now - command.given) > TAKEN_WITHIN:
                    changed.append(command.answered(CommandState.EXPIRED, _TOO_LATE))
                elif take:
                    changed.append(replace(command, state=CommandState.RUNNING))
            for command in changed:
                connection.execute(insert(CommandRow).prefix_with("OR REPLACE"), _row(command))
        return changed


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

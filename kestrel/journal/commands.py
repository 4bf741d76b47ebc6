"""The operator's commands in the journal, and the one answer that each escalation takes."""

from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sqlalchemy import insert
from sqlmodel import col, func, select

from kestrel.domain.command import Command
from kestrel.domain.decision import Decision
from kestrel.domain.errors import KestrelError
from kestrel.domain.ruling import Outcome
from kestrel.domain.setup import Setup
from kestrel.domain.trade import Exit
from kestrel.journal.database import Access, Database
from kestrel.journal.queries import decision_field
from kestrel.journal.results import result_of
from kestrel.journal.tables import CommandRow, DecisionRow, SignalRow
from kestrel.system.clock import wall_time

_RECORD_WAIT_MS, _ANSWER = 500, "escalation:"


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
    """Record a command that ran with no daemon. A journal error does not fail it."""
    # An empty file is a damaged journal, and must not be made into a new one.
    with suppress(KestrelError, OSError):
        if journal.stat().st_size:
            with closing(Database(journal, _RECORD_WAIT_MS, Access.WRITER)) as database:
                return JournalCommands(database).give(command, wall_time())
    return command


def _row(command: Command) -> dict[str, Any]:
    return {"number": command.number, "state": command.state, "body": command}


def unanswered(database: Database, since: int) -> list[tuple[int, Decision]]:
    """Oldest first."""
    rows = select(DecisionRow.seq, col(DecisionRow.body)).where(
        DecisionRow.time >= since, decision_field("outcome") == Outcome.ESCALATED
    )
    found = database.read(rows.order_by(col(DecisionRow.time), col(DecisionRow.seq)))
    return [(seq, one) for seq, one in found if not (one.setup.gate or answer_to(database, seq))]


def answer_to(database: Database, seq: int) -> str | None:
    return database.get_property(f"{_ANSWER}{seq}")


def stage_answer(database: Database, seq: int, answer: str) -> None:
    database.set_property(f"{_ANSWER}{seq}", answer)


def ended_by_signal(database: Database, setup: Setup) -> bool:
    """Whether its strategy has closed or reversed it since."""
    if setup.strategy is None:
        result = result_of(database, setup.id)
        return result is not None and result.exit is Exit.SIGNAL
    rows = select(col(SignalRow.body)).where(
        SignalRow.strategy == setup.strategy, SignalRow.symbol == setup.symbol
    )
    for (receipt,) in database.stream(rows.order_by(col(SignalRow.number).desc())):
        if setup.id in receipt.setups:
            break
        if receipt.signal and receipt.signal.ends_setup(setup):
            return True
    return False

"""The operator's commands in the journal, and the one answer that each escalation takes."""

import time
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from sqlmodel import col, select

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


def stage_command(database: Database, command: Command) -> Command:
    """Queue its record. A new one is numbered by the clock, so that no process needs a lock."""
    if not command.number:
        command = replace(command, number=time.time_ns() // 1000, given=wall_time())
    number = command.number
    database.stage(CommandRow, number, number=number, state=command.state, body=command)
    return command


def latest_commands(database: Database, count: int) -> list[Command]:
    """Newest first."""
    rows = select(col(CommandRow.body)).order_by(col(CommandRow.number).desc()).limit(count)
    return [command for (command,) in database.read(rows)]


def record_command(journal: Path, command: Command) -> None:
    """Record a command that ran with no daemon. A journal error does not fail it."""
    # An empty file is a damaged journal, and must not be made into a new one.
    with suppress(KestrelError, OSError):
        if journal.stat().st_size:
            with closing(Database(journal, _RECORD_WAIT_MS, Access.WRITER)) as database:
                stage_command(database, command)
                database.commit()


def unanswered(database: Database, since: int) -> list[tuple[int, Decision]]:
    """Oldest first."""
    rows = select(DecisionRow.seq, col(DecisionRow.body)).where(
        DecisionRow.time >= since, decision_field("outcome") == Outcome.ESCALATED
    )
    found = database.read(rows.order_by(col(DecisionRow.time), col(DecisionRow.seq)))
    return [(seq, one) for seq, one in found if not (one.setup.gate or answer_to(database, seq))]


def answer_to(database: Database, seq: int) -> str | None:
    return database.get_property(f"{_ANSWER}{seq}")


def store_answer(database: Database, command: Command, answer: str) -> None:
    """On disk before anything is awaited, so that no second answer is ever acted on."""
    database.set_property(f"{_ANSWER}{command.seq}", f"{answer} ({command.source})")
    database.commit()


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

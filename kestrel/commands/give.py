"""Gives a command to the daemon or, where that is down or hung, carries it out here.

A halt, a resume and a note take no exchange, so they do not wait for its library to load.
"""

from dataclasses import replace

from kestrel.commands.inbox import HUNG_AFTER, NO_ANSWER, ask_daemon
from kestrel.config.home import Home
from kestrel.domain.command import COMMAND_LINE, HALTED, Command, CommandKind, CommandState
from kestrel.domain.errors import InputError, KestrelError
from kestrel.domain.text import shortened
from kestrel.execution.kill_switch import HaltSwitch
from kestrel.journal.commands import record_command
from kestrel.journal.database import Database
from kestrel.journal.notes import JournalNotes
from kestrel.wiring.journal import write_journal


async def give_command(home: Home, command: Command) -> Command:
    """Return the command with its answer. Raises KestrelError where nobody can carry it out."""
    command.check()
    kind, switch = command.kind, HaltSwitch(home.halt_file)
    if kind.halts:
        throw_switch(switch, command)  # It holds from now on, whatever the daemon does.
    reply = await ask_daemon(home, command, 1 if kind is CommandKind.HALT else HUNG_AFTER)
    # A second close takes nothing more, so one that had no answer is simply carried out.
    if reply and not (reply.answer == NO_ANSWER and kind.closes):
        return reply
    if kind in (CommandKind.APPROVE, CommandKind.REFUSE):
        raise KestrelError("The daemon is not running. Nothing was done, and nothing will be.")
    if kind in (CommandKind.HALT, CommandKind.RESUME):
        command = throw_switch(switch, command)
    elif kind in (CommandKind.NOTE, CommandKind.DROP_NOTE):
        with write_journal(home) as database:
            command = command.answered(CommandState.DONE, change_notes(database, command))
    else:
        from kestrel.commands.stand_in import carry_out_alone

        command = await carry_out_alone(home, command)
    if kind.halts and not HaltSwitch(home.halt_file).reason():
        unwritten = f"{home.halt_file} cannot be written, so entries are NOT halted."
        closed = "".join(f" {each.symbol}: {each.detail}." for each in command.positions)
        command = command.answered(CommandState.UNFINISHED, unwritten + closed)
    record_command(home.journal, command)
    return command


def throw_switch(switch: HaltSwitch, command: Command, drawdown_halted: bool = False) -> Command:
    """Carry out a halt or a resume. It never awaits, so no halt can come between look and act."""
    local = command.source == COMMAND_LINE
    if command.kind is not CommandKind.RESUME:
        reason = command.reason or "halted by the operator"
        switch.halt(reason if local else f"{shortened(reason, 200)} ({command.source})", own=False)
        done = f"{HALTED}Open positions keep their stop-loss and take-profit."
        return command.answered(CommandState.DONE, done)
    if not local and (switch.fault() or (drawdown_halted and switch.reason())):
        return command.answered(
            CommandState.REFUSED,
            f"A limit or a fault has set this halt ({switch.reason()}). "
            "Only `kestrel resume`, on the machine itself, lifts it.",
        )
    reason = switch.resume()
    answer = f"The halt is lifted. It was: {reason}" if reason else "Entries were not halted."
    return replace(command, reason=reason).answered(CommandState.DONE, answer)


def change_notes(database: Database, command: Command) -> str:
    """Add the command's note, or drop the one that it names."""
    notes = JournalNotes(database)
    if command.note is None:
        if not notes.drop(command.seq):
            raise InputError(f"There is no note {command.seq}: see `kestrel note list`.")
        return f"Dropped note {command.seq}."
    if not notes.add(command.note):
        raise InputError("The same note is in force already.")
    return "The note is stored. Briefs have it from the next candle on."

"""Gives a command to the daemon or, where that is down or hung, runs its executor here."""

from kestrel.commands.halt import throw_switch
from kestrel.commands.inbox import HUNG_AFTER, NO_ANSWER, ask_daemon
from kestrel.config.home import Home
from kestrel.domain.command import Answer, Command, CommandKind, CommandState
from kestrel.domain.context import Note
from kestrel.domain.errors import KestrelError
from kestrel.execution.kill_switch import DaemonSwitch
from kestrel.journal.commands import record_command
from kestrel.journal.database import Database
from kestrel.journal.notes import JournalNotes
from kestrel.wiring.journal import write_journal


async def give_command(home: Home, command: Command) -> Command:
    """Return the command with its answer. Raises KestrelError where nobody can carry it out."""
    command.check()
    kind, switch = command.kind, DaemonSwitch(home.halt_file)
    if kind in (CommandKind.HALT, CommandKind.FLATTEN):
        throw_switch(switch, command, False)  # It holds from now on, whatever the daemon does.
    reply = await ask_daemon(home, command, 1 if kind is CommandKind.HALT else HUNG_AFTER)
    # A second close takes nothing more, so one that had no answer is simply carried out.
    if reply and not (reply is NO_ANSWER and kind in (CommandKind.CLOSE, CommandKind.FLATTEN)):
        return (reply.command or command).answered(reply.state, reply.answer)
    if kind in (CommandKind.APPROVE, CommandKind.REFUSE, CommandKind.DROP_NOTE):
        raise KestrelError("The daemon is not running. Nothing was done, and nothing will be.")
    if kind in (CommandKind.HALT, CommandKind.RESUME):
        command = throw_switch(switch, command, False)
    else:
        from kestrel.commands.stand_in import carry_out_alone

        command = await carry_out_alone(home, command)
    if kind in (CommandKind.HALT, CommandKind.FLATTEN) and not switch.file.reason():
        unwritten = f"{home.halt_file} cannot be written, so entries are NOT halted."
        closed = "".join(f" {each.symbol}: {each.detail}." for each in command.positions)
        command = command.answered(CommandState.UNFINISHED, unwritten + closed)
    return record_command(home.journal, command)


async def give_note(home: Home, note: Note) -> Answer:
    """Store a note. It takes the journal's write lock only where no daemon answers."""
    if reply := await ask_daemon(home, note):
        return reply.state, reply.answer
    with write_journal(home) as database:
        return store_note(database, note)


def store_note(database: Database, note: Note) -> Answer:
    try:
        if JournalNotes(database).add(note):
            return CommandState.DONE, "The note is stored. Briefs have it from the next candle on."
    except KestrelError as error:
        return CommandState.REFUSED, str(error)
    return CommandState.REFUSED, "The same note is in force already."

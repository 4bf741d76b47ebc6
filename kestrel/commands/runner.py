"""Takes the operator's commands and notes inside the daemon, and records them."""

from contextlib import suppress
from dataclasses import replace

from loguru import logger

from kestrel.commands.executor import CommandExecutor
from kestrel.commands.give import store_note
from kestrel.commands.inbox import Reply, serve_commands
from kestrel.domain.command import CHECK, Command, CommandState
from kestrel.domain.context import Note
from kestrel.domain.errors import JournalError
from kestrel.journal.commands import JournalCommands
from kestrel.system.clock import wall_time

_MOST_AT_ONCE = 20


class CommandRunner:
    def __init__(self, executor: CommandExecutor) -> None:
        self._executor, self._journal = executor, executor.exits.journal
        self._commands = JournalCommands(self._journal.database)
        self._unrecorded: list[Command] = []
        cut_off = f"The daemon stopped before it had an answer. A close goes on. {CHECK}"
        for command in self._commands.latest(_MOST_AT_ONCE):
            if command.state is CommandState.RUNNING:
                self._commands.answer(command.answered(CommandState.UNFINISHED, cut_off))

    async def run(self) -> None:
        await serve_commands(self._executor.home, self._answer)

    async def give(self, command: Command) -> Command:
        """Carry out a command without waiting for the journal, and return it with its answer."""
        command.check()
        command = self._recorded(replace(command, state=CommandState.RUNNING, given=wall_time()))
        command = self._recorded(await self._executor.carry_out(command))
        logger.info("Command {}, by {}: {}", command.kind, command.source, command.answer)
        self._unrecorded += [] if command.number else [command]
        return command

    def catch_up(self) -> None:
        """Record the commands that came while the journal could not be written."""
        self._unrecorded = [each for each in self._unrecorded if not self._recorded(each).number]

    async def _answer(self, asked: Command | Note) -> Reply:
        if isinstance(asked, Command):
            command = await self.give(asked)
            return Reply(command.state, command.answer, command)
        if self._journal.database.path is None:
            return Reply(CommandState.REFUSED, "The daemon is in safe mode, and stores no note.")
        return Reply(*store_note(self._journal.database, asked))

    def _recorded(self, command: Command) -> Command:
        """Record the command. It has no number while the journal cannot be written."""
        if not command.number:
            with suppress(JournalError):
                return self._commands.give(command, command.given)
        else:
            self._commands.answer(command)
            self._journal.save()
        return command

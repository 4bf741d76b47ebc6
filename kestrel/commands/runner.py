"""Takes up the operator's commands and notes, each in a task of its own, and records them."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace

from loguru import logger

from kestrel.commands.executor import CommandExecutor
from kestrel.commands.files import TOO_LATE, Taken, take
from kestrel.commands.give import store_note
from kestrel.config.home import Home
from kestrel.domain.command import Command, CommandState
from kestrel.domain.context import Note
from kestrel.domain.errors import JournalError
from kestrel.journal.commands import JournalCommands
from kestrel.system.alerts import FaultGuard
from kestrel.system.clock import wall_time


@dataclass(frozen=True, slots=True)
class CommandRunner:
    home: Home
    executor: CommandExecutor
    guard: FaultGuard
    pause: float

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                with self.guard("taking commands"):
                    for taken in take(self.home):
                        tasks.create_task(self._answer(taken))
                await asyncio.sleep(self.pause / 4)

    async def give(self, command: Command) -> Command:
        """Carry out a command that was given inside the daemon, and return it with its answer."""
        command.check()
        command = self._recorded(replace(command, state=CommandState.RUNNING, given=wall_time()))
        command = self._recorded(await self.executor.carry_out(command))
        logger.info("Command {}, by {}: {}", command.kind, command.source, command.answer)
        return command

    async def _answer(self, taken: Taken) -> None:
        asked, database = taken.request.asked, self.executor.session.journal.database
        with self.guard("carrying out a command"):
            if isinstance(asked, Note):
                taken.answer(TOO_LATE if taken.late else store_note(database, asked))
            elif asked.state is CommandState.WAITING:
                await self._carry_out(taken, replace(asked, given=taken.request.given))
            else:  # A halt, which its sender has carried out.
                await self._keep(replace(asked, given=taken.request.given))

    async def _carry_out(self, taken: Taken, command: Command) -> None:
        """Carry out the command without waiting for the journal, which may be locked."""
        command = self._recorded(command.answered(CommandState.RUNNING, ""))
        if taken.late:
            command = command.answered(*TOO_LATE)
        else:
            command = await self.executor.carry_out(command)
        command = self._recorded(command)
        try:
            taken.answer((command.state, command.answer))
        finally:
            await self._keep(command)

    async def _keep(self, command: Command) -> None:
        logger.info("Command {}, by {}: {}", command.kind, command.source, command.answer)
        while not (command.number or self._recorded(command).number):
            await asyncio.sleep(self.pause)

    def _recorded(self, command: Command) -> Command:
        """Record the command. It has no number while the journal cannot be written."""
        journal = self.executor.session.journal
        if not command.number:
            with suppress(JournalError):
                return JournalCommands(journal.database).give(command, command.given)
        else:
            JournalCommands(journal.database).answer(command)
            journal.save()
        return command

"""Takes up the operator's commands from the journal, each in a task of its own."""

import asyncio
from dataclasses import dataclass

from loguru import logger

from kestrel.daemon.loop import Loop
from kestrel.domain.command import Command
from kestrel.journal.commands import JournalCommands
from kestrel.ops.steering import Steering
from kestrel.system.clock import wall_time

_NAME = "taking commands"


@dataclass(frozen=True, slots=True)
class CommandRunner:
    loop: Loop
    steering: Steering

    async def run(self) -> None:
        commands = JournalCommands(self.loop.session.journal.database)
        async with asyncio.TaskGroup() as tasks:
            while True:
                with self.loop.supervisor.guard(_NAME):
                    for command in commands.take(wall_time()):
                        tasks.create_task(self._answer(commands, command))
                await asyncio.sleep(self.loop.timing.housekeeping / 4)

    async def _answer(self, commands: JournalCommands, command: Command) -> None:
        session = self.loop.session
        with self.loop.supervisor.guard("carrying out a command"):
            commands.answer(command := await self.steering.carry_out(command))
            session.journal.save()
            logger.info("Command {}, by {}: {}", command.number, command.source, command.answer)

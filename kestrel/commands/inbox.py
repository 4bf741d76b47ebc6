"""How a command reaches a running daemon, and its answer comes back: a socket in state/.

It needs no lock and no room on the disk. The daemon sends a blank line at once and then each
second, and the sender says nothing before the first, so a hung daemon is left no command.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

from loguru import logger

from kestrel.config.home import Home
from kestrel.domain.command import CHECK, TAKEN_WITHIN, Command, CommandState
from kestrel.journal.tables import adapter
from kestrel.system.clock import end_task, wall_time

HUNG_AFTER = 5.0
"""Seconds of silence."""
_NAME, _LONGEST_PATH = "commands.sock", 100
_TOO_LATE = "The daemon did not take it up in time. Nothing was done, and nothing will be."
NO_ANSWER = f"The daemon took it up, and no answer came. {CHECK}"


async def ask_daemon(home: Home, command: Command, patience: float = HUNG_AFTER) -> Command | None:
    """The command with the daemon's answer. None where it is down or hung, and so was not told."""
    reply = None
    with suppress(OSError, ValueError), _address(home) as path:
        reader, writer = await asyncio.open_unix_connection(path)
        with closing(writer):
            if line := await asyncio.wait_for(reader.readline(), patience):
                reply = command.answered(CommandState.UNFINISHED, NO_ANSWER)
                _write(writer, replace(command, given=wall_time()))
                while line == b"\n":
                    line = await asyncio.wait_for(reader.readline(), HUNG_AFTER)
                reply = adapter(Command).validate_json(line)
    return reply


async def serve_commands(home: Home, answer: Callable[[Command], Awaitable[Command]]) -> None:
    """Answer each command in a task of its own, until cancelled. The caller holds the home."""

    async def talk(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        beat, command = asyncio.create_task(_keep_alive(writer)), None
        try:
            with suppress(OSError, ValueError):
                command = adapter(Command).validate_json(await reader.readline())
            if command and abs(wall_time() - command.given) > TAKEN_WITHIN:
                _write(writer, command.answered(CommandState.EXPIRED, _TOO_LATE))
            elif command:
                with logger.catch(message="A command failed"):
                    _write(writer, await answer(command))
        finally:
            writer.close()
            await end_task(beat)

    async with asyncio.TaskGroup() as tasks:
        with _address(home) as path:
            server = await asyncio.start_unix_server(
                lambda *ends: tasks.create_task(talk(*ends)), path
            )
        try:
            await asyncio.Future()
        finally:
            server.close()
            (home.state / _NAME).unlink(missing_ok=True)


def _write(writer: asyncio.StreamWriter, command: Command) -> None:
    writer.write(adapter(Command).dump_json(command) + b"\n")


async def _keep_alive(writer: asyncio.StreamWriter) -> None:
    while not writer.is_closing():
        writer.write(b"\n")
        await asyncio.sleep(1)


@contextmanager
def _address(home: Home) -> Iterator[str]:
    """The socket's path. One that is too long for a socket goes by its open folder."""
    folder, path = os.open(home.state, os.O_RDONLY), str(home.state / _NAME)
    try:
        yield path if len(path.encode()) < _LONGEST_PATH else f"/proc/self/fd/{folder}/{_NAME}"
    finally:
        os.close(folder)

"""How a command or a note reaches a running daemon, and its answer comes back: a socket in state/.

It needs no lock and no room on the disk. The daemon sends a blank line at once and then each
second, and the sender says nothing before the first, so a hung daemon is left no command.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from loguru import logger
from pydantic import ValidationError

from kestrel.config.home import Home
from kestrel.domain.command import CHECK, TAKEN_WITHIN, Command, CommandState
from kestrel.domain.context import Note
from kestrel.journal.tables import adapter
from kestrel.system.clock import end_task, wall_time

HUNG_AFTER = 5.0
"""Seconds of silence."""
_NAME, _LONGEST_PATH = "commands.sock", 100
_TOO_LATE = "The daemon did not take it up in time. Nothing was done, and nothing will be."


@dataclass(frozen=True, slots=True)
class Request:
    asked: Command | Note
    given: int
    """By the machine's clock."""


@dataclass(frozen=True, slots=True)
class Reply:
    state: CommandState
    answer: str
    command: Command | None = None
    """The command as it was carried out."""


NO_ANSWER = Reply(CommandState.UNFINISHED, f"The daemon took it up, and no answer came. {CHECK}")
_EXPIRED = Reply(CommandState.EXPIRED, _TOO_LATE)


async def ask_daemon(
    home: Home, asked: Command | Note, patience: float = HUNG_AFTER
) -> Reply | None:
    """The daemon's reply. None where it is down or hung, and so was not told."""
    try:
        with _address(home) as path:
            reader, writer = await asyncio.open_unix_connection(path)
    except OSError:
        return None
    reply = None
    try:
        with suppress(OSError, ValidationError):
            if await asyncio.wait_for(reader.readline(), patience):
                reply, line = NO_ANSWER, b"\n"
                writer.write(adapter(Request).dump_json(Request(asked, wall_time())) + b"\n")
                while line == b"\n":
                    line = await asyncio.wait_for(reader.readline(), HUNG_AFTER)
                reply = adapter(Reply).validate_json(line)
    finally:
        writer.close()
    return reply


async def serve_commands(home: Home, answer: Callable[[Command | Note], Awaitable[Reply]]) -> None:
    """Answer each request in a task of its own, until cancelled. The caller holds the home."""

    async def talk(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        beat = asyncio.create_task(_keep_alive(writer))
        try:
            request = None
            with suppress(OSError, ValueError):
                request = adapter(Request).validate_json(await reader.readline())
            if request:
                late = abs(wall_time() - request.given) > TAKEN_WITHIN
                with logger.catch(message="A command failed"):
                    reply = _EXPIRED if late else await answer(request.asked)
                    writer.write(adapter(Reply).dump_json(reply) + b"\n")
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

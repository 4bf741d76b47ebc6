"""The socket between a face and the daemon."""

import asyncio
import socket
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest
from loguru import logger

from kestrel.commands import inbox
from kestrel.commands.inbox import NO_ANSWER, ask_daemon, serve_commands
from kestrel.config.home import Home
from kestrel.domain.command import TAKEN_WITHIN, Command, CommandKind, CommandState
from kestrel.system.clock import end_task

REDUCE = Command(CommandKind.REDUCE, "a test", "BTCUSDT")


@pytest.fixture(params=["short", "long" * 40])
def home(request, tmp_path):
    (home := Home(tmp_path / request.param)).prepare()
    return home


@asynccontextmanager
async def serving(home, heard):
    async def answer(asked):
        heard.append(asked)
        assert asked.symbol != "BUG", "a bug"
        return asked.answered(CommandState.DONE, "done")

    task = asyncio.create_task(serve_commands(home, answer))
    while not (home.state / "commands.sock").exists():
        await asyncio.sleep(0.01)
    yield
    await end_task(task)


async def test_a_command_is_answered_and_the_socket_goes_with_the_daemon(home):
    async with serving(home, heard := []):
        reply = await ask_daemon(home, REDUCE)
        assert heard == [replace(REDUCE, given=reply.given)]
        assert reply == heard[0].answered(CommandState.DONE, "done")
    assert (await ask_daemon(home, REDUCE), list(home.state.glob("*.sock"))) == (None, [])


async def test_a_hung_daemon_is_told_nothing_that_it_could_do_on_waking(tmp_path):
    (home := Home(tmp_path)).prepare()
    with socket.socket(socket.AF_UNIX) as hung, inbox._address(home) as path:
        hung.bind(path)
        hung.listen()
        assert await ask_daemon(home, REDUCE, patience=0.05) is None
        await asyncio.sleep(0)
        with hung.accept()[0] as woken:
            assert woken.recv(100) == b""


async def test_a_daemon_that_dies_in_mid_command_is_not_taken_for_one_that_was_not_told(tmp_path):
    async def die(reader, writer):
        writer.write(b"\n")
        await reader.readline()
        writer.close()

    (home := Home(tmp_path)).prepare()
    with inbox._address(home) as path:
        async with await asyncio.start_unix_server(die, path):
            assert (await ask_daemon(home, REDUCE)).answer == NO_ANSWER


async def test_a_command_that_the_daemon_reads_too_late_is_never_carried_out(home, monkeypatch):
    monkeypatch.setattr(inbox, "wall_time", iter([0, TAKEN_WITHIN + 1]).__next__)
    async with serving(home, heard := []):
        assert ((await ask_daemon(home, REDUCE)).state, heard) == (CommandState.EXPIRED, [])


async def test_a_bug_in_a_command_is_logged_claims_nothing_and_stops_no_other(tmp_path):
    (home := Home(tmp_path)).prepare()
    sink = logger.add((logged := []).append)
    async with serving(home, []):
        failed = await ask_daemon(home, replace(REDUCE, symbol="BUG"))
        assert (await ask_daemon(home, REDUCE)).state is CommandState.DONE
    logger.remove(sink)
    assert (failed.state, failed.answer) == (CommandState.UNFINISHED, NO_ANSWER)
    assert any("A command failed" in line and "AssertionError: a bug" in line for line in logged)

"""Gives a command and prints its answer, for `halt`, `resume`, `close`, `stop` and `approve`."""

import asyncio
from dataclasses import asdict
from typing import Annotated, Any

import typer

from kestrel.cli.common import BAD_INPUT, CHECK_FAILED, print_json
from kestrel.commands.give import give_command
from kestrel.config.home import Home
from kestrel.domain.command import COMMAND_LINE, Command, CommandKind, CommandState
from kestrel.domain.errors import InputError, KestrelError
from kestrel.domain.text import one_line
from kestrel.system.systemd import print_error

SymbolArgument = Annotated[str, typer.Argument(metavar="SYMBOL", help="Such as BTCUSDT or BTC.")]


def give(home: Home, kind: CommandKind, **details: Any) -> Command:
    """Give a command from the command line, and return it with its answer."""
    try:
        return asyncio.run(give_command(home, Command(kind, COMMAND_LINE, **details)))
    except KestrelError as error:
        if not kind.closes:
            raise
        stay = "Nothing was closed, and the stop-losses stay"
        failure = InputError if isinstance(error, InputError) else KestrelError
        raise failure(f"{stay}: {error}") from None


def show_closings(command: Command, about: dict[str, object], as_json: bool) -> None:
    """Print what became of each position. A failure that this does not tell is raised."""
    if as_json:
        print_json(about | {"positions": [asdict(closing) for closing in command.positions]})
    for closing in () if as_json else command.positions:
        (print if closing.ok else print_error)(f"{closing.symbol}: {closing.detail}")
    if command.state is not CommandState.DONE:
        told = command.positions and about.get("halted", True)
        raise typer.Exit(CHECK_FAILED) if told else KestrelError(command.answer)


def show_answer(command: Command, about: dict[str, object], as_json: bool) -> None:
    done = command.state is CommandState.DONE
    if as_json:
        print_json(about | {"ok": done, "state": command.state, "detail": command.answer})
    else:
        (print if done else print_error)(one_line(command.answer))
    if not done:
        raise typer.Exit(BAD_INPUT if command.state is CommandState.REFUSED else CHECK_FAILED)

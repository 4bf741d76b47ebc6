"""What `halt`, `resume`, `close` and `stop` share."""

import os
import sys
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kestrel.cli.common import BAD_INPUT, CHECK_FAILED, print_json
from kestrel.config.home import Home
from kestrel.domain.errors import ExchangeError, InputError

if TYPE_CHECKING:
    from kestrel.domain.command import CommandKind
    from kestrel.ops.close import Closing

SymbolArgument = Annotated[str, typer.Argument(metavar="SYMBOL", help="Such as BTCUSDT or BTC.")]


def read_symbol(text: str) -> str:
    from kestrel.domain.fields import symbol_name

    try:
        return symbol_name(text)
    except ValueError as error:
        raise InputError(str(error)) from None


def existing_home(given: Path | None) -> Home:
    """A halt in the wrong folder would report success while the real daemon trades on."""
    home = Home.find(given)
    named = given or os.environ.get("KESTREL_HOME")
    marked = any((home.root / name).is_dir() for name in ("state", "config", "rules"))
    if not (marked or (named and home.root.is_dir())):
        raise InputError(
            f"{home.root.absolute()} is not a Kestrel home, so nothing was done: "
            "name the daemon's with --home"
        )
    return home


def close_now(home: Home, symbol: str | None) -> Sequence["Closing"]:
    import asyncio

    from kestrel.ops.close import close_positions

    try:
        return asyncio.run(close_positions(home, symbol))
    except InputError as error:
        raise InputError(f"Nothing was closed, and the stop-losses stay: {error}") from None
    except ExchangeError as error:
        raise ExchangeError(
            f"Positions may still be open, with their stop-losses: {error}. "
            "Try again, or close them on the exchange's own site."
        ) from None


def command_now(
    home: Home, kind: "CommandKind", symbol: str, value: Decimal | None, as_json: bool
) -> None:
    import asyncio

    from kestrel.domain.command import Command, CommandState
    from kestrel.ops.commands import give_or_carry_out

    command = asyncio.run(give_or_carry_out(home, Command(kind, "command line", symbol, value)))
    done = command.state is CommandState.DONE
    if as_json:
        print_json({"symbol": symbol, "ok": done, "state": command.state, "detail": command.answer})
    else:
        print(command.answer, file=sys.stdout if done else sys.stderr)
    if not done:
        raise typer.Exit(BAD_INPUT if command.state is CommandState.REFUSED else CHECK_FAILED)


def show(closings: Sequence["Closing"]) -> None:
    for closing in closings:
        print(f"{closing.symbol}: {closing.detail}", file=sys.stdout if closing.ok else sys.stderr)

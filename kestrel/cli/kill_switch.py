"""What `halt`, `resume`, `close` and `stop` share."""

import sys
from collections.abc import Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated

import typer

from kestrel.cli.common import BAD_INPUT, CHECK_FAILED, print_json
from kestrel.config.home import Home
from kestrel.domain.errors import ExchangeError, InputError
from kestrel.domain.text import one_line

if TYPE_CHECKING:
    from kestrel.commands.close import Closing
    from kestrel.domain.command import Command, CommandKind

SymbolArgument = Annotated[str, typer.Argument(metavar="SYMBOL", help="Such as BTCUSDT or BTC.")]


def close_now(home: Home, symbol: str | None) -> Sequence["Closing"]:
    import asyncio

    from kestrel.commands.close import close_positions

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

    from kestrel.commands.give import give_or_carry_out
    from kestrel.domain.command import COMMAND_LINE, Command

    command = asyncio.run(give_or_carry_out(home, Command(kind, COMMAND_LINE, symbol, value)))
    show_answer(command, {"symbol": symbol}, as_json)


def show_answer(command: "Command", about: dict[str, object], as_json: bool) -> None:
    from kestrel.domain.command import CommandState

    done = command.state is CommandState.DONE
    if as_json:
        print_json(about | {"ok": done, "state": command.state, "detail": command.answer})
    else:
        print(one_line(command.answer), file=sys.stdout if done else sys.stderr)
    if not done:
        raise typer.Exit(BAD_INPUT if command.state is CommandState.REFUSED else CHECK_FAILED)


def show(closings: Sequence["Closing"]) -> None:
    for closing in closings:
        print(f"{closing.symbol}: {closing.detail}", file=sys.stdout if closing.ok else sys.stderr)


def record_closings(
    home: Home, kind: "CommandKind", symbol: str, closings: Sequence["Closing"]
) -> None:
    told = "; ".join(f"{closing.symbol}: {closing.detail}" for closing in closings)
    ok = all(closing.ok for closing in closings)
    record_done(home, kind, told or "No position is open.", symbol, ok)


def record_done(
    home: Home, kind: "CommandKind", answer: str, symbol: str = "", ok: bool = True
) -> None:
    """Call it last: the kill switch has acted before the journal is so much as opened."""
    from kestrel.domain.command import COMMAND_LINE, Command, CommandState
    from kestrel.journal.commands import record_command

    state = CommandState.DONE if ok else CommandState.UNFINISHED
    record_command(home.journal, Command(kind, COMMAND_LINE, symbol).answered(state, answer))

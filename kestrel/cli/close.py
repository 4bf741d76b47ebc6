"""Close Kestrel's position in one symbol, at market. A whole one needs no working daemon."""

from dataclasses import asdict
from decimal import Decimal
from typing import Annotated

import typer

from kestrel.cli.common import CHECK_FAILED, HomeOption, JsonOption, existing_home, print_json
from kestrel.cli.kill_switch import SymbolArgument, close_now, command_now, record_closings, show
from kestrel.domain.errors import InputError, KestrelError
from kestrel.domain.fields import read_symbol


def command(
    symbol: SymbolArgument,
    share: Annotated[
        str | None, typer.Option(help="Close only this much of it, such as 0.5 or 50%.")
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    from kestrel.domain.command import CommandKind

    symbol = read_symbol(symbol)
    if share is not None and (part := _read_share(share)) < 1:
        command_now(existing_home(home), CommandKind.REDUCE, symbol, part, as_json)
        return
    closings = close_now(existing_home(home), symbol)
    if as_json:
        print_json({"positions": [asdict(closing) for closing in closings]})
    else:
        show(closings)
    record_closings(existing_home(home), CommandKind.CLOSE, symbol, closings)
    if not closings:
        raise KestrelError(
            f"No position is open in {symbol}: `kestrel status` lists the open ones."
        )
    if not all(closing.ok and closing.ours for closing in closings):
        raise typer.Exit(CHECK_FAILED)


def _read_share(text: str) -> Decimal:
    from pydantic import Field, TypeAdapter, ValidationError

    from kestrel.domain.fields import Share

    try:
        return TypeAdapter[Decimal](Annotated[Share, Field(gt=0, le=1)]).validate_python(text)
    except ValidationError:
        raise InputError(
            f"--share: {text!r} is not a share of the position: write half as 0.5 or 50%"
        ) from None

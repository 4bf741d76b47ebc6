"""Close Kestrel's position in one symbol, at market. A whole one needs no working daemon."""

from dataclasses import asdict
from typing import Annotated

import typer

from kestrel.cli.common import CHECK_FAILED, HomeOption, JsonOption, existing_home, print_json
from kestrel.cli.steering import SymbolArgument, give, show_answer, show_closings
from kestrel.domain.command import CommandKind, CommandState
from kestrel.domain.errors import KestrelError
from kestrel.domain.fields import read_share, read_symbol


def command(
    symbol: SymbolArgument,
    share: Annotated[
        str | None, typer.Option(help="Close only this much of it, such as 0.5 or 50%.")
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    own, symbol = existing_home(home), read_symbol(symbol)
    if share is not None and (part := read_share(share)) < 1:
        reduced = give(own, CommandKind.REDUCE, symbol=symbol, value=part)
        show_answer(reduced, {"symbol": symbol}, as_json)
        return
    closed = give(own, CommandKind.CLOSE, symbol=symbol)
    if as_json:
        print_json({"positions": [asdict(closing) for closing in closed.positions]})
    else:
        show_closings(closed)
    if not closed.positions:
        raise KestrelError(closed.answer)
    if closed.state is not CommandState.DONE:
        raise typer.Exit(CHECK_FAILED)

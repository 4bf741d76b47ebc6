"""Close Kestrel's position in one symbol, at market. A whole one needs no working daemon."""

from typing import Annotated

import typer

from kestrel.cli.common import HomeOption, JsonOption, existing_home
from kestrel.cli.steering import SymbolArgument, give, show_answer, show_closings
from kestrel.domain.command import CommandKind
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
    else:
        show_closings(give(own, CommandKind.CLOSE, symbol=symbol), {}, as_json)

"""Tighten the stop-loss of Kestrel's position in one symbol. A looser one is refused."""

from typing import Annotated

import typer

from kestrel.cli.common import HomeOption, JsonOption, existing_home
from kestrel.cli.steering import SymbolArgument, give, show_answer
from kestrel.domain.command import CommandKind
from kestrel.domain.fields import read_price, read_symbol


def command(
    symbol: SymbolArgument,
    price: Annotated[str, typer.Argument(metavar="PRICE", help="A price, or break-even.")],
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    symbol, value = read_symbol(symbol), read_price(price)
    moved = give(existing_home(home), CommandKind.TIGHTEN, symbol=symbol, value=value)
    show_answer(moved, {"symbol": symbol}, as_json)

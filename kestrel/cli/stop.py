"""kestrel stop"""

from decimal import Decimal
from typing import Annotated

import typer

from kestrel.cli.common import HomeOption, JsonOption
from kestrel.cli.kill_switch import SymbolArgument, command_now, existing_home, read_symbol
from kestrel.domain.errors import InputError


def command(
    symbol: SymbolArgument,
    price: Annotated[str, typer.Argument(metavar="PRICE", help="A price, or break-even.")],
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Tighten the stop-loss of Kestrel's position in one symbol. A looser one is refused."""
    from kestrel.domain.command import CommandKind

    asked = CommandKind.TIGHTEN, read_symbol(symbol), _read_price(price)
    command_now(existing_home(home), *asked, as_json)


def _read_price(text: str) -> Decimal | None:
    from pydantic import Field, TypeAdapter, ValidationError

    from kestrel.domain.fields import Number

    if text.lower().replace("_", "").replace("-", "") == "breakeven":
        return None
    try:
        return TypeAdapter[Decimal](Annotated[Number, Field(gt=0)]).validate_python(text)
    except ValidationError:
        raise InputError(
            f"{text!r} is not a price: write one such as 64250.5, with no commas, or break-even"
        ) from None

"""kestrel close"""

from dataclasses import asdict
from typing import Annotated

import typer

from kestrel.cli.common import CHECK_FAILED, HomeOption, JsonOption, print_json
from kestrel.cli.kill_switch import close_now, existing_home, show
from kestrel.domain.errors import InputError, KestrelError


def command(
    symbol: Annotated[str, typer.Argument(metavar="SYMBOL", help="Such as BTCUSDT or BTC.")],
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Close Kestrel's position in one symbol, at market. Works with the daemon hung or dead."""
    from kestrel.domain.fields import symbol_name

    try:
        symbol = symbol_name(symbol)
    except ValueError as error:
        raise InputError(str(error)) from None
    closings = close_now(existing_home(home), symbol)
    if as_json:
        print_json({"positions": [asdict(closing) for closing in closings]})
    else:
        show(closings)
    if not closings:
        raise KestrelError(
            f"No position is open in {symbol}: `kestrel status` lists the open ones."
        )
    if not all(closing.ok and closing.ours for closing in closings):
        raise typer.Exit(CHECK_FAILED)

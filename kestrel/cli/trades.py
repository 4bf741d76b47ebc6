"""kestrel trades"""

import sys
from decimal import Decimal
from typing import Annotated, Any

import typer

from kestrel.cli.common import FLAG, HomeOption, JsonOption, print_json
from kestrel.domain.errors import InputError
from kestrel.domain.text import amount, counted, one_line
from kestrel.domain.times import parse_span, parse_time

_MONEY = ("fees", "funding", "net")
_PRICES = ("entry_price", "exit_price")
_HEADINGS = (
    "seq", "symbol", "side", "opened", "quantity", "entry", "closed", "exit", "by", *_MONEY, "R"
)  # fmt: skip


def command(
    since: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="Leave out those closed before: a UTC date, or as 30d."),
    ] = None,
    as_csv: Annotated[
        bool, typer.Option("--csv", metavar=FLAG, help="Print CSV, for a spreadsheet.")
    ] = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """List this home's trades, with their fills, fees, funding and decision numbers."""
    from kestrel.config.home import Home
    from kestrel.ops.own_context import exchange_time
    from kestrel.ops.trades import read_trades, trades_csv

    if as_csv and as_json:
        raise InputError("Give --csv or --json, not both.")
    own, start = Home.find(home), 0
    if since is not None:
        is_span = since.strip()[-1:].lower() in tuple("dhms")
        start = exchange_time(own) - parse_span(since) if is_span else parse_time(since)
    trades = read_trades(own, start)
    if as_json:
        print_json(trades)
    elif as_csv:
        sys.stdout.buffer.write(trades_csv(trades))
    elif not trades:
        print("No trades.")
    else:
        rows = [list(_HEADINGS), *map(_cells, trades)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            print(one_line("  ".join(map(str.ljust, row, widths)).rstrip()))
        closed = [trade for trade in trades if trade["closed"]]
        fees, funding, net = (sum(Decimal(trade[name]) for trade in closed) for name in _MONEY)
        print(
            f"\n{counted(len(closed), 'closed trade')}: {net:+z.2f} USDT, "
            f"after {fees:z.2f} in fees and {funding:z.2f} in funding."
        )


def _cells(trade: dict[str, Any]) -> list[str]:
    entry, exit_ = (trade[name] and amount(Decimal(trade[name])) for name in _PRICES)
    cells = [
        *(trade[name] for name in ("seq", "symbol", "side", "opened", "quantity")),
        *(entry, trade["closed"] or "open", exit_, trade["exit"]),
        *(f"{Decimal(trade[name]):z.2f}" for name in _MONEY),
        trade["r"] and f"{Decimal(trade['r']):+z.2f}",
    ]
    return ["-" if cell is None else str(cell) for cell in cells]

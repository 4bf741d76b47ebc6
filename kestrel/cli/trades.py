"""List this home's trades, with their fills, fees, funding and decision numbers."""

import sys
from decimal import Decimal
from typing import Annotated, Any

import typer

from kestrel.cli.common import HomeOption, JsonOption, columns, print_json
from kestrel.config.home import Home
from kestrel.domain.errors import InputError
from kestrel.domain.text import amount, counted, one_line
from kestrel.domain.times import parse_span, parse_time
from kestrel.reports.daemon_status import exchange_time
from kestrel.reports.trades import COLUMNS, FILL_COLUMNS, read_fills, read_trades, trades_csv

_MONEY = ("fees", "funding", "net")
_PRICES = ("entry_price", "exit_price")
_FILL_TEXTS = ("time", "seq", "symbol", "fill", "action", "quantity")
_HEADINGS = (
    "seq", "symbol", "side", "opened", "quantity", "entry", "closed", "exit", "by", *_MONEY, "R"
)  # fmt: skip


def command(
    since: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="Leave out those closed before: a UTC date, or as 30d."),
    ] = None,
    fills: Annotated[
        bool,
        typer.Option("--fills", help="A row for each entry and exit, partial too."),
    ] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    if as_csv and as_json:
        raise InputError("Give --csv or --json, not both.")
    own, start = Home.find(home), 0
    if since is not None:
        is_span = since.strip()[-1:].lower() in tuple("dhms")
        start = exchange_time(own) - parse_span(since) if is_span else parse_time(since)
    rows = (read_fills if fills else read_trades)(own, start)
    if as_json:
        print_json(rows)
    elif as_csv:
        sys.stdout.buffer.write(trades_csv(rows, FILL_COLUMNS if fills else COLUMNS))
    elif not rows:
        print("No trades.")
    elif fills:
        _show([[*_FILL_TEXTS, "price", "gross", *_MONEY], *map(_fill_cells, rows)], rows, "fill")
    else:
        closed = [trade for trade in rows if trade["closed"]]
        _show([list(_HEADINGS), *map(_cells, rows)], closed, "closed trade")


def _show(table: list[list[str]], summed: list[dict[str, Any]], noun: str) -> None:
    print(*map(one_line, columns(table)), sep="\n")
    fees, funding, net = (sum(Decimal(row[name]) for row in summed) for name in _MONEY)
    print(
        f"\n{counted(len(summed), noun)}: {net:+z.2f} USDT, "
        f"after {fees:z.2f} in fees and {funding:z.2f} in funding."
    )
    for row in summed:
        if row["remark"]:
            print(one_line("Check {symbol}, decision {seq}: {remark}.".format(**row)))


def _fill_cells(fill: dict[str, Any]) -> list[str]:
    return [
        *(str(fill[name] or "-") for name in _FILL_TEXTS),
        amount(Decimal(fill["price"])),
        *(f"{Decimal(fill[name]):z.2f}" for name in ("gross", *_MONEY)),
    ]


def _cells(trade: dict[str, Any]) -> list[str]:
    entry, exit_ = (trade[name] and amount(Decimal(trade[name])) for name in _PRICES)
    cells = [
        *(trade[name] for name in ("seq", "symbol", "side", "opened", "quantity")),
        *(entry, trade["closed"] or "open", exit_, trade["exit"]),
        *(f"{Decimal(trade[name]):z.2f}" for name in _MONEY),
        trade["r"] and f"{Decimal(trade['r']):+z.2f}",
    ]
    return ["-" if cell is None else str(cell) for cell in cells]

"""kestrel data"""

from pathlib import Path
from typing import Annotated, Any

import typer

from kestrel.cli.common import HomeOption, JsonOption, print_json
from kestrel.cli.data_fetch import fetch
from kestrel.domain.times import iso, span_text

commands = typer.Typer(help="Download candles, and see how a file is read.")
commands.command()(fetch)


@commands.command()
def inspect(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A candle or funding file.")],
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Show how a file is read: its span, timeframe, gaps and duplicates."""
    from kestrel.market.files.names import Kind, kind_of

    facts, remarks = _funding(file) if kind_of(file) is Kind.FUNDING else _candles(file)
    if as_json:
        print_json(facts)
        return
    for name, value in facts.items():
        print(f"{name.replace('_', ' '):17}{'unknown' if value is None else value}")
    for remark in remarks:
        print(remark)


def _candles(file: Path) -> tuple[dict[str, Any], list[str]]:
    from kestrel.market.files.candles import missing_candles, read_candles

    read = read_candles(file)
    candles, remarks = read.candles, []
    if read.outside_range:
        remarks.append(f"Candles that open or close beyond their own range: {read.outside_range}.")
    if not read.has_volume:
        remarks.append("It has no volume, without which the scanner finds no setups.")
    facts = {
        "rows": read.rows,
        "first_open_time": iso(candles.time.item(0)),
        "last_open_time": iso(candles.time.item(-1)),
        "first_close": candles.close.item(0),
        "last_close": candles.close.item(-1),
        "timeframe": span_text(candles.timeframe) if candles.timeframe else None,
        "missing_candles": missing_candles(candles),
        "duplicate_times": read.duplicates,
    }
    return facts, remarks


def _funding(file: Path) -> tuple[dict[str, Any], list[str]]:
    from kestrel.market.folder import read_funding

    rates = read_funding([file])
    facts = {
        "settlements": len(rates.time),
        "first_time": iso(rates.time.item(0)),
        "last_time": iso(rates.time.item(-1)),
        "first_rate": rates.value.item(0),
        "last_rate": rates.value.item(-1),
    }
    return facts, ["A rate of 0.0001 is 0.01%."]

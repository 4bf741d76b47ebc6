"""kestrel data"""

from pathlib import Path
from typing import Annotated

import typer

from kestrel.cli.common import HomeOption, JsonOption, print_json
from kestrel.cli.data_fetch import fetch

commands = typer.Typer(help="Download candles, and see how a file is read.")
commands.command()(fetch)


@commands.command()
def inspect(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A candle file.")],
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Show how a candle file is read: its span, timeframe, gaps and duplicates."""
    from kestrel.domain.times import iso, span_text
    from kestrel.market.files.candles import missing_candles, read_candles

    read = read_candles(file)
    candles = read.candles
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
    if as_json:
        print_json(facts)
        return
    for name, value in facts.items():
        print(f"{name.replace('_', ' '):17}{'unknown' if value is None else value}")
    if read.outside_range:
        print(f"{read.outside_range} of its candles open or close beyond their own high or low.")
    if not read.has_volume:
        print("It has no volume, without which the scanner finds no setups.")

"""Download candles, see how a file is read, and save the context."""

import asyncio
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import Progress

from kestrel.backtest.export_context import export_context
from kestrel.backtest.fetch import FetchRequest, fetch_history
from kestrel.cli.common import INTERRUPTED, HomeOption, JsonOption, print_json
from kestrel.config.home import Home
from kestrel.config.settings import load_settings
from kestrel.domain.errors import InputError, KestrelError
from kestrel.domain.fields import read_symbol
from kestrel.domain.text import counted
from kestrel.domain.times import iso, parse_span, parse_time, span_text
from kestrel.market.download import Downloaded
from kestrel.market.files.candles import missing_candles, read_candles, read_rates
from kestrel.market.files.names import FileKind, kind_of

commands = typer.Typer()

_TIMEFRAMES = ("1m", "5m", "15m", "30m", "1h", "4h", "1d")


@commands.command()
def fetch(
    symbols: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SYMBOL]...", help="Default: the universe of the settings."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: data/ in the home.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="DATE", help="Default: 90 days before --until.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="DATE", help="The last close. Default: now.")
    ] = None,
    timeframe: Annotated[
        str | None, typer.Option(metavar="SPAN", help="Default: exchange.timeframe.")
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Download candles and funding for a backtest. Run it again to resume or update."""
    own = Home.find(home)
    settings, folder = load_settings(own), out or own.root / "data"
    span = parse_span(timeframe or settings.exchange.timeframe)
    if span not in map(parse_span, _TIMEFRAMES):
        raise InputError(f"--timeframe: a backtest reads {', '.join(_TIMEFRAMES)} candles")
    first, last = (parse_time(date) if date else None for date in (since, until))
    names = [read_symbol(name) for given in symbols or [] for name in given.split(",") if name]
    wanted, results = FetchRequest(names, span, first, last), []

    async def run(bar: Progress) -> None:
        task = bar.add_task("", total=1)

        def progress(symbol: str, share: float) -> None:
            bar.update(task, description=symbol, completed=share)

        async for result in fetch_history(settings, wanted, folder, progress):
            results.append(result)
            if not as_json:
                print(_line(result), flush=True)

    quiet = as_json or not sys.stdout.isatty()
    try:
        with Progress(console=Console(), transient=True, disable=quiet) as bar:
            asyncio.run(run(bar))
    except KeyboardInterrupt:
        print("Interrupted. What was fetched is kept: the same command resumes.", file=sys.stderr)
        raise typer.Exit(INTERRUPTED) from None
    if as_json:
        print_json({"folder": folder, "symbols": [_facts(result) for result in results]})
    if failed := [result.symbol for result in results if result.error]:
        raise KestrelError(f"Not finished: {', '.join(failed)}. The same command resumes.")
    if not as_json:
        print(f"The files are in {folder}.")


@commands.command()
def inspect(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A candle or funding file.")],
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Show how a file is read: its span, timeframe, gaps and duplicates."""
    facts, remarks = _funding(file) if kind_of(file) is FileKind.FUNDING else _candles(file)
    if as_json:
        print_json(facts)
        return
    for name, value in facts.items():
        print(f"{name.replace('_', ' '):17}{'unknown' if value is None else value}")
    for remark in remarks:
        print(remark)


@commands.command()
def context(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the files go.")],
    force: Annotated[
        bool, typer.Option("--force", help="Replace files of the same names.")
    ] = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Write the news, facts, events and notes that the daemon saw, for `replay --context`."""
    rows = export_context(Home.find(home), out, force)
    if as_json:
        print_json({"folder": out, "rows": rows})
        return
    for name, count in rows.items():
        print(f"{out / name}: {counted(count, 'row')}")
    print(f"To repeat what the daemon saw: kestrel replay --context {out} --data DIR --out DIR")


def _candles(file: Path) -> tuple[dict[str, Any], list[str]]:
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
    rates = read_rates(file)
    facts = {
        "settlements": len(rates.time),
        "first_time": iso(rates.time.item(0)),
        "last_time": iso(rates.time.item(-1)),
        "first_rate": rates.value.item(0),
        "last_rate": rates.value.item(-1),
    }
    return facts, ["A rate of 0.0001 is 0.01%."]


def _facts(result: Downloaded) -> dict[str, Any]:
    facts = asdict(result)
    return {k: iso(v) if k.endswith("_time") and v is not None else v for k, v in facts.items()}


def _line(result: Downloaded) -> str:
    line = f"{result.symbol}: no candles in that period"
    if result.first_open_time is not None and result.last_open_time is not None:
        line = (
            f"{result.symbol}: {result.candles:,} candles ({result.added:,} new), "
            f"{iso(result.first_open_time)} to {iso(result.last_open_time)}, "
            f"{result.missing_candles:,} missing; {result.funding_rates:,} funding rates"
        )
    return f"{line}. Stopped: {result.error}" if result.error else line

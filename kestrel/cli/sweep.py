"""Backtest a grid of rule settings with no model: rank on one period, report on a later one."""

import json
import os
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from kestrel.backtest.replay import period_of, read_recording
from kestrel.backtest.sweep.grid import read_grid
from kestrel.backtest.sweep.run import sweep
from kestrel.backtest.sweep.trial import NOISE_VETOES, SweepInputs, in_processes, on_dask
from kestrel.cli.common import (
    INTERRUPTED,
    ContextOption,
    DataOption,
    HomeOption,
    JsonOption,
    SinceOption,
    TimeframeOption,
    UntilOption,
    print_json,
    progress_bar,
    say,
)
from kestrel.cli.scorecard import plain_console, plain_table, print_whose_rules
from kestrel.config.home import Home
from kestrel.config.settings import load_settings
from kestrel.domain.errors import InputError
from kestrel.domain.text import one_line
from kestrel.domain.times import parse_span, parse_time

_FIGURES_WIDTH = 53
"""What the table's other columns take."""


def command(
    data: DataOption,
    grid: Annotated[
        Path, typer.Option(metavar="FILE", help="YAML: each rule setting with the values to try.")
    ],
    split: Annotated[
        str | None,
        typer.Option(
            metavar="DATE", help="Rank before this, report after. Default: two thirds in."
        ),
    ] = None,
    since: SinceOption = None,
    until: UntilOption = None,
    timeframe: TimeframeOption = None,
    context: ContextOption = None,
    workers: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Processes. Default: one a core.")
    ] = None,
    dask: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    if dask is not None and workers is not None:
        raise InputError("--workers is for processes here, and --dask for a cluster: give one")
    place, period = Home.find(home), period_of(since, until)
    cut = None if split is None else parse_time(split)
    settings, points = load_settings(place), read_grid(grid, place.rules)
    span = None if timeframe is None else parse_span(timeframe)
    recording, flaws = read_recording(data, span, context, settings.context.names)
    for flaw in flaws:
        say(flaw)
    inputs = SweepInputs(recording, settings.paper, settings.advisor.language)
    here = partial(in_processes, workers or os.cpu_count() or 1)
    try:
        with progress_bar(f"Backtesting {len(points)} rule books") as progress:
            runner = here if dask is None else partial(on_dask, dask)
            swept = sweep(inputs, points, period, cut, runner, progress)
    except KeyboardInterrupt:
        say("Interrupted.")
        sys.exit(INTERRUPTED)
    if as_json:
        print_json(swept | {"data_flaws": flaws})
    else:
        _print(swept)
        print_whose_rules(place)


def _print(swept: dict[str, Any]) -> None:
    table, console = plain_table(), plain_console()
    room = console.width - _FIGURES_WIDTH
    table.add_column("Rank", justify="right")
    table.add_column("Settings", overflow="fold")
    for heading in (
        "Return",
        "Later\nreturn",
        "Later\nrank",
        "Later\ntrades",
        "Later mean R,\n95% interval",
    ):
        table.add_column(heading, justify="right", no_wrap=True)
    for row in swept["rows"]:
        settings = [_setting(name, value, room) for name, value in row["settings"].items()]
        later = row["later"]
        table.add_row(
            str(row["rank"]),
            "\n".join(settings) or "the rules as they are",
            f"{row['ranking']['return_pct']:+.1f}%",
            f"{later['return_pct']:+.1f}%",
            str(row["later_rank"]),
            f"{later['trades']:,}",
            _mean_r(later["mean_r"]),
        )
    earlier, after = (
        f"{swept[key]['since'][:10]} to {swept[key]['until'][:10]}"
        for key in ("ranked_on", "reported_on")
    )
    best = swept["rows"][0]
    print(f"Ranked on {earlier}. Later is {after}. The advisor is the rubric.\n")
    console.print(table)
    print(
        f"\nThe first in rank went on to return {best['later']['return_pct']:+.1f}%, and came "
        f"number {best['later_rank']} of {len(swept['rows'])}.\n"
        "Choose by rank: choosing by the later figures would leave them testing nothing."
    )
    if swept["noise"]:
        print(_noise(swept["noise"]))


def _noise(noise: dict[str, Any]) -> str:
    low, *_, high = noise["winner_returns"]
    verdict = "stands out from" if noise["stands_out"] else "does not stand out from"
    doubt = f"where luck could give the best of this grid {noise['needed']:.1f}"
    if noise["too_few"]:
        doubt = "on too few trades to tell that from luck"
    elif not noise["stands_out"] and noise["lead"] > noise["needed"]:
        doubt = "but no longer does with those vetoes"
    return (
        f"\nThe first in rank {verdict} the noise. Vetoing {NOISE_VETOES:.0%} of its approvals at "
        f"random moves its return between {low:+z.1f}% and {high:+z.1f}%. It leads number "
        f"{noise['rival_rank']} by {noise['lead']:.1f} points, {doubt}."
    )


def _setting(name: str, value: Any, room: int) -> str:
    """A setting's name for the table, broken at its last dot if it is too long."""
    shown = one_line(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
    if len(name) > room:
        name = ".\n  ".join(name.rsplit(".", 1))
    return f"{name} {shown}"


def _mean_r(estimate: dict[str, Any]) -> str:
    if estimate["low"] is None:
        return "too few to tell"
    return "{value:+.2f}\n{low:+.2f} to {high:+.2f}".format(**estimate)

"""Backtest a grid of rule settings with no model: rank on one period, report on a later one."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from kestrel.backtest.replay import Options, period_of, read_inputs
from kestrel.backtest.sweep.grid import read_grid
from kestrel.backtest.sweep.run import folds_of, sweep
from kestrel.backtest.sweep.trial import NOISE_VETOES, Figure, SweepInputs, in_processes, on_dask
from kestrel.cli.common import (
    INTERRUPTED,
    ContextOption,
    DataOption,
    HomeOption,
    JsonOption,
    ResumeOption,
    SignalsOption,
    SinceOption,
    TimeframeOption,
    UntilOption,
    WithPlaybooksOption,
    print_json,
    progress_bar,
    say,
)
from kestrel.cli.scorecard import plain_console, plain_table, print_whose_rules
from kestrel.config.home import Home
from kestrel.config.settings import load_settings
from kestrel.domain.errors import InputError
from kestrel.domain.text import counted, one_line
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
    folds: Annotated[
        int,
        typer.Option(min=1, max=50, metavar="N", help="Walk forward: choose again so many times."),
    ] = 1,
    rank_by: Annotated[Figure, typer.Option(help="The figure to rank by.")] = "return_pct",
    signals: SignalsOption = None,
    with_playbooks: WithPlaybooksOption = False,
    resume_after: ResumeOption = None,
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
    if resume_after and "limits.resume_after_hours" in points[-1].settings:
        raise InputError("the grid sets limits.resume_after_hours: leave out --resume-after")
    options = Options(period, span, context=context, signals=signals, resume_after=resume_after)
    options = replace(options, with_playbooks=with_playbooks)
    recording, flaws = read_inputs(data, options, settings)
    for flaw in flaws:
        say(flaw)
    inputs = SweepInputs(recording, settings.paper, settings.advisor.language, options)
    parts = folds_of(inputs, points, cut, folds)
    here = partial(in_processes, workers or os.cpu_count() or 1)
    try:
        with progress_bar(f"Backtesting {len(points)} rule books") as progress:
            runner = here if dask is None else partial(on_dask, dask)
            swept = sweep(inputs, points, parts, rank_by, runner, progress)
    except KeyboardInterrupt:
        say("Interrupted.")
        sys.exit(INTERRUPTED)
    if as_json:
        print_json(swept | {"data_flaws": flaws})
    else:
        _print(swept)
        print_whose_rules(place)


def _print(swept: dict[str, Any]) -> None:
    by = swept["rank_by"]
    ranked_on, later_on = _dates(swept["ranked_on"]), _dates(swept["reported_on"])
    print(f"Ranked on {ranked_on}. Later is {later_on}. The advisor is the rubric.\n")
    figure = "Return" if by == "return_pct" else by.replace("_", "\n")
    later = "Later\nreturn", "Later\nrank", "Later\ntrades", "Later mean R,\n95% interval"
    _print_table(("Rank", "Settings", figure, *later), (_rank(row, by) for row in swept["rows"]))
    if swept["folds"][1:]:
        print("\nIn each fold, the first in rank on all that came before:\n")
        headings = "Traded", "Chosen", "Trades", "Return", "The rules\nas they are"
        _print_table(headings, map(_fold, swept["folds"]))
    chosen, current = swept["out_of_sample"].values()
    runs = chosen, current, *(row[part] for row in swept["rows"] for part in ("ranking", "later"))
    if any(run["halts"] for run in runs):
        print("\n* The drawdown limit halted entries.")
    mean = _mean_r(chosen["mean_r"]).replace("\n", ", 95% interval ")
    print(
        f"\nOut of sample, the chosen rules returned {_return(chosen)} over "
        f"{counted(chosen['trades'], 'trade')} (mean R {mean}), and the rules as they are "
        f"{_return(current)}.\n"
        "Choose by rank: choosing by the later figures would leave them testing nothing."
    )
    if swept["noise"]:
        print(noise_sentence(swept["noise"]))


def _print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Only the second column, of settings, may be wrapped."""
    table = plain_table()
    for n, heading in enumerate(headings):
        table.add_column(heading, justify="right" if n > 1 else "left", overflow="fold")
        table.columns[n].no_wrap = n != 1
    for row in rows:
        table.add_row(*row)
    plain_console().print(table)


def _rank(row: dict[str, Any], by: str) -> Sequence[str]:
    figure, later = row["ranking"][by], row["later"]
    ratio = "none" if figure is None else f"{figure:z.2f}"
    ranked = _return(row["ranking"]) if by == "return_pct" else ratio
    after = _return(later), str(row["later_rank"]), f"{later['trades']:,}", _mean_r(later["mean_r"])
    return str(row["rank"]), _settings(row), ranked, *after


def _fold(fold: dict[str, Any]) -> Sequence[str]:
    dates, later = _dates(fold["reported_on"]).replace(" to ", " to\n"), fold["later"]
    return dates, _settings(fold), f"{later['trades']:,}", _return(later), _return(fold["current"])


def _dates(period: dict[str, str]) -> str:
    return f"{period['since'][:10]} to {period['until'][:10]}"


def _return(figures: dict[str, Any]) -> str:
    return f"{figures['return_pct']:+z.1f}%" + "*" * bool(figures["halts"])


def _settings(row: dict[str, Any]) -> str:
    """A name that is too long for the table is broken at its last dot."""
    lines, room = [], plain_console().width - _FIGURES_WIDTH
    for name, value in row["settings"].items():
        shown = one_line(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        lines.append(".\n  ".join(name.rsplit(".", int(len(name) > room))) + f" {shown}")
    return "\n".join(lines) or "the rules as they are"


def noise_sentence(noise: dict[str, Any]) -> str:
    low, *_, high = noise["winner_returns"]
    verdict = "stands out from" if noise["stands_out"] else "does not stand out from"
    against = "trails" if noise["lead"] < 0 else "leads"
    doubt = f"where luck could give the best of this grid {noise['needed']:.1f}"
    if noise["too_few"]:
        doubt = "on too few trades to tell that from luck"
    elif not noise["stands_out"] and noise["lead"] > noise["needed"]:
        doubt = "but no longer does with those vetoes"
    return (
        f"\nThe first in rank {verdict} the noise. Vetoing {NOISE_VETOES:.0%} of its approvals at "
        f"random moves its return between {low:+z.1f}% and {high:+z.1f}%. Its return {against} "
        f"number {noise['rival_rank']}'s by {abs(noise['lead']):.1f} points, {doubt}."
    )


def _mean_r(estimate: dict[str, Any]) -> str:
    if estimate["low"] is None:
        return "too few to tell"
    return "{value:+.2f}\n{low:+.2f} to {high:+.2f}".format(**estimate)

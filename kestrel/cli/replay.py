"""Backtest: run the engine over candle files, and score it."""

import asyncio
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from kestrel.backtest.replay import Options, period_of, run_replay
from kestrel.cli.common import (
    CHECK_FAILED,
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
from kestrel.cli.scorecard import print_section, print_summary, print_whose_rules
from kestrel.config.home import Home
from kestrel.domain.text import one_line
from kestrel.domain.times import parse_span

_MISSING_SHOWN = 10


def _needs_no_out(context: typer.Context, estimate: bool) -> bool:
    if estimate:
        context.default_map = {"out": Path()}
    return estimate


def command(
    data: DataOption,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the result files go.")],
    since: SinceOption = None,
    until: UntilOption = None,
    timeframe: TimeframeOption = None,
    context: ContextOption = None,
    signals: SignalsOption = None,
    with_playbooks: WithPlaybooksOption = False,
    playbook: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Run only this playbook, or strategy of the signals."),
    ] = None,
    alone: Annotated[
        bool,
        typer.Option("--alone", help="With no advisor, threshold, flinch or account limit."),
    ] = False,
    resume_after: ResumeOption = None,
    max_calls: Annotated[
        int, typer.Option(min=0, metavar="N", help="The most model calls that this run may make.")
    ] = 5000,
    stable: Annotated[
        bool,
        typer.Option("--stable", help="One sample a ruling, at temperature 0: no quorum."),
    ] = False,
    frozen_only: Annotated[
        bool,
        typer.Option("--frozen-only", help="Make no call, and list the missing answers."),
    ] = False,
    no_lessons: Annotated[
        bool,
        typer.Option("--no-lessons", help="Study no result, and put no lesson in a brief."),
    ] = False,
    estimate: Annotated[
        bool,
        typer.Option(
            "--estimate",
            is_eager=True,
            callback=_needs_no_out,
            help="Only say the likely calls and money. It makes no call, and needs no --out.",
        ),
    ] = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:

    span = None if timeframe is None else parse_span(timeframe)
    calls = max_calls, stable, frozen_only, not no_lessons
    options = Options(period_of(since, until), span, *calls, context, signals, with_playbooks)
    options = replace(options, alone=alone, playbook=playbook, resume_after=resume_after)
    place = Home.find(home)
    if estimate:
        _estimate(place, data, options, as_json)
        return
    try:
        with progress_bar("Backtesting") as progress:
            done = asyncio.run(run_replay(place, data, out, options, say, progress))
    except KeyboardInterrupt:
        say("Interrupted. Earlier outputs are kept, and a model's answers are not paid for again.")
        sys.exit(INTERRUPTED)
    missing = done.summary["missing_artefacts"]
    if as_json:
        print_json(done.summary)
    else:
        print_summary(done.scorecard, done.summary["caveats"], done.strategies)
        print_section(done.scorecard, "shadows")
        for setup in missing[:_MISSING_SHOWN]:
            print(one_line("Missing: the {missing} of {time} {symbol} {side}".format(**setup)))
        if missing[_MISSING_SHOWN:]:
            print(f"Missing: {len(missing) - _MISSING_SHOWN:,} more, listed in summary.json")
        print_whose_rules(place)
        files = "report.html, summary.json, trades.csv, setups.csv, decisions.jsonl"
        files += ", signal_outcomes.csv" if "signals" in done.summary else ""
        print(f"In {done.folder}: {files}")
        print(f"To see each trade on its chart: kestrel console --replay {done.folder}")
    if missing:
        sys.exit(CHECK_FAILED)


def _estimate(home: Home, data: Path, options: Options, as_json: bool) -> None:
    from kestrel.backtest.estimate import estimate_lines, estimate_replay

    with progress_bar("Estimating") as progress:
        estimate = asyncio.run(estimate_replay(home, data, options, progress))
    if as_json:
        print_json(estimate)
    else:
        print(*estimate_lines(estimate), sep="\n")

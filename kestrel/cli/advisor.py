"""Measure the advisor."""

import asyncio
import sys
from dataclasses import asdict
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kestrel.advisor.audit.record import FULL_SAMPLES, Audit
from kestrel.advisor.audit.run import most_it_costs
from kestrel.checks.audit import run_audit
from kestrel.cli.common import CHECK_FAILED, HomeOption, JsonOption, home_or_defaults, print_json
from kestrel.config.rule_files import load_rule_book
from kestrel.config.settings import load_settings
from kestrel.domain.ruling import Usage
from kestrel.domain.text import one_line

commands = typer.Typer()

_COLOURS = {"pass": "green", "warn": "yellow", "fail": "bold red", "n/a": "dim"}


@commands.command()
def audit(
    samples: Annotated[
        int | None,
        typer.Option(
            min=2,
            max=500,
            metavar="N",
            help="Samples a brief for stability. Default: 50; with fewer it is only a trial.",
        ),
    ] = None,
    estimate: Annotated[bool, typer.Option("--estimate", help="Only say what it costs.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before spending.")] = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Run the gates that a model, prompt and rubric must pass before live trading."""
    where = home_or_defaults(home)
    settings, book = load_settings(where), load_rule_book(where.rules)
    free = settings.news_reader is None
    samples = samples if samples and settings.advisor.provider != "rubric" else FULL_SAMPLES
    most = most_it_costs(settings.advisor, settings.news_reader, book, samples)
    if estimate and as_json:
        return print_json(asdict(most))
    cost = "nothing" if free else f"up to {_amount(most)}, and more only for retries"
    print(f"The audit costs {cost}.", file=sys.stderr if as_json else sys.stdout, flush=True)
    if estimate:
        return None
    if not (free or yes or as_json) and sys.stdin.isatty() and sys.stdout.isatty():
        typer.confirm("Go on?", default=True, abort=True)
    result = asyncio.run(run_audit(settings, where, book, samples, _tell_progress))
    if as_json:
        print_json({"passed": not result.failed, "trial": result.trial, **asdict(result)})
    else:
        _print_table(result)
    raise typer.Exit(CHECK_FAILED if result.failed else 0)


def _tell_progress(gate: str) -> None:
    if sys.stderr.isatty():
        print(f"  {gate} ...", file=sys.stderr)


def _amount(usage: Usage) -> str:
    money = f" ({usage.cost:.2f} in money)" if usage.cost else ""
    return f"{usage.calls:,} calls and {usage.tokens:,} tokens{money}"


def _print_table(result: Audit) -> None:
    table = Table("Gate", "Result", "What was seen", box=box.SIMPLE_HEAD, pad_edge=False)
    for gate in result.gates:
        seen = "\n".join((gate.summary, *(f"- {one_line(fault)}" for fault in gate.faults)))
        table.add_row(gate.name, Text(gate.grade, _COLOURS[gate.grade]), Text(seen))
    Console(width=None if sys.stdout.isatty() else 100).print(table)
    if result.usage.calls:
        print(f"It took {_amount(result.usage)}.")
    if result.failed:
        print(f"{one_line(result.model)} failed: {', '.join(result.failed)}.")
    elif result.trial:
        print(f"{one_line(result.model)} passed a trial. Live mode needs the full 50 samples.")
    else:
        print(f"{one_line(result.model)} passed, and may trade live with this prompt and rubric.")

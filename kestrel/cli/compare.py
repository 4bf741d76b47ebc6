"""Compare two backtests or two homes, on the setups that they share."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from kestrel.cli.common import FromOption, JsonOption, print_json
from kestrel.cli.scorecard import comparison_table, plain_console, plain_table
from kestrel.domain.text import one_line
from kestrel.domain.times import parse_time
from kestrel.reports.scorecard import compare


def advisor_of(side: dict[str, Any]) -> str:
    """A model is known by name once it has a result."""
    return ", ".join(side["models"]) or ("a model" if side["model_calls"] else "no model")


_ROWS: dict[str, Callable[[dict[str, Any]], str]] = {
    "Folder": lambda side: side["folder"],
    "Period": lambda side: "{since:.10} to {until:.10}".format(**side) if side["since"] else "none",
    "Advisor": advisor_of,
    "Put to it": lambda side: "{decisions:,} of {setups:,} setups".format(**side),
    "Trades won": lambda side: "{wins:,} of {trades:,}".format(**side),
    "Net result": lambda side: "{net_profit:+,.2f} USDT ({return_pct:+z.1f}%)".format(**side),
    "Worst drawdown": lambda side: "{max_drawdown_pct:.1f}%".format(**side),
    "Model's cost": lambda side: "{model_cost:,.2f} for {model_calls:,} calls".format(**side),
}


def command(
    a: Annotated[Path, typer.Argument(metavar="A", help="A replay's --out folder, or a home.")],
    b: Annotated[Path, typer.Argument(metavar="B", help="Another.")],
    since: FromOption = None,
    as_json: JsonOption = False,
) -> None:

    compared = compare(a.expanduser(), b.expanduser(), 0 if since is None else parse_time(since))
    if as_json:
        print_json(compared.as_json())
        return
    console, table = plain_console(), plain_table()
    console.print(*compared.pairing.headline, sep="\n", end="\n\n", soft_wrap=True)
    for heading in ("", "A", "B"):
        table.add_column(heading, overflow="fold")
    for label, cell in _ROWS.items():
        table.add_row(label, *(one_line(cell(side)) for side in compared.sides.values()))
    console.print(table, "")
    for comparison in compared.pairing.comparisons.values():
        if comparison.lines:
            console.print(comparison.title, style="bold")
            console.print(comparison.about, style="dim")
            console.print(comparison_table(comparison), "")

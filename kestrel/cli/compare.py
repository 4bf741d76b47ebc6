"""Compare two backtests or two homes, on the setups that they share."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from kestrel.cli.common import FromOption, JsonOption, print_json
from kestrel.cli.scorecard import print_comparison, print_paragraph, print_tables
from kestrel.domain.times import parse_time
from kestrel.reports.scorecard import journal_in, scorecard_in
from kestrel.scorecard.comparisons import comparisons_json
from kestrel.scorecard.pairing import pair
from kestrel.scorecard.tables import Table

_SHOWN = (
    *("since", "until", "models", "setups", "decisions", "trades", "wins", "net_profit"),
    *("return_pct", "max_drawdown_pct", "model_calls", "model_cost"),
)


def advisor_of(side: dict[str, Any]) -> str:
    """The advisor's name. A model's is known only once it has a result."""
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
    start = 0 if since is None else parse_time(since)
    folders = {"a": a.expanduser(), "b": b.expanduser()}
    cards = {name: scorecard_in(journal_in(folder), start) for name, folder in folders.items()}
    sides = {name: _figures(folders[name], card.as_json()) for name, card in cards.items()}
    pairing = pair(*cards.values())
    if as_json:
        print_json(sides | vars(pairing) | {"comparisons": comparisons_json(pairing.comparisons)})
        return
    print_paragraph(pairing.headline)
    rows = [(label, *map(cell, sides.values())) for label, cell in _ROWS.items()]
    print_tables([Table(("", "A", "B"), rows)])
    for comparison in pairing.comparisons.values():
        print_comparison(comparison)


def _figures(folder: Path, scorecard: dict[str, Any]) -> dict[str, Any]:
    return {"folder": str(folder)} | {key: scorecard[key] for key in _SHOWN}

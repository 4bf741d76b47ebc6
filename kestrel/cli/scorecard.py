"""The scorecard on a terminal."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from kestrel.config.home import Home
from kestrel.domain.text import one_line
from kestrel.scorecard.comparisons import Comparison
from kestrel.scorecard.figures import figure, interval
from kestrel.scorecard.report import words
from kestrel.scorecard.scorecard import Scorecard
from kestrel.scorecard.strategies import HEADINGS, Strategies


def print_summary(card: Scorecard, caveats: Sequence[str] = ()) -> None:
    console = plain_console()
    for paragraph in (card.headline, [words.scope(card)], caveats):
        if paragraph:
            console.print(*map(one_line, paragraph), sep="\n", end="\n\n", soft_wrap=True)


def print_strategies(strategies: Strategies) -> None:
    for name, rows in strategies.items():
        table = plain_table()
        table.add_column(one_line(name), overflow="fold")
        for heading in HEADINGS:
            table.add_column(heading, justify="right", no_wrap=True)
        for row, figures in rows.items():
            table.add_row(row.label, *figures.cells())
        plain_console().print(table, "")


def print_section(card: Scorecard, name: str) -> None:
    console, comparison = plain_console(), card.sections[name]
    if not comparison.lines:
        return
    console.print(comparison.title, style="bold")
    console.print(comparison.about, style="dim")
    if name == "shadows":
        console.print(_ranking(card), "")
    console.print(comparison_table(comparison), "")
    for note in words.shadow_notes(card.shadows) if name == "shadows" else ():
        console.print(note, end="\n\n", soft_wrap=True)


def print_comparisons(card: Scorecard) -> None:
    console = plain_console()
    for name in card.sections:
        print_section(card, name)
    console.print("Lessons", style="bold")
    console.print(words.library(card.lessons))
    for heading, texts in (
        ("Driver", card.lessons.drivers),
        ("Missed input", card.lessons.missing_inputs),
        ("On your data", card.lessons.data_lessons),
    ):
        for text, count in texts.items():
            console.print(f"{heading}, in the model's words ({count:,}): {one_line(text)}")


def print_whose_rules(home: Home) -> None:
    """Say when the shipped rules are in use, which a mistyped --home would otherwise hide."""
    if home.rules.parent != home.root:
        print(f"{home.root.absolute()} has no rules folder, so the shipped rules were used.")


def plain_console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)


def plain_table() -> Table:
    return Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


def _ranking(card: Scorecard) -> Table:
    table = plain_table()
    table.add_column(overflow="fold")
    for heading in words.SHADOW_HEADINGS:
        table.add_column(heading, justify="right", no_wrap=True)
    for row in words.shadow_rows(card.shadows):
        table.add_row(*map(one_line, row))
    return table


def comparison_table(comparison: Comparison) -> Table:
    table = plain_table()
    table.add_column()
    for heading in ("Count", comparison.unit, "95% interval"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column(no_wrap=True)
    for line in comparison.lines.values():
        estimate = line.estimate
        cells = f"{estimate.count:,}", figure(estimate), interval(estimate), words.verdict(line)
        table.add_row(one_line(line.label), *cells, style="bold" if line.difference else None)
    return table

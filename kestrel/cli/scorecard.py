"""The scorecard on a terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from kestrel.config.home import Home
from kestrel.domain.text import one_line
from kestrel.scorecard import words
from kestrel.scorecard.comparisons import Comparison
from kestrel.scorecard.scorecard import Scorecard
from kestrel.scorecard.shadows import Shadow
from kestrel.scorecard.strategies import HEADINGS, Strategies


def print_summary(card: Scorecard, caveats: Sequence[str] = ()) -> None:
    console = plain_console()
    for paragraph in (card.headline, [card.scope], caveats):
        if paragraph:
            console.print(*map(one_line, paragraph), sep="\n", end="\n\n", soft_wrap=True)


def print_strategies(strategies: Strategies) -> None:
    for name, rows in strategies.items():
        cells = ((row.label, *figures.cells()) for row, figures in rows.items())
        plain_console().print(_figures_table(name, HEADINGS, cells), "")


def print_section(card: Scorecard, name: str) -> None:
    print_comparison(card.sections[name], card.shadows if name == "shadows" else ())


def print_comparison(comparison: Comparison, shadows: Sequence[Shadow] = ()) -> None:
    if not comparison.lines:
        return
    console = plain_console()
    console.print(comparison.title, style="bold")
    console.print(comparison.about, style="dim")
    if shadows:
        console.print(_figures_table("", words.SHADOW_HEADINGS, words.shadow_rows(shadows)), "")
    console.print(_comparison_table(comparison), "")
    for note in words.shadow_notes(shadows):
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


def _figures_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = plain_table()
    table.add_column(one_line(title), overflow="fold")
    for heading in headings:
        table.add_column(heading, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*map(one_line, row))
    return table


def _comparison_table(comparison: Comparison) -> Table:
    table = plain_table()
    table.add_column()
    for heading in ("Count", comparison.unit, "95% interval"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column(no_wrap=True)
    for line in comparison.lines.values():
        estimate = line.estimate
        cells = f"{estimate.count:,}", words.figure(estimate), words.interval(estimate)
        style = "bold" if line.difference else None
        table.add_row(one_line(line.label), *cells, words.verdict(line), style=style)
    return table

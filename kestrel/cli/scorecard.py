"""The scorecard on a terminal."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from rich import box
from rich.console import Console
from rich.table import Table

from kestrel.config.home import Home
from kestrel.domain.text import one_line
from kestrel.scorecard import tables, words
from kestrel.scorecard.comparisons import Comparison
from kestrel.scorecard.scorecard import Scorecard

_MOST_ROWS = 12


def print_summary(
    card: Scorecard, caveats: Sequence[str] = (), more: Sequence[tables.Table] = ()
) -> None:
    print_paragraph([card.scope])
    print_tables([tables.summary(card), *tables.difference(card)])
    print_paragraph(card.headline)
    print_tables([*map(_shortened, tables.breakdowns(card)), *more])
    print_paragraph(caveats)


def print_paragraph(sentences: Sequence[str]) -> None:
    if sentences:
        plain_console().print(*map(one_line, sentences), sep="\n", end="\n\n", soft_wrap=True)


def print_tables(shown: Iterable[tables.Table]) -> None:
    console = plain_console()
    for figures in shown:
        table, (label, *headings) = plain_table(), figures.headings
        table.add_column(one_line(figures.title or label), overflow="fold")
        for heading in headings:
            table.add_column(heading, justify="right", overflow="fold")
        for row in figures.rows:
            table.add_row(*map(one_line, row))
        console.print(table)
        console.print(figures.about and f"{figures.about}\n", style="dim")


def print_section(card: Scorecard, name: str) -> None:
    ranking = [tables.shadows(card)] if name == "shadows" else []
    print_comparison(card.sections[name], ranking, short=name == "by_symbol")
    print_paragraph(card.notes(name))


def print_comparison(
    comparison: Comparison, first: Sequence[tables.Table] = (), short: bool = False
) -> None:
    if not comparison.lines:
        return
    console = plain_console()
    console.print(comparison.title, style="bold")
    console.print(comparison.about, style="dim")
    table = tables.comparison(comparison)
    if short:  # The best and the worst, of what may be hundreds.
        table = _shortened(replace(table, rows=sorted(table.rows, key=lambda row: -float(row[2]))))
    print_tables([*first, table])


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


def _shortened(table: tables.Table) -> tables.Table:
    """A long table's two ends. The page and the JSON have all of it."""
    rows, half = table.rows, _MOST_ROWS // 2
    if len(rows) <= _MOST_ROWS + 1:
        return table
    return replace(table, rows=[*rows[:half], [f"({len(rows) - _MOST_ROWS} more)"], *rows[-half:]])

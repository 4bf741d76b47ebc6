"""The library of lessons that the advisor has learned."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from kestrel.cli.common import HomeOption, JsonOption, print_json
from kestrel.config.home import Home
from kestrel.config.settings import load_settings
from kestrel.domain.errors import InputError
from kestrel.domain.lesson import Retirement
from kestrel.domain.text import one_line
from kestrel.domain.times import iso
from kestrel.engine.learning import read_library
from kestrel.journal import queries
from kestrel.journal.database import Database, read_journal
from kestrel.journal.lessons import JournalLessons
from kestrel.lessons.overview import LessonHistory
from kestrel.wiring.advisor import why_off
from kestrel.wiring.journal import write_journal

commands = typer.Typer()

IdArgument = Annotated[str, typer.Argument(metavar="ID", help="A lesson's id, or its start.")]


@commands.command("list")
def list_(
    retired: Annotated[bool, typer.Option("--all", help="Include the retired ones.")] = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """List the active lessons, oldest first."""
    with _journal(home) as database:
        shown = [entry for entry in read_library(database) if retired or not entry.retirement]
    if as_json:
        print_json([_as_json(entry) for entry in shown])
        return
    for entry in shown:
        effects = ", ".join(f"{effect} {count}" for effect, count in entry.effects.items())
        state = "  retired" if entry.retirement else ""
        print(f"{entry.lesson.id}  {entry.lesson.scope}  {effects or 'not audited yet'}{state}")
        print(f"    {one_line(entry.lesson.text.lesson)}")
    if not shown:
        print("There are no active lessons." if not retired else "There are no lessons.")
    if off := why_off(load_settings(Home.find(home))):
        print(off)


@commands.command()
def show(lesson_id: IdArgument, as_json: JsonOption = False, home: HomeOption = None) -> None:
    """Show one lesson with its evidence, its parent and child, and every audit."""
    with _journal(home) as database:
        facts = _as_json(_find(database, lesson_id))
    if as_json:
        print_json(facts)
        return
    for name, value in facts.items():
        for row, item in enumerate(value if isinstance(value, list) else [value]):
            if item is not None:
                text = _audit_line(item) if isinstance(item, dict) else item
                print(f"{'' if row else name.replace('_', ' '):14}{one_line(str(text))}")


@commands.command()
def retire(lesson_id: IdArgument, home: HomeOption = None) -> None:
    """Keep a lesson out of every later brief. A running daemon sees it at its next cycle."""
    with _journal(home, writing=True) as database:
        entry = _find(database, lesson_id)
        if entry.retirement is None:
            # The engine's clock is the exchange's, which this process does not have.
            time = max(queries.engine_state(database).last_cycle, entry.lesson.learned) + 1
            JournalLessons(database).add([Retirement(entry.lesson.id, time, "by the operator")])
            database.commit()
    print(f"Lesson {entry.lesson.id} {'was already' if entry.retirement else 'is'} retired.")


@contextmanager
def _journal(home: Path | None, writing: bool = False) -> Iterator[Database]:
    """Open the home's journal. A home that has not run yet reads as empty."""
    place = Home.find(home)
    writing &= place.journal.exists()
    with write_journal(place) if writing else read_journal(place.journal) as database:
        yield database


def _find(database: Database, start: str) -> LessonHistory:
    start = start.strip().lower()
    found = [one for one in read_library(database) if start and one.lesson.id.startswith(start)]
    if len(found) != 1:
        raise InputError(
            f"{len(found) or 'no'} lessons have an id that starts with {start!r}: "
            "give one from `kestrel lessons list --all`"
        )
    return found[0]


def _as_json(entry: LessonHistory) -> dict[str, Any]:
    lesson, retirement = entry.lesson, entry.retirement
    return asdict(lesson.text) | {
        "scope": str(lesson.scope),
        "learned": iso(lesson.learned),
        "learned_from": lesson.decision_id,
        "evidence": list(lesson.evidence),
        "parent": lesson.parent,
        "retired": retirement and iso(retirement.time),
        "retired_why": retirement and retirement.why,
        "child": retirement and retirement.child,
        "balance_r": entry.balance,
        "audits": [
            {"time": iso(audit.time), "decision": audit.decision_id, "label": audit.use.label}
            | {"relied_on": audit.use.relied_on, "effect": audit.effect, "fate": audit.fate}
            | {"r": audit.r, "evidence": list(audit.evidence)}
            for audit in entry.audits
        ],
    }


def _audit_line(audit: dict[str, Any]) -> str:
    relied = "relied on" if audit["relied_on"] else "not relied on"
    cited = f" ({'; '.join(audit['evidence'])})" if audit["evidence"] else ""
    return f"{audit['time']} {audit['label']}, {relied}: {audit['effect']}, {audit['fate']}{cited}"

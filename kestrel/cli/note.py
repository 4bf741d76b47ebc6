"""kestrel note add, list and drop"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kestrel.cli.common import HomeOption, JsonOption, print_json, say
from kestrel.domain.errors import InputError
from kestrel.domain.text import one_line
from kestrel.domain.times import iso

if TYPE_CHECKING:
    from kestrel.domain.context import Note
    from kestrel.journal.notes import JournalNotes

commands = typer.Typer(help="Give the advisor context that no candle holds.")


@commands.command()
def add(
    text: Annotated[str, typer.Argument(help="What happened, in a sentence or two.")],
    symbol: Annotated[
        str | None, typer.Option(help="The coin that it concerns. Default: the whole market.")
    ] = None,
    source: Annotated[str, typer.Option(help="Who says so.")] = "operator",
    expires: Annotated[
        str, typer.Option(metavar="WHEN", help="A length of time, such as 6h, or a UTC date.")
    ] = "24h",
    kind: Annotated[
        str | None,
        typer.Option(help="news, hack, depeg or delisting. Default: read from the text."),
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Add a note. A running daemon puts it in its briefs from the next candle on."""
    from kestrel.advisor.masking import ticker_meant
    from kestrel.config.home import Home
    from kestrel.domain.context import make_note, parse_expiry
    from kestrel.ops.own_context import preview_note

    if symbol and (ticker := ticker_meant(symbol)):
        # A warning filed under a name that no setup has would stop nothing.
        raise InputError(f"--symbol takes the ticker: write {ticker} for {one_line(symbol)}.")
    now = _now(home)
    note = make_note(now, parse_expiry(expires, now), symbol, source, text, kind)
    with _notes(home) as notes:
        added = notes.add(note)
    shown, warnings = preview_note(Home.find(home), note)
    if as_json:
        print_json({"added": added, **_fields(note), "shown": shown, "warnings": warnings})
        return
    if not added:
        print("The same note is in force already. To change its expiry, drop it first.")
        return
    print(f"Added: {_line(note)}")
    if shown:
        print(f"The model will see: {shown}")
    if note.alarming:
        print(f"Until then a PROCEED on {note.symbol or 'any coin'} is escalated, not traded.")
        held = f"a position in {note.symbol}" if note.symbol else "every open position"
        print(f"It is an alarm on {held}: `on_alarm` in rules/exits.yaml says what is done.")
    elif note.kind != "news":
        print(
            f"It escalates nothing: for that, name the coin of the {note.kind} in --symbol, "
            f"or give --kind {note.kind} to escalate every entry."
        )
    for warning in warnings:
        say(f"Warning: {warning}")


@commands.command("list")
def list_notes(as_json: JsonOption = False, home: HomeOption = None) -> None:
    """Show the notes that have not expired."""

    with _notes(home, writing=False) as notes:
        held = notes.unexpired(_now(home))
    if as_json:
        print_json([{"id": number, **_fields(note)} for number, note in held.items()])
    else:
        print("\n".join(f"{n:>3}  {_line(note)}" for n, note in held.items()) or "No notes.")


@commands.command()
def drop(
    number: Annotated[int, typer.Argument(min=1, max=2**62, help="As `note list` shows it.")],
    home: HomeOption = None,
) -> None:
    """Remove a note. Decisions that saw it keep their copy."""
    with _notes(home) as notes:
        if not notes.drop(number):
            raise InputError(f"There is no note {number}: see `kestrel note list`.")
    print(f"Dropped note {number}.")


def _now(given: Path | None) -> int:
    from kestrel.config.home import Home
    from kestrel.ops.own_context import exchange_time

    return exchange_time(Home.find(given))


@contextmanager
def _notes(given: Path | None, writing: bool = True) -> Iterator["JournalNotes"]:
    from kestrel.config.home import Home
    from kestrel.journal.database import read_journal
    from kestrel.journal.notes import JournalNotes
    from kestrel.wiring.journal import write_journal

    home = Home.find(given)
    # A warning of a hack that went to the wrong folder would be lost without a word.
    if not (home.journal.exists() or (home.root / "config").is_dir() or (given and given.is_dir())):
        raise InputError(
            f"{home.root.absolute()} is not a Kestrel home: name the daemon's with --home, "
            "or make one with `kestrel init`."
        )
    with write_journal(home) if writing else read_journal(home.journal) as database:
        yield JournalNotes(database)


def _fields(note: "Note") -> dict[str, Any]:
    return asdict(note) | {"received": iso(note.received), "expires": iso(note.expires)}


def _line(note: "Note") -> str:
    about = f"{note.kind} on {note.symbol or 'the market'}"
    return one_line(f"{about}, from {note.source}, until {iso(note.expires)}: {note.text}")

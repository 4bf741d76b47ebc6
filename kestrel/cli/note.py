"""Give the advisor context that no candle holds."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from kestrel.cli.common import HomeOption, JsonOption, existing_home, print_json, say
from kestrel.commands.context import operators_note, preview_note
from kestrel.commands.give import change_notes
from kestrel.domain.command import COMMAND_LINE, Command, CommandKind
from kestrel.domain.context import Note
from kestrel.domain.text import one_line
from kestrel.domain.times import iso
from kestrel.journal.database import read_journal
from kestrel.journal.notes import JournalNotes
from kestrel.reports.daemon_status import exchange_time
from kestrel.wiring.journal import write_journal

commands = typer.Typer()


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
    own = existing_home(home)
    note = operators_note(own, text, symbol, source, expires, kind)
    with write_journal(own) as database:
        added = JournalNotes(database).add(note)
    shown, warnings = preview_note(own, note)
    if as_json:
        print_json({"added": added, **_fields(note), "shown": shown, "warnings": warnings})
        return
    if not added:
        print("The same note is in force already. To change its expiry, drop it first.")
        return
    print(f"Added: {_line(note)}")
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
    with read_journal((own := existing_home(home)).journal) as database:
        held = JournalNotes(database).unexpired(exchange_time(own))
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
    with write_journal(existing_home(home)) as database:
        print(change_notes(database, Command(CommandKind.DROP_NOTE, COMMAND_LINE, seq=number)))


def _fields(note: Note) -> dict[str, Any]:
    return asdict(note) | {"received": iso(note.received), "expires": iso(note.expires)}


def _line(note: Note) -> str:
    about = f"{note.kind} on {note.symbol or 'the market'}"
    return one_line(f"{about}, from {note.source}, until {iso(note.expires)}: {note.text}")

"""Writes what a home's daemon saw as the files that a replay reads."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, astuple
from itertools import chain
from pathlib import Path

import numpy as np

from kestrel.config.home import Home
from kestrel.domain.context import Headline, Note, NoteKind, coin_of
from kestrel.domain.errors import InputError
from kestrel.domain.facts import CalendarEntry, FactValue
from kestrel.domain.ruling import OPEN_INTEREST
from kestrel.domain.text import as_text, csv_bytes
from kestrel.domain.times import SECOND, iso
from kestrel.journal import queries
from kestrel.journal.context import JournalContext
from kestrel.journal.database import Database, read_journal
from kestrel.journal.notes import JournalNotes
from kestrel.system.files import write_whole

_NEWS, _FACTS, _EVENTS, _NOTES = "news.csv", "facts.csv", "events.csv", "notes.jsonl"
_LISTING = "listing.csv"
_FOR_EVER = 2**62


def export_context(home: Home, out: Path, overwrite: bool = False) -> dict[str, int]:
    """Returns each file's number of rows. It only reads the journal."""
    if not home.journal.exists():
        raise InputError(f"{home.root.absolute()} has no journal: name the daemon's with --home")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file: --out takes a folder")
    for name in (_NEWS, _FACTS, _EVENTS, _LISTING, _NOTES):
        if (out / name).exists() and not overwrite:
            raise InputError(f"{out / name} exists: give another --out, or --force to replace it")
    out.mkdir(parents=True, exist_ok=True)
    with read_journal(home.journal) as database:
        store = JournalContext(database)
        notes, interest = _of_decisions(database)
        news = map(_news_row, store.stream_headlines(0, _FOR_EVER))
        facts = (
            (iso(f.time), f.name, repr(f.value), f.symbol, iso(f.expires), as_text(f.source))
            for f in chain(store.facts(), _not_stored(interest, store))
        )
        events = map(_event_row, store.calendar())
        counts = {
            _NEWS: _write(out / _NEWS, "published,source,title,coins,first_seen", news),
            _FACTS: _write(out / _FACTS, "time,name,value,symbol,expires,source", facts),
            _EVENTS: _write(out / _EVENTS, "time,name,first_seen,withdrawn", events),
            _LISTING: _write(out / _LISTING, "coin", ([as_text(c)] for c in store.listed_coins())),
        }
    lines = (json.dumps(_note_row(note), ensure_ascii=False) + "\n" for note in notes)
    write_whole(out / _NOTES, "".join(lines).encode())
    return counts | {_NOTES: len(notes)}


def _news_row(item: Headline) -> tuple[str, ...]:
    texts = map(as_text, (item.source, item.title, " ".join(item.coins)))
    return iso(item.published), *texts, iso(item.first_seen)


def _note_row(note: Note) -> dict[str, object]:
    """A note as a CSV row, with no alarming kind that would escalate every entry."""
    row = asdict(note)
    if not row.pop("every_coin") and note.symbol is None and note.kind is not NoteKind.NEWS:
        del row["kind"]
    return row


def _event_row(entry: CalendarEntry) -> tuple[str, ...]:
    withdrawn = "" if entry.withdrawn is None else iso(entry.withdrawn)
    return iso(entry.event.time), as_text(entry.event.name), iso(entry.first_seen), withdrawn


def _of_decisions(database: Database) -> tuple[list[Note], list[FactValue]]:
    """Expired notes, and the open interest that was asked for on the spot, are kept only there."""
    notes, interest = set(JournalNotes(database).unexpired(0).values()), []
    for _, decision in queries.decisions(database):
        notes.update(decision.notes)
        if (change := decision.facts.get(OPEN_INTEREST)) is not None:
            time, symbol = decision.setup.time, decision.setup.symbol
            interest.append(FactValue(time, time + SECOND, OPEN_INTEREST, symbol, change, "ruling"))
    return sorted(notes, key=lambda note: repr(astuple(note))), interest


def _not_stored(facts: Iterable[FactValue], store: JournalContext) -> Iterator[FactValue]:
    for fact in facts:
        stored = store.timeline(fact.name, coin_of(fact.symbol or ""), fact.time, fact.time)
        if stored is None or stored.rows(np.array([fact.time])).item() < 0:
            yield fact


def _write(path: Path, header: str, rows: Iterable[Sequence[object]]) -> int:
    write_whole(path, csv_bytes(header.split(","), rows := list(rows)))
    return len(rows)

"""A replay's news, facts, events and notes, from optional files. A bad row is an InputError.

news.csv      published, source, title; optionally coins, first_seen
facts.csv     time, name, value; optionally symbol, expires, source
events.csv    time, name; optionally first_seen, withdrawn
listing.csv   coin; optionally name
notes.csv     received, expires, source, text; optionally symbol, kind
BTCUSDT-open-interest.csv   timestamp, open_interest

What has a date and no time of day counts from the end of that day.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path

from kestrel.context.coins import CoinFinder
from kestrel.context.news import MAX_TITLE, clean, make_headline
from kestrel.context.recorded import RecordedContext, RecordedNotes
from kestrel.domain.context import Headline, Note, coin_of, make_note
from kestrel.domain.errors import InputError
from kestrel.domain.facts import CalendarEntry, Event, FactValue, make_fact
from kestrel.domain.market import Series
from kestrel.domain.symbols import in_usdt, read_pair
from kestrel.domain.times import DAY, MINUTE, parse_span
from kestrel.market.files.candles import read_series
from kestrel.market.files.columns import dates_alone, read_numbers, read_times
from kestrel.market.files.formats import read_records
from kestrel.market.files.names import pair_of
from kestrel.market.files.table import Table, column_name

POLLING_DELAY = 5 * MINUTE
"""How long after its `published` an item with no `first_seen` is taken to have been seen."""

_TIME = ("time", "timestamp", "datetime", "date")
_PUBLISHED = ("published", "publishedat", "pubdate", *_TIME)
_TITLE, _SYMBOL = ("title", "headline"), ("symbol", "coin", "ticker", "pair")
_EVENT = ("name", "event", "title")
_REMARKS = ("remark", "remarks", "comment", "comments", "note", "notes")
_NOTES = r"notes([\W_].*)?\.(csv|jsonl)(\.gz)?|notes\.(?!(md|txt)$).*"
_OPEN_INTEREST = r"\w.*[\W_]open[\W_]interest[\W_].*"
_SPAN = re.compile(r"\d+ ?[a-z]+", re.IGNORECASE)
_NOTE_KEYS = ("received", "expires", "source", "text", "symbol", "kind")
_MEANS = {key: key for key in _NOTE_KEYS} | dict.fromkeys(("timestamp", "time", "date"), "received")
_MEANS |= dict.fromkeys(("coin", "coins", "ticker", "pair", "asset", "token"), "symbol")


def read_context(folder: Path, finder: CoinFinder, required: bool = False) -> RecordedContext:
    """Each kind may be spread over several files, such as news-2024.csv.gz."""
    if required and not any(_named(folder, kind) for kind in ("news", "facts", "events", "notes")):
        raise InputError(f"{folder} holds no news.csv, facts.csv or events.csv, plain or .gz")
    return RecordedContext(
        (fact for path in _named(folder, "facts") for fact in _facts(path)),
        {item: None for path in _named(folder, "news") for item in read_news(path, finder)},
        (entry for path in _named(folder, "events") for entry in read_calendar(path)),
    )


def read_listing(
    folder: Path, own: Mapping[str, Sequence[str]] | None = None
) -> dict[str, tuple[str, ...]]:
    """The coins that the exchange listed, each with its names and the operator's `own`."""
    listed = {coin: tuple(names) for coin, names in (own or {}).items()}
    for table in filter(None, (read_records(path, "coin") for path in _named(folder, "listing"))):
        for cell, name in zip(table.require("coin", "coin"), _cells(table, "name"), strict=True):
            for coin in _coins(cell):
                listed[coin] = (*listed.get(coin, ()), *filter(None, [clean(name, MAX_TITLE)]))
    return dict(sorted(listed.items()))


def read_calendar(path: Path) -> Iterator[CalendarEntry]:
    if (table := read_records(path, *_TIME, *_EVENT)) is None:
        return
    columns = (
        read_times(table, table.require("time", *_TIME)).tolist(),
        table.require("name", *_EVENT),
        _some_times(table, "firstseen"),
        _some_times(table, "withdrawn"),
    )
    for row, (time, name, first_seen, withdrawn) in enumerate(zip(*columns, strict=True)):
        if not (name := clean(name, MAX_TITLE)):
            raise table.error(row, "the name is empty: fix or remove the row")
        yield CalendarEntry(Event(time, name), first_seen or 0, withdrawn)


def _named(folder: Path, kind: str) -> list[Path]:
    """Other formats are matched too, so that they are refused and not passed over."""
    name = rf"(\w.*[\W_])?{kind}([\W_].*)?\.(csv|jsonl?|tsv|xlsx|parquet|zip)(\.gz)?"
    return _matching(folder, name)


def _matching(folder: Path, name: str) -> list[Path]:
    return [path for path in sorted(folder.glob("*")) if re.fullmatch(name, path.name, re.I)]


def read_news(path: Path, finder: CoinFinder) -> Iterator[Headline]:
    if (table := read_records(path, *_PUBLISHED, *_TITLE, "source")) is None:
        return
    written = table.require("time", *_PUBLISHED)
    times = read_times(table, written)
    # pandas and databases write a date as its midnight.
    all_dates = len(times) > 2 and not (times % DAY).any()
    columns = (
        (times + DAY * (dates_alone(written) | all_dates)).tolist(),
        table.require("title", *_TITLE),
        _cells(table, "source"),
        _cells(table, "coins", "symbols", *_SYMBOL),
        _some_times(table, "firstseen"),
    )
    for row, (published, title, source, coins, seen) in enumerate(zip(*columns, strict=True)):
        tags = _coins(coins)
        first_seen = published + POLLING_DELAY if seen is None else seen
        item = make_headline(finder, title, source, published, first_seen, tags)
        if not item.title:
            raise table.error(row, "the title is empty: fix or remove the row")
        # The daemon gave it its coins, and knew more names than a replay does.
        yield replace(item, coins=tags) if seen is not None and tags else item


@lru_cache(maxsize=4096)
def _coins(cell: str) -> tuple[str, ...]:
    return tuple(sorted(set(map(_coin, re.findall(r"[^\W_][\w/:.-]*", cell)))))


def _coin(tag: str) -> str:
    """SUSD is a coin, and S/USD a pair."""
    pair = None if tag.isalnum() else read_pair(tag)
    return coin_of(pair.base if pair else tag.upper()) or tag.upper()


def _facts(path: Path) -> Iterator[FactValue]:
    known = (*_TIME, "name", "value", *_SYMBOL, "expires", "source")
    if (table := read_records(path, *known)) is None:
        return
    # Were a column of symbols passed over, each coin's value would be taken for the market's.
    has_symbols = not set(table.names).isdisjoint(_SYMBOL)
    for name in sorted(set(table.names) - {*known, "", "index", "unnamed0", *_REMARKS}):
        if not has_symbols or name == "ttl" or get_close_matches(name, ["expires"], 1, 0.6):
            use = "use time, name, value, symbol, expires"
            raise table.error(0, f"{name!r} is not part of a fact: {use}")
    # Facts that are percentages are held as such.
    written = [cell.replace("%", "") for cell in table.require("value", "value")]
    times = table.require("time", *_TIME)
    columns = (
        read_times(table, times).tolist(),
        dates_alone(times).tolist(),
        table.require("name", "name"),
        read_numbers(table, {"value": written})["value"].tolist(),
        _cells(table, *_SYMBOL),
        _some_times(table, "expires"),
    )
    for row, (time, dated, name, value, symbol, expires) in enumerate(zip(*columns, strict=True)):
        try:
            life = None if expires in (None, time) else expires - time
            fact = make_fact(
                time + DAY * dated, name.lower(), value, in_usdt(symbol), path.name, life
            )
        except InputError as error:
            raise table.error(row, str(error)) from None
        yield replace(fact, expires=fact.time) if expires == time else fact


def read_notes(folder: Path) -> RecordedNotes:
    """A notes.md or notes.txt is somebody's memo, and is left alone."""
    return RecordedNotes(note for path in _matching(folder, _NOTES) for note in _notes(path))


def read_open_interest(folder: Path) -> dict[str, Series]:
    found: dict[str, Series] = {}
    for path in _matching(folder, _OPEN_INTEREST):
        if (symbol := pair_of(path).symbol) in found:
            raise InputError(f"{path} is a second file of {symbol}'s open interest: join the two")
        found[symbol] = read_series(path, "openinterest", "sumopeninterest", "oi", "value")
        if (found[symbol].value < 0).any():
            raise InputError(f"{path} has a negative open interest: give levels, not changes")
    return found


def _notes(path: Path) -> Iterator[Note]:
    if (table := read_records(path, *_NOTE_KEYS)) is None:
        return
    rows = {line: _note_fields(f"{path}:{line}", row) for line, row in table.rows().items()}
    # Read together, so that one row can tell whether another puts the day or the month first.
    cells = [(line, row["received"]) for line, row in rows.items()]
    cells += [(n, row["expires"]) for n, row in rows.items() if not _SPAN.fullmatch(row["expires"])]
    lines, texts = zip(*cells, strict=True)
    read = read_times(replace(table, columns=[], lines=lines), texts)
    times = dict(zip(texts, read.tolist(), strict=True))
    # A note with only a date counts from the end of that day.
    delays = DAY * dates_alone([row["received"] for row in rows.values()])
    for (line, row), delay in zip(rows.items(), delays.tolist(), strict=True):
        try:
            received, expiry = times[row["received"]], row["expires"]
            expires = times[expiry] if expiry in times else received + parse_span(expiry)
            symbol, kind = in_usdt(row.get("symbol", "")), row.get("kind")
            yield make_note(
                received + delay, expires + delay, symbol, row["source"], row["text"], kind
            )
        except InputError as error:
            raise InputError(f"{path}:{line}: {error}") from None


def _note_fields(place: str, row: Mapping[str, str]) -> dict[str, str]:
    """An unknown column is passed over, but not a misspelt one: a hack would escalate nothing."""
    named = [(column_name(heading), cell) for heading, cell in row.items() if cell]
    known = [(_MEANS[name], cell) for name, cell in named if name in _MEANS]
    fields = dict(known)
    absent = [column for column in _NOTE_KEYS if column not in fields]
    for name, _ in named:
        if name not in _MEANS and (near := get_close_matches(name, absent, 1, 0.7)):
            raise InputError(f"{place}: {name!r} is not part of a note: did you mean {near[0]!r}?")
    if len(fields) < len(known):
        raise InputError(f"{place}: two columns mean the same: keep one, such as `received`")
    for name in _NOTE_KEYS[:4]:
        if name not in fields:
            raise InputError(f"{place}: `{name}` is missing")
    return fields


def _some_times(table: Table, name: str) -> list[int | None]:
    """Parse a column of times that may be missing, or have empty cells."""
    cells = _cells(table, name)
    times = iter(read_times(table.where(cells), list(filter(None, cells))).tolist())
    return [next(times) if cell else None for cell in cells]


def _cells(table: Table, *names: str) -> Sequence[str]:
    return table.find(*names) or [""] * len(table.lines)

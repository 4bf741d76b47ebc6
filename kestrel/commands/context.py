"""The operator's own facts and notes: stored in a journal, and shown as a model sees them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from kestrel.advisor.brief import fact_as_shown, note_as_shown
from kestrel.config.home import Home
from kestrel.config.rule_files import load_rule_book
from kestrel.config.settings import load_settings
from kestrel.context.coins import ticker_meant
from kestrel.context.facts import CHANGES
from kestrel.domain.context import Note, coin_of, make_note, parse_expiry
from kestrel.domain.errors import InputError
from kestrel.domain.facts import FactValue, kind_of, make_fact, next_second
from kestrel.domain.text import one_line, shortened
from kestrel.domain.times import parse_span
from kestrel.journal.context import JournalContext
from kestrel.journal.database import read_journal
from kestrel.reports.daemon_status import exchange_time
from kestrel.rules.rubric import Rubric
from kestrel.wiring.journal import write_journal

_SOURCE = "operator"
_REFUSED = "The rules are refused, so no brief can be shown: run `kestrel rules check`."
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?%?", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class SetFact:
    fact: FactValue
    shown: str | None
    """Its line in a brief, if it has one."""
    warnings: list[str]


def set_fact(home: Home, name: str, value: str, symbol: str | None, ttl: str | None) -> SetFact:
    if not _NUMBER.fullmatch(value := value.strip().replace("−", "-")):
        raise InputError(f"{shortened(value, 40)!r} is not a number: write it as -1.5 or 2500000")
    life = None if ttl is None else parse_span(ttl)
    time, number = next_second(exchange_time(home)), float(value.removesuffix("%"))
    fact = make_fact(time, name.lower(), number, require_ticker(symbol), _SOURCE, life)
    _store(home, fact)
    (scanned, names), rubric = _coins(home), _rubric(home)
    shown = fact_as_shown(fact, rubric, scanned, names) if rubric else None
    unshown = [] if shown else [_why_unshown(fact.name) if rubric else _REFUSED]
    return SetFact(fact, shown, unshown + _outside_universe(fact.symbol, scanned))


def preview_note(home: Home, note: Note) -> tuple[str, list[str]]:
    """The note's text as a brief has it, and warnings."""
    scanned, names = _coins(home)
    return note_as_shown(note, scanned, names), _outside_universe(note.symbol, scanned)


def drop_fact(home: Home, name: str, symbol: str | None) -> FactValue:
    """Replace a fact by one that has already expired, so that the past stays as it was seen."""
    now = next_second(exchange_time(home))
    named = make_fact(now, name.lower(), 0, require_ticker(symbol), _SOURCE)
    for fact in facts_in_force(home):
        if (fact.name, coin_of(fact.symbol or "")) == (named.name, coin_of(named.symbol or "")):
            _store(home, FactValue(now, now, fact.name, fact.symbol, fact.value, _SOURCE))
            return fact
    about = named.symbol or "the market"
    raise InputError(f"{named.name} has no value for {about}: see `kestrel fact list`.")


def facts_in_force(home: Home) -> list[FactValue]:
    """The facts in force from every source but the candles, by name and symbol."""
    home.require()
    with read_journal(home.journal) as database:
        return JournalContext(database).in_force(next_second(exchange_time(home)))


def _outside_universe(symbol: str | None, scanned: Sequence[str]) -> list[str]:
    """A warning where no scanned setup would see the symbol's note or fact."""
    if not symbol or coin_of(symbol) in map(coin_of, scanned):
        return []
    if not scanned:
        return [f"No daemon has chosen a universe here yet, so {symbol} could not be checked."]
    return [f"{symbol} is outside the universe, so no scanned setup will see this."]


def _coins(home: Home) -> tuple[Sequence[str], dict[str, Sequence[str]]]:
    """The symbols that are scanned and the names that are masked, even with broken settings."""
    with read_journal(home.journal) as database:
        store = JournalContext(database)
        scanned = store.scanned()
        names: dict[str, Sequence[str]] = dict.fromkeys(store.listed_coins(), ())
    with suppress(InputError):
        settings = load_settings(home)
        universe = settings.universe
        scanned = [each for each in universe.symbols or scanned if each not in universe.deny]
        names |= settings.context.names
    return scanned, names


def _rubric(home: Home) -> Rubric | None:
    try:
        return load_rule_book(home.rules).rubric
    except InputError:
        return None


def _why_unshown(name: str) -> str:
    if kind_of(name).level:
        change = next(change for change, (level, *_) in CHANGES.items() if level == name)
        return f"No model is shown this level, as it tells the date. Briefs have {change}."
    return (
        f"No brief shows {name}: add it to `facts` in rules/rubric.yaml, or give it a reading. "
        "Playbooks can use it as it is."
    )


def _store(home: Home, fact: FactValue) -> None:
    home.require()
    with write_journal(home) as database:
        JournalContext(database).add_facts([fact])


def require_ticker(symbol: str | None) -> str | None:
    """Refuse a coin's name, as a warning that is filed under one would stop nothing."""
    if symbol and (ticker := ticker_meant(symbol)):
        raise InputError(f"Name the coin by its ticker: write {ticker} for {one_line(symbol)}.")
    return symbol


def operators_note(
    home: Home, text: str, symbol: str | None, source: str, expires: str, kind: str | None
) -> Note:
    """A checked note that holds from now on."""
    now = exchange_time(home)
    return make_note(now, parse_expiry(expires, now), require_ticker(symbol), source, text, kind)

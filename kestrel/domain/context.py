"""What a brief may carry besides numbers: notes, headlines and lessons."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from typing import Protocol

from kestrel.domain.coins import NAMES
from kestrel.domain.errors import InputError
from kestrel.domain.fields import read_symbol
from kestrel.domain.symbols import read_pair
from kestrel.domain.times import DAY, parse_span, parse_time, span_text

MAX_NOTE_TEXT = 1000
MAX_NOTE_SOURCE = 100
MAX_NOTE_LIFE = 90 * DAY
NOTES_IN_A_BRIEF = 5
HEADLINES_IN_A_BRIEF = 5


class NoteKind(StrEnum):
    NEWS = "news"
    HACK = "hack"
    DEPEG = "depeg"
    DELISTING = "delisting"


@dataclass(frozen=True, slots=True)
class Note:
    """Outside text, true from `received` until `expires`. No symbol means the whole market."""

    received: int
    expires: int
    symbol: str | None
    source: str
    text: str
    kind: NoteKind = NoteKind.NEWS
    every_coin: bool = False
    """It is the market's, and its sender gave it an alarming kind: a word in it is not enough."""

    @property
    def concerns(self) -> tuple[str | None, bool]:
        """What the note warns of. Of two notes that share it, the longer one stands for both."""
        return self.symbol, self.every_coin

    @property
    def alarming(self) -> bool:
        """A hack, depeg or delisting for which a PROCEED is escalated."""
        return self.every_coin or (self.symbol is not None and self.kind is not NoteKind.NEWS)


_TELLTALES = {
    NoteKind.DELISTING: r"(?<![a-z])de-?list|下架|下线|下線|退市",
    NoteKind.HACK: r"(?<![a-z])(hack(s|ed|ers?|ing)?|exploit(s|ed)?)(?![a-z])|黑客|駭客|被盗|被盜",
    NoteKind.DEPEG: r"(?<![a-z])(de-?peg|los(t|es|ing) (its|the) peg)|脱锚|脫錨",
}
_DENIED = re.compile(
    r"(?:\b(?:not|never|no)|n['’]t)(?: (?:be|been|being|an?|any))?"
    r" (?:hack|exploit|de-?list|de-?peg)"
    r"|(?:没有|沒有|未|不[会會])(?:遭到?|被)?(?:黑客|駭客|[盗盜]|下架|下[线線]|退市|[脱脫][锚錨])"
)
"""Only a denial right before the word counts: "no refunds after the hack" is still an alarm."""


def make_note(
    received: int, expires: int, symbol: str | None, source: str, text: str, kind: str | None = None
) -> Note:
    """A checked note, or InputError. With no `kind`, words such as "hacked" decide it."""
    source, text = (
        _bounded("source", source, MAX_NOTE_SOURCE),
        _bounded("text", text, MAX_NOTE_TEXT),
    )
    if not 0 < expires - received <= MAX_NOTE_LIFE:
        raise InputError(
            f"a note must expire after it is received, and within {span_text(MAX_NOTE_LIFE)}"
        )
    declared = bool(kind)
    if not kind:
        claimed = _DENIED.sub(" ", text.lower())
        told = (kind for kind, words in _TELLTALES.items() if re.search(words, claimed))
        kind = next(told, NoteKind.NEWS)
    if kind.lower() not in list(NoteKind):
        raise InputError(f"{kind!r} is not a kind of note: use one of {', '.join(NoteKind)}")
    symbol = read_symbol(_bounded("symbol", symbol, 40)) if symbol else None
    known = NoteKind(kind.lower())
    every_coin = declared and symbol is None and known is not NoteKind.NEWS
    return Note(received, expires, symbol, source, text, known, every_coin)


def parse_expiry(text: str, received: int) -> int:
    """A length of time such as 6h, or a date."""
    return parse_time(text) if "-" in text.strip()[1:] else received + parse_span(text)


def _bounded(what: str, text: str, most: int) -> str:
    text = " ".join(text.encode(errors="replace").decode().split())
    if not 0 < len(text) <= most:
        raise InputError(f"a note's {what} needs 1 to {most} characters, not {len(text)}")
    return text


@lru_cache(maxsize=4096)
def coin_of(symbol: str) -> str:
    """PEPEUSDT and 1000PEPEUSDT are both PEPE, and SOLEUR is SOL."""
    pair = read_pair(symbol) if symbol.isupper() else None
    coin = pair.base if pair and pair.base in NAMES else symbol.removesuffix("USDT")
    return re.sub(r"^(?:10{3,}|1M(?=[A-Z]{4}))(?=\D)|(?<=\D)10{3,}$", "", coin)


def notes_for(notes: Iterable[Note], symbol: str, time: int) -> list[Note]:
    """The notes for a brief, alarming ones first, so that no flood of news can hide one."""
    held = [
        note
        for note in notes
        if note.received <= time < note.expires
        and (note.symbol is None or coin_of(note.symbol) == coin_of(symbol))
    ]
    held.sort(
        key=lambda n: (not n.alarming, n.symbol is None, -n.received, n.source, n.text, n.kind)
    )
    return held[:NOTES_IN_A_BRIEF]


@dataclass(frozen=True, slots=True)
class LessonText:
    """A lesson as a brief shows it."""

    id: str
    lesson: str
    mechanism: str
    applies_when: str
    invalid_if: str


class Label(StrEnum):
    CONFIRMED = "confirmed"
    CONTRADICTED = "contradicted"
    IRRELEVANT = "irrelevant"


@dataclass(frozen=True, slots=True)
class LessonLabel:
    """What the advisor made of one lesson in its brief."""

    id: str
    label: Label
    relied_on: bool


@dataclass(frozen=True, slots=True)
class Headline:
    """Outside text. It counts from `first_seen`, as `published` is only the outlet's claim."""

    title: str
    source: str
    published: int
    """Never after `first_seen`."""
    first_seen: int
    coins: tuple[str, ...] = ()
    """Those that it names, as `coin_of` spells them. With none, it is about the whole market."""
    nominates: NoteKind = NoteKind.NEWS


class NewsEvent(StrEnum):
    """What the reader can find in a headline."""

    HACK = "hack"
    DELISTING = "delisting"
    DEPEG = "depeg"
    THEFT = "theft"
    HIJACK = "hijack"
    PAIRS = "pairs"
    AFTERMATH = "aftermath"
    GOOD = "good"
    BAD = "bad"
    NONE = "none"

    @property
    def alarming(self) -> bool:
        return self in (NewsEvent.HACK, NewsEvent.DELISTING, NewsEvent.DEPEG)


@dataclass(frozen=True, slots=True)
class Report:
    """What the reader made of one headline."""

    event: NewsEvent | None = None
    """None where it gave no valid answer."""
    subject: str = ""
    """Whom it happened to, in the headline's words."""
    coins: tuple[str, ...] = ()
    """Those that the subject stands for."""

    @property
    def alarms(self) -> tuple[str, ...]:
        """The coins that were hacked, delisted or depegged."""
        return self.coins if self.event and self.event.alarming else ()

    @property
    def text(self) -> str:
        return ": ".join(filter(None, (self.event or "no valid reading", self.subject)))


class News(Protocol):
    """Asks no outside source."""

    def ranked(self, symbol: str, time: int) -> Sequence[Headline]:
        """The few headlines seen by `time` that are worth reading for a setup, best first.

        One that does not name the symbol's coin is about the whole market.
        """

    def urgent(self, symbol: str, since: int, until: int) -> Sequence[Headline]:
        """Those on the coin that could be an alarm, first seen after `since` and by `until`."""

    def between(self, symbol: str, since: int, until: int) -> Sequence[Headline]:
        """The best headlines among those first seen after `since` and by `until`."""

    def coin_names(self) -> Mapping[str, Sequence[str]]:
        """What the exchange and the operator call each coin, such as SOL: Solana, 索拉纳."""

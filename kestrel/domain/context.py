"""What a brief may carry besides the scanner's facts: context notes and lessons."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from kestrel.domain.errors import InputError
from kestrel.domain.fields import symbol_name
from kestrel.domain.times import DAY, parse_span, parse_time, span_text

MAX_NOTE_TEXT = 1000
MAX_NOTE_SOURCE = 100
MAX_NOTE_LIFE = 90 * DAY
NOTES_IN_A_BRIEF = 5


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
        """Of two warnings that agree in this, the one that lasts longer can stand for both."""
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
        told = (kind for kind, words in _TELLTALES.items() if re.search(words, text.lower()))
        kind = next(told, NoteKind.NEWS)
    if kind.lower() not in list(NoteKind):
        raise InputError(f"{kind!r} is not a kind of note: use one of {', '.join(NoteKind)}")
    try:
        symbol = symbol_name(_bounded("symbol", symbol, 40)) if symbol else None
    except ValueError as error:
        raise InputError(str(error)) from None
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


def coin_of(symbol: str) -> str:
    """PEPEUSDT and 1000PEPEUSDT are both PEPE."""
    return re.sub(
        r"^(?:10{3,}|1M(?=[A-Z]{4}))(?=\D)|(?<=\D)10{3,}$", "", symbol.removesuffix("USDT")
    )


def notes_for(notes: Iterable[Note], symbol: str, time: int) -> list[Note]:
    """Those that a brief carries: the alarming first, so that no flood of news can hide one."""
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

"""F-072, the flinch: a yes that is worded with doubt gets a closer stop and a smaller size."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import pairwise
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    Field,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from kestrel.domain.decision import Flinch
from kestrel.domain.fields import Fault, Percent, Section, Share, raise_faults
from kestrel.domain.setup import Side
from kestrel.rules.matching import Match, Matcher, fold_form

_LINE_BREAK = re.compile("[\n\r\v\f\x85\u2028\u2029]")
_COLON = re.compile("[*_]{0,2}[:：]")
_PHRASE, _HEADING = "phrase", "heading"


def _matchable(form: str) -> str:
    """A form that could never match would switch its word off in silence."""
    if not fold_form(form):
        raise ValueError("this form is blank: write a word, or remove it")
    if re.search("[,;，、；]", form):
        raise ValueError(f"{form!r} is read as one form: put a plain comma between forms, unquoted")
    if re.search("^[“”‘’「]|[“”」]$", form):
        raise ValueError(f"{form!r} would match only with its curly quotes: remove them")
    if _garbled(form):
        raise ValueError(f"{form!r} was garbled by an encoding: type it again, and save as UTF-8")
    return form


def _garbled(form: str) -> bool:
    """Whether an editor lost its characters, or took their UTF-8 bytes for a Western code page."""
    with suppress(UnicodeError):
        if form.encode("cp1252").decode() != form:
            return True
    return "\ufffd" in form or not form.strip("?")


Form = Annotated[str, Field(max_length=100), AfterValidator(_matchable)]
Forms = Annotated[tuple[Form, ...], Field(min_length=1)]


class Tightening(Section):
    stop_tighten_pct: Percent = Field(ge=0, lt=100)
    """How much of the stop's distance is taken off."""
    position_scale: Share = Field(gt=0, le=1)
    """What the quantity is multiplied by."""


class Tier(Tightening):
    words: int = Field(ge=1)
    """How many different terms it takes."""


class LosingStreak(Tightening):
    losses: int = Field(ge=1)
    """How many losing trades in a row it takes."""


def _loosenings(tiers: Sequence[Any]) -> Iterator[Fault]:
    """Each key is compared by itself, so that one bad value does not hide another mistake."""
    for (_, fewer), (at, words) in pairwise(_column(tiers, "words")):
        if words <= fewer:
            yield (at, "words"), f"{words} follows {fewer}: list the tiers by rising words"
    for key, sign, fix in (("stop_tighten_pct", 1, "least"), ("position_scale", -1, "most")):
        for (_, milder), (at, value) in pairwise(_column(tiers, key)):
            if (value - milder) * sign < 0:
                cause = f"{value} is looser than the tier before, so more doubt would add risk"
                yield (at, key), f"{cause}: make it at {fix} {milder}"


def _column(tiers: Sequence[Any], key: str) -> Iterator[tuple[int, Any]]:
    for at, tier in enumerate(tiers):
        with suppress(ValidationError, KeyError, TypeError):
            yield at, _tier_field(key).validate_python(tier[key])


@cache
def _tier_field(key: str) -> TypeAdapter[Any]:
    return TypeAdapter(Tier.model_fields[key].rebuild_annotation())


class Lexicon(Section):
    terms: dict[Form, Forms] = Field(min_length=1)
    """Each term's name, and the forms that count as it."""
    long_terms: dict[Form, Forms] = Field(default_factory=dict)
    """Terms that count on a long only."""
    short_terms: dict[Form, Forms]
    """Terms that count on a short only."""
    ignore: tuple[Form, ...]
    """Phrases within which a risk word does not count."""
    headings: tuple[Form, ...] = ("risk", "风险", "風險")
    """Words that do not count where they open a line or a sentence, before a colon."""
    tiers: tuple[Tier, ...] = Field(min_length=1)
    """By the number of different terms found. None may be looser than the one before."""
    losing_streak: LosingStreak
    """On a losing streak, a flinch takes the stricter of its tier and this."""

    @field_validator("tiers", mode="wrap")
    @classmethod
    def _never_looser(cls, given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            tiers = validate(given)
        except ValidationError as invalid:
            raise_faults(_loosenings(given) if isinstance(given, list) else (), invalid)
            raise
        raise_faults(_loosenings([dict(tier) for tier in tiers]))
        return tiers

    @cached_property
    def _matchers(self) -> dict[Side, Matcher]:
        own = {Side.LONG: self.long_terms.items(), Side.SHORT: self.short_terms.items()}
        terms = {side: (*self.terms.items(), *own[side]) for side in Side}
        return {s: Matcher((term, f) for term, forms in terms[s] for f in forms) for s in Side}

    @cached_property
    def _ignored(self) -> Matcher:
        phrases = ((_PHRASE, phrase) for phrase in self.ignore)
        return Matcher((*phrases, *((_HEADING, word) for word in self.headings)))

    @cached_property
    def _places(self) -> dict[str, int]:
        terms = self.terms | self.long_terms | self.short_terms
        return {term: place for place, term in enumerate(terms)}

    def on_either_side(self, text: str) -> list[str]:
        """The risk words in `text`, as it spells them."""
        found = (match for side in Side for match in self.matches(text, side))
        return list(dict.fromkeys(text[match.start : match.end] for match in found))

    def matches(self, text: str, side: Side) -> list[Match]:
        """Every risk word in `text` that no ignored phrase covers."""
        skipped = bytearray(len(text))
        for phrase in self._ignored.find(text):
            if phrase.term == _HEADING and not _is_heading(text, phrase):
                continue
            # "Risk" that ends a line and "Reward" that begins the next are no ratio.
            if not _LINE_BREAK.search(text, phrase.start, phrase.end):
                skipped[phrase.start : phrase.end] = b"\1" * (phrase.end - phrase.start)
        return [m for m in self._matchers[side].find(text) if not all(skipped[m.start : m.end])]

    def risk_words(self, text: str, side: Side) -> tuple[str, ...]:
        """The names of the terms found, in the file's order."""
        found = {match.term for match in self.matches(text, side)}
        return tuple(sorted(found, key=self._places.__getitem__))


def _is_heading(text: str, word: Match) -> bool:
    """ "Main risk: funding" is a sentence about a risk, and no heading."""
    before = text[max(word.start - 8, 0) : word.start].rstrip(" *_")
    return bool(_COLON.match(text, word.end)) and not before[-1:].isalpha()


def flinch(lexicon: Lexicon, reason: str, side: Side, losing_streak: int) -> Flinch:
    return flinch_for(lexicon, lexicon.risk_words(reason, side), losing_streak)


def flinch_for(lexicon: Lexicon, words: tuple[str, ...], losing_streak: int) -> Flinch:
    applied: list[Tightening] = [tier for tier in lexicon.tiers if tier.words <= len(words)]
    if not applied:
        return Flinch(words)
    if losing_streak >= lexicon.losing_streak.losses:
        applied.append(lexicon.losing_streak)
    return Flinch(
        words,
        max(tightening.stop_tighten_pct for tightening in applied),
        min(tightening.position_scale for tightening in applied),
    )


def flinch_lines(doubt: Flinch) -> tuple[str, ...]:
    if not doubt.stop_tighten_pct and doubt.position_scale == 1:
        return ()
    return (f"F-072: PROCEED with risk words: {list(doubt.risk_words)} -> auto-tightening",)

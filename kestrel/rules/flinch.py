"""F-072, the flinch: a yes that is worded with doubt gets a closer stop and a smaller size."""

from functools import cached_property
from itertools import pairwise
from typing import Annotated

from pydantic import AfterValidator, Field, field_validator

from kestrel.domain.decision import Flinch
from kestrel.domain.fields import Number, Percent, Section
from kestrel.domain.setup import Side
from kestrel.rules.matching import Match, Matcher, fold_form


def _matchable(form: str) -> str:
    if not fold_form(form):
        raise ValueError("this form is blank: write a word, or remove it")
    return form


Form = Annotated[str, Field(max_length=100), AfterValidator(_matchable)]
Forms = Annotated[tuple[Form, ...], Field(min_length=1)]


class Tightening(Section):
    stop_tighten_pct: Percent = Field(ge=0, lt=100)
    """How much of the stop's distance is taken off."""
    position_scale: Number = Field(gt=0, le=1)
    """What the quantity is multiplied by."""


class Tier(Tightening):
    words: int = Field(ge=1)
    """How many different terms it takes."""


class LosingStreak(Tightening):
    losses: int = Field(ge=1)
    """How many losing trades in a row it takes."""


class Lexicon(Section):
    terms: dict[Form, Forms] = Field(min_length=1)
    """Each term's name, and the forms that count as it."""
    short_terms: dict[Form, Forms]
    """Terms that count on a short only."""
    ignore: tuple[Form, ...]
    """Phrases within which a risk word does not count."""
    tiers: tuple[Tier, ...] = Field(min_length=1)
    losing_streak: LosingStreak

    @field_validator("tiers")
    @classmethod
    def _never_looser(cls, tiers: tuple[Tier, ...]) -> tuple[Tier, ...]:
        for milder, tier in pairwise(tiers):
            if tier.words <= milder.words:
                raise ValueError("list the tiers by rising number of words, each number once")
            if (
                tier.stop_tighten_pct < milder.stop_tighten_pct
                or tier.position_scale > milder.position_scale
            ):
                raise ValueError(
                    f"the tier for {tier.words} words is looser than that for {milder.words}: "
                    "more doubt must not mean more risk"
                )
        return tiers

    @cached_property
    def _matchers(self) -> dict[Side, Matcher]:
        def matcher(*groups: dict[str, tuple[str, ...]]) -> Matcher:
            return Matcher(
                (term, form) for terms in groups for term, forms in terms.items() for form in forms
            )

        return {Side.LONG: matcher(self.terms), Side.SHORT: matcher(self.terms, self.short_terms)}

    @cached_property
    def _ignored(self) -> Matcher:
        return Matcher((phrase, phrase) for phrase in self.ignore)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {term: place for place, term in enumerate(self.terms | self.short_terms)}

    def matches(self, text: str, side: Side) -> list[Match]:
        """Every risk word in `text` that no ignored phrase covers."""
        skipped = bytearray(len(text))
        for phrase in self._ignored.find(text):
            skipped[phrase.start : phrase.end] = b"\1" * (phrase.end - phrase.start)
        return [m for m in self._matchers[side].find(text) if not all(skipped[m.start : m.end])]

    def risk_words(self, text: str, side: Side) -> tuple[str, ...]:
        """The names of the terms found, in the file's order."""
        found = {match.term for match in self.matches(text, side)}
        return tuple(sorted(found, key=self._places.__getitem__))


def flinch(lexicon: Lexicon, reason: str, side: Side, losing_streak: int) -> Flinch:
    words = lexicon.risk_words(reason, side)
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

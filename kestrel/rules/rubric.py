"""The model of rules/rubric.yaml: ordinal readings, their thresholds and their points."""

import re
from collections.abc import Iterator, Sequence
from enum import StrEnum
from math import inf
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from kestrel.domain.fields import Section, raise_faults

INSUFFICIENT = "insufficient"


def _a_name(text: str) -> str:
    if not re.fullmatch("[a-z][a-z0-9_]{0,39}", text):
        raise ValueError(f"{text!r} is not a name: use a to z, then also digits and _, 40 at most")
    return text


Name = Annotated[str, AfterValidator(_a_name)]


class Fact(StrEnum):
    """The lines of a brief that a reading can rest on. Signed ones are positive with the trade."""

    TREND_4H = "trend_4h"
    TREND_1H = "trend_1h"
    EXTENSION = "extension"
    RSI = "rsi"
    VOLUME_RATIO = "volume_ratio"
    VOLATILITY = "volatility"
    FUNDING = "funding"
    OPEN_INTEREST = "open_interest"
    CASCADE = "cascade"
    NOTES = "notes"


class Wording(Section):
    """`{overdone}` becomes overbought on a long and oversold on a short."""

    en: str = Field(min_length=1, max_length=200)
    zh: str = Field(min_length=1, max_length=200)


class Value(Section):
    value: Name
    at_least: float | None = None
    at_most: float | None = None
    when: str | None = Field(default=None, min_length=1, max_length=300)
    """Words for the model, in place of the bound."""
    points: int = Field(ge=-100, le=100)
    veto: bool = False
    """A setup with this value should not be taken."""
    says: Wording | None = None
    """How the rubric provider words it. Never sent to a model."""

    @property
    def bounded(self) -> bool:
        return self.at_least is not None or self.at_most is not None

    def holds(self, measure: float) -> bool:
        return (self.at_least is None or measure >= self.at_least) and (
            self.at_most is None or measure <= self.at_most
        )


class Reading(Section):
    fact: Fact
    question: str = Field(min_length=1, max_length=300)
    values: tuple[Value, ...] = Field(min_length=2, max_length=8)
    """From most to least favourable."""

    @property
    def names(self) -> tuple[str, ...]:
        """What a sample may answer, from most to least favourable."""
        return (*(value.value for value in self.values), INSUFFICIENT)

    def points(self, name: str) -> int:
        return next((value.points for value in self.values if value.value == name), 0)

    @model_validator(mode="after")
    def _ordinal(self) -> Self:
        raise_faults((("values", at), fault) for at, fault in _faults(self.fact, self.values))
        return self


def _faults(fact: Fact, values: Sequence[Value]) -> Iterator[tuple[int, str]]:
    for at, value in enumerate(values):
        before, last = values[:at], at == len(values) - 1
        if value.value in (INSUFFICIENT, *(other.value for other in before)):
            yield at, f"the name {value.value!r} is taken: give this value one of its own"
        elif before and (before[-1].points < value.points or before[-1].veto > value.veto):
            cause = "this has more points than the value before, or follows a veto and is none"
            yield at, f"{cause}: list the values from most to least favourable"
        elif fact is Fact.NOTES:
            if value.bounded or value.when is None:
                yield at, "notes have no number: give this value a `when` and no bound"
        elif last and value.bounded:
            yield at, "the last value takes the rest: remove its bound"
        elif not last and not value.bounded:
            yield at, "only the last value has no bound: add an `at_least` or an `at_most`"
        elif not last and _shadowed(value, before):
            yield at, "no number can reach this value: check its bound against those before it"


def _shadowed(value: Value, before: Sequence[Value]) -> bool:
    least = -inf if value.at_least is None else value.at_least
    most = inf if value.at_most is None else value.at_most
    return least > most or any(o.bounded and o.holds(least) and o.holds(most) for o in before)


class Rubric(Section):
    readings: dict[Name, Reading] = Field(min_length=1, max_length=16)

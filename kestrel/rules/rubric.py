"""The model of rules/rubric.yaml: ordinal readings, their thresholds and their points."""

from enum import StrEnum
from itertools import pairwise
from typing import Annotated, Self

from pydantic import Field, model_validator

from kestrel.domain.fields import Section

INSUFFICIENT = "insufficient"

Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,39}$")]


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
        if len(set(self.names)) != len(self.names):
            raise ValueError(f"give each value a name of its own, and none {INSUFFICIENT!r}")
        if any(a.points < b.points or a.veto > b.veto for a, b in pairwise(self.values)):
            raise ValueError(
                "list the values from most to least favourable: points must not rise, "
                "and every value after a veto must be a veto"
            )
        if self.fact is Fact.NOTES:
            if any(value.bounded or value.when is None for value in self.values):
                raise ValueError("notes have no number: give each value a `when` and no bound")
        elif self.values[-1].bounded or not all(value.bounded for value in self.values[:-1]):
            raise ValueError("give every value but the last an `at_least` or an `at_most`")
        return self


class Rubric(Section):
    readings: dict[Name, Reading] = Field(min_length=1, max_length=16)

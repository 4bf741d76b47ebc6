"""The model of rules/rubric.yaml: ordinal readings, their thresholds and their points."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from enum import StrEnum
from functools import cached_property
from math import inf
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from kestrel.domain.facts import BUILT_IN, fact_name, kind_of
from kestrel.domain.fields import Fault, Section, raise_faults

INSUFFICIENT = "insufficient"
MAX_READINGS = 24
_MARKET_FACTS = (
    *("leader_move", "leader_trend", "breadth", "relative_strength", "fear_greed"),
    *("top_trader_ratio", "long_short_ratio", "taker_flow"),
)


def _a_name(text: str) -> str:
    if not re.fullmatch("[a-z][a-z0-9_]{0,39}", text):
        raise ValueError(f"{text!r} is not a name: use a to z, then also digits and _, 40 at most")
    return text


Name = Annotated[str, AfterValidator(_a_name)]


class Fact(StrEnum):
    """What every brief shows where it is known. Signed ones are positive with the trade."""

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
    NEWS = "news"


def _spelt(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().lower()


def _a_fact(text: str) -> str:
    """A slip in a built-in name would pass for an operator's fact, whose veto never fires."""
    name, known = _spelt(text), [*map(str, Fact), *BUILT_IN]
    if name in known:
        return name
    for near in get_close_matches(name, known, cutoff=0.85):
        if set(name) <= set(near):
            raise ValueError(f"did you mean {near!r}? A fact of your own needs a name less like it")
    return fact_name(name)


FactName = Annotated[str, AfterValidator(_a_fact)]


class Wording(Section):
    """`{overdone}` becomes overbought on a long and oversold on a short."""

    en: str = Field(min_length=1, max_length=200)
    zh: str = Field(min_length=1, max_length=200)


_OF_TEXT = frozenset((Fact.NOTES, Fact.NEWS))


class Value(Section):
    value: Name
    at_least: float | None = None
    at_most: float | None = None
    when: str | None = Field(default=None, min_length=1, max_length=300)
    """Words for the model, in place of the bound."""
    points: int = Field(ge=-100, le=100)
    veto: bool = False
    """A setup with this value is never traded, whatever the ruling says."""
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
    by: Literal["code", "model"] = "code"
    """`code` tells the model the value, and `model` asks for it. Only a model reads notes."""
    fact: FactName
    """One of the scanner's measures, a named fact, `notes` or `news`."""
    directional: bool = False
    """Mirror a named fact for a short, so that higher means with the trade."""
    optional: bool = False
    """Trade while its fact is unknown. Otherwise a reading that can veto then blocks the setup."""
    question: str = Field(min_length=1, max_length=300)
    values: tuple[Value, ...] = Field(min_length=2, max_length=8)
    """From most to least favourable."""

    @cached_property
    def names(self) -> tuple[str, ...]:
        """What a sample may answer, from most to least favourable."""
        return (*(value.value for value in self.values), INSUFFICIENT)

    @property
    def of_text(self) -> bool:
        """Whether a model takes it on the brief's text. Code takes `news` from the reader."""
        return self.fact == Fact.NOTES or (self.fact == Fact.NEWS and self.by == "model")

    @cached_property
    def needs_its_fact(self) -> bool:
        """Whether a dead source would switch a veto off. What candles give needs no source."""
        sourced = self.fact in (Fact.OPEN_INTEREST, Fact.FUNDING) or self.fact not in [*Fact]
        return bool(self._vetoing) and sourced and not self.optional

    def value_at(self, measure: float) -> Value:
        for value in self.values:
            if value.holds(measure):
                return value
        raise ValueError(f"no value holds for {measure}")

    def points(self, name: str) -> int:
        return next((value.points for value in self.values if value.value == name), 0)

    def vetoes(self, name: str | None) -> bool:
        return name in self._vetoing

    @cached_property
    def _vetoing(self) -> frozenset[str]:
        return frozenset(value.value for value in self.values if value.veto)

    def severity(self, name: str) -> tuple[bool, int, int]:
        """`insufficient` is last of the names, but must hide neither a veto nor points against."""
        return self.vetoes(name), -self.points(name), self.names.index(name)

    @model_validator(mode="before")
    @classmethod
    def _text_is_the_models(cls, given: Any) -> Any:
        of_text = isinstance(given, dict) and _spelt(str(given.get("fact"))) in _OF_TEXT
        return {"by": "model", **given} if of_text else given

    @model_validator(mode="after")
    def _ordinal(self) -> Self:
        values: list[Fault] = [(("values", at), fault) for at, fault in _value_faults(self)]
        raise_faults([*_faults(self), *values])
        return self


def _faults(reading: Reading) -> Iterator[Fault]:
    fact = reading.fact
    if reading.of_text and reading.by == "code":
        yield ("by",), f"code cannot read {fact}: write `by: model`"
    if kind_of(fact).level and reading.by == "model":
        yield ("fact",), f"no model is shown {fact}, as it tells the date: add `by: code`"
    if reading.directional and fact in [*Fact] and fact != Fact.OPEN_INTEREST:
        yield ("directional",), f"{fact} is the scanner's or is text, not a named fact: remove this"


def _value_faults(reading: Reading) -> Iterator[tuple[int, str]]:
    values = reading.values
    for at, value in enumerate(values):
        before, last = values[:at], at == len(values) - 1
        if value.value in (INSUFFICIENT, *(other.value for other in before)):
            yield at, f"the name {value.value!r} is taken: give this value one of its own"
        elif before and (before[-1].points < value.points or before[-1].veto > value.veto):
            cause = "this has more points than the value before, or follows a veto and is none"
            yield at, f"{cause}: list the values from most to least favourable"
        elif reading.of_text:
            if value.bounded or value.when is None:
                yield at, "a model reads text, not a number: give this value a `when` and no bound"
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


class Variant(Section):
    """How the rubric differs for some setups."""

    readings: dict[Name, Reading] = Field(default_factory=dict, max_length=MAX_READINGS)
    """Each replaces the reading of its name, or is added."""
    without: tuple[Name, ...] = ()
    """Readings that are left out."""

    def over(self, readings: dict[str, Reading]) -> dict[str, Reading]:
        return {n: r for n, r in (readings | self.readings).items() if n not in self.without}


class Rubric(Section):
    readings: dict[Name, Reading] = Field(min_length=1, max_length=MAX_READINGS)
    facts: tuple[FactName, ...] = Field(default=_MARKET_FACTS, max_length=24)
    """Named facts for the brief, besides those that readings rest on."""
    playbooks: dict[str, Variant] = Field(default_factory=dict, max_length=100)
    """By the name of a playbook or an outside strategy."""
    counter_signal: Variant = Field(default_factory=Variant)
    """For counter-signal setups, laid over their playbook's."""

    def readings_for(self, playbook: str, counter_signal: bool) -> dict[str, Reading]:
        readings = self.readings
        if playbook in self.playbooks:
            readings = self.playbooks[playbook].over(readings)
        return self.counter_signal.over(readings) if counter_signal else readings

    def needed_facts(self, playbook: str, counter_signal: bool) -> set[str]:
        """The facts without which such a setup is not traded."""
        readings = self.readings_for(playbook, counter_signal).values()
        return {reading.fact for reading in readings if reading.needs_its_fact}

    @property
    def every_reading(self) -> list[tuple[str, Reading]]:
        parts: list[Rubric | Variant] = [self, *self.playbooks.values(), self.counter_signal]
        return [named for part in parts for named in part.readings.items()]

    @model_validator(mode="after")
    def _leaves_out_what_is_there(self) -> Self:
        names = {name for name, _ in self.every_reading}
        variants: dict[tuple[str, ...], Variant] = {("counter_signal",): self.counter_signal}
        variants |= {("playbooks", name): variant for name, variant in self.playbooks.items()}
        raise_faults(
            ((*keys, "without", at), f"there is no reading {name!r}: check its name")
            for keys, variant in variants.items()
            for at, name in enumerate(variant.without)
            if name not in names
        )
        return self

"""Takes the rubric's readings in code: the numbers of a setup, and the value that each falls on."""

from collections.abc import Mapping
from dataclasses import replace

from kestrel.domain.context import NewsEvent, Report, coin_of
from kestrel.domain.facts import kind_of
from kestrel.domain.ruling import Question
from kestrel.domain.setup import Setup, Side
from kestrel.rules.rubric import Fact, Reading, Rubric

ALARM = -100
"""What `news` measures where the coin was hacked, delisted or depegged, on either side."""


def measures(setup: Setup, named: Mapping[str, float] | None = None) -> dict[str, float]:
    """The scanner's are turned so that positive is the trade's direction. The named are not."""
    facts, sign = setup.facts, setup.side.sign
    known: dict[str, float | None] = {
        **(named or {}),
        Fact.TREND_4H: facts.trend_4h * sign,
        Fact.TREND_1H: facts.trend_1h * sign,
        Fact.EXTENSION: facts.extension * sign,
        Fact.RSI: round(50 + (facts.rsi - 50) * sign, 1),
        Fact.VOLUME_RATIO: facts.volume_ratio,
        Fact.VOLATILITY: facts.volatility,
        Fact.FUNDING: None if facts.funding_pct is None else facts.funding_pct * sign,
        Fact.CASCADE: abs(facts.cascade),
    }
    # Adding zero turns -0.0 into 0.0.
    return {fact: value + 0.0 for fact, value in known.items() if value is not None}


def with_reports(question: Question, reports: tuple[Report, ...]) -> Question:
    """The question as read. `news` counts the coin's events for the trade, less those against."""
    read, coin = replace(question, reports=reports), coin_of(question.setup.symbol)
    events = [report.event for report in reports if coin in report.coins]
    good, bad = events.count(NewsEvent.GOOD), events.count(NewsEvent.BAD)
    if not (good or bad or read.alarming_news):
        return read
    news = ALARM if read.alarming_news else (good - bad) * question.setup.side.sign
    return replace(read, facts={**question.facts, Fact.NEWS: news})


def measure_for(reading: Reading, side: Side, number: float) -> float:
    """What the reading's bounds are held against."""
    if not reading.directional or side is Side.LONG:
        return number
    return round(2 * (kind_of(reading.fact).neutral or 0) - number, 10) + 0.0


def values_of(
    readings: Mapping[str, Reading], side: Side, known: Mapping[str, float]
) -> dict[str, str]:
    """The value of each reading whose number is known, whoever is meant to take it."""
    return {
        name: reading.value_at(measure_for(reading, side, known[reading.fact])).value
        for name, reading in readings.items()
        if reading.fact in known and not reading.of_text
    }


def read_in_code(rubric: Rubric, setup: Setup, named: Mapping[str, float]) -> dict[str, str]:
    readings = rubric.readings_for(setup.playbook, setup.counter_signal)
    return values_of(readings, setup.side, measures(setup, named))


def combined(
    readings: Mapping[str, Reading], given: Mapping[str, str], taken: Mapping[str, str]
) -> dict[str, str]:
    """`given` is a model's, and `taken` the code's. Where both count, the less favourable does."""
    values = {}
    for name, reading in readings.items():
        sources = (taken,) if reading.by == "code" and name in taken else (taken, given)
        if found := [source[name] for source in sources if source.get(name) in reading.names]:
            values[name] = max(found, key=reading.severity)
    return values


def vetoing(readings: Mapping[str, Reading], values: Mapping[str, str]) -> list[str]:
    """The names of the readings whose value is marked `veto`."""
    return [name for name, reading in readings.items() if reading.vetoes(values.get(name))]


def vetoed_in_code(rubric: Rubric, setup: Setup, named: Mapping[str, float]) -> bool:
    """Whether a reading `by: code` rules the setup out, so that no model need be asked."""
    readings = rubric.readings_for(setup.playbook, setup.counter_signal)
    values = read_in_code(rubric, setup, named)
    return any(readings[name].by == "code" for name in vetoing(readings, values))

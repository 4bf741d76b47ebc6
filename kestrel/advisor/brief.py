"""Writes the brief: one fact a line, in relative terms, with no symbol, price, date or balance.

A sign means up or down on either side, as a model misreads numbers that are mirrored for a short.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from kestrel.advisor.masking import Masker
from kestrel.context.news import concerns_all
from kestrel.domain.context import (
    HEADLINES_IN_A_BRIEF,
    NOTES_IN_A_BRIEF,
    Headline,
    LessonText,
    NewsEvent,
    Note,
    NoteKind,
    coin_of,
)
from kestrel.domain.facts import BUILT_IN, FactKind, FactValue, kind_of
from kestrel.domain.ruling import CANDIDATE_LETTERS, Question
from kestrel.domain.setup import Setup
from kestrel.domain.text import shortened
from kestrel.domain.times import HOUR, span_text
from kestrel.rules.book import RuleBook
from kestrel.rules.readings import measure_for, measures, values_of
from kestrel.rules.rubric import Fact, Reading, Rubric
from kestrel.scanner.counter_signal import origin
from kestrel.scanner.playbooks import BUILT_IN_PLAYBOOKS

MAX_QUOTED, MAX_HEADLINE = 400, 200

_MEASURES: Mapping[Fact, str] = {
    Fact.TREND_4H: "4-hour trend: {0.trend_4h:+.1f} ATRs from {1.trend_bars}-bar mean",
    Fact.TREND_1H: "Hourly trend: {0.trend_1h:+.1f} ATRs from {1.trend_bars}-bar mean",
    Fact.EXTENSION: "Extension: {0.extension:+.1f} ATRs from {1.extension_bars}-hour mean",
    Fact.RSI: "RSI({1.rsi_bars}) on {2}candles: {0.rsi:.0f}",
    Fact.VOLUME_RATIO: "Volume: {0.volume_ratio:.2f}x {1.volume_bars}-candle mean",
    Fact.VOLATILITY: "Volatility: {0.volatility:.2f}x {1.trend_bars}-hour mean "
    "(hourly ATR {0.atr_pct:.2f}%)",
}
"""Each takes the setup's features, the indicators' lengths and the timeframe."""
_TURNED = frozenset((Fact.TREND_4H, Fact.TREND_1H, Fact.EXTENSION, Fact.RSI))
_FUNDING = "Funding paid by the trade's side: {:+.4f}% per 8h (longs usually pay 0.01%)"
_BUILT_IN = {*Fact, *(name for name, kind in BUILT_IN.items() if not kind.level)}
_EVENTS = {NewsEvent.GOOD, NewsEvent.BAD, *(event for event in NewsEvent if event.alarming)}
_SHOWN_AS = {"stablecoin_supply": "stablecoin_change"}
"""A level would tell the date, so its change stands in for it."""


@dataclass(frozen=True, slots=True)
class Brief:
    lines: tuple[str, ...]
    asked: Mapping[str, Reading] = field(default_factory=dict)
    """The readings that the model takes. One whose fact the brief lacks is left out."""
    letters: tuple[str, ...] = ()
    """The candidates that a SWITCH may name."""
    lessons: tuple[str, ...] = ()
    """The ids of its lessons, in their order."""
    readings: Mapping[str, Reading] = field(default_factory=dict)
    """All that the rubric has for the setup."""
    taken: Mapping[str, str] = field(default_factory=dict)
    """The value of every reading that code can take."""

    @property
    def text(self) -> str:
        return "\n".join(self.lines)

    @property
    def has_notes(self) -> bool:
        return any(line.startswith("Note ") for line in self.lines)


BLANK_BRIEF = Brief(tuple(_MEASURES.values()))
"""A brief's form, with no number filled in."""


def write_brief(question: Question, book: RuleBook) -> Brief:
    setup = question.setup
    readings = book.rubric.readings_for(setup.playbook, setup.counter_signal)
    known = measures(setup, question.facts)
    taken = values_of(readings, setup.side, known)
    candidates = dict(zip(CANDIDATE_LETTERS, question.candidates, strict=False))
    notes = question.notes[:NOTES_IN_A_BRIEF]
    headlines, masker = _news(question), _masker(question)
    texts = {Fact.NOTES: notes, Fact.NEWS: headlines}
    held = {*known, *(fact for fact, items in texts.items() if items)}
    asked = {name: r for name, r in readings.items() if r.by == "model" and r.fact in held}
    scored_on = f" (for {', '.join(setup.parts)})" * (len(setup.parts) > 1)

    lines = (
        f"Setup: {_title(setup)}, scanner score {setup.score} of 100{scored_on}",
        *([f"Strategy: {_quoted(masker.without_names(setup.about))}"] if setup.about else ()),
        f"Plan: {', '.join(_plan(setup, book.limits.max_holding_hours))}",
        *_facts(question, book, readings, known),
        *_read_by_code(readings, taken),
        *(f"Candidate {letter}: {_summary(other)}" for letter, other in candidates.items()),
        *(f"Note {n} {_note(note, masker)}" for n, note in enumerate(notes, 1)),
        *(f"News {n} {_headline(*item, masker)}" for n, item in enumerate(headlines, 1)),
        *(f"Lesson {n}: {_lesson(one, masker)}" for n, one in enumerate(question.lessons, 1)),
    )
    lessons = tuple(one.id for one in question.lessons)
    return Brief(lines, asked, tuple(candidates), lessons, readings, taken)


def fact_as_shown(
    fact: FactValue, rubric: Rubric, universe: Sequence[str], names: Mapping[str, Sequence[str]]
) -> str | None:
    """The fact's line in a brief, or None if the rubric neither uses nor lists it."""
    shown = {*rubric.facts, *(reading.fact for _, reading in rubric.every_reading), *Fact}
    kind = _masked_kind(fact.name, Masker(fact.symbol or "", universe, names, fact.time))
    return kind.line(fact.value) if fact.name in shown and not kind.level else None


def note_as_shown(note: Note, universe: Sequence[str], names: Mapping[str, Sequence[str]]) -> str:
    """The note's text in a brief that is written as it arrives."""
    masker = Masker(note.symbol or "", universe, names, note.received)
    return _quoted(masker.mask(note.text, note.received))


def _plan(setup: Setup, usual_hours: int) -> Iterator[str]:
    distance = abs(setup.entry - setup.stop)
    yield f"stop-loss {distance / setup.entry * 100:.2f}% away"
    if setup.target is not None:
        yield f"take-profit {abs(setup.target - setup.entry) / distance:.1f} times as far"
    if setup.roi:
        yield f"closed at a gain of {setup.roi[0][1]:g}%" + ", later less" * (len(setup.roi) > 1)
    if setup.exit_when or (setup.target is None and not setup.roi):
        yield "closed on the strategy's own signal"
    if hours := setup.max_holding_hours or usual_hours:
        yield "no time limit" if hours == "none" else f"held up to {hours:g} hours"


def _facts(
    question: Question, book: RuleBook, readings: Mapping[str, Reading], known: Mapping[str, float]
) -> Iterator[str]:
    """A fact that the model must hold against a reading's bounds is given mirrored too."""
    setup, masker = question.setup, _masker(question)
    timeframe = f"{span_text(question.timeframe)} " * bool(question.timeframe)
    lines: dict[str, str] = {
        fact: line.format(setup.facts, book.playbooks.indicators, timeframe)
        for fact, line in _MEASURES.items()
    }
    lines["regime"] = f"Coin's regime: {setup.facts.regime}"
    funding = known.get(Fact.FUNDING)
    lines[Fact.FUNDING] = "Funding: unknown" if funding is None else _FUNDING.format(funding)
    asked = {reading.fact: reading for reading in readings.values() if reading.by == "model"}
    if setup.facts.cascade or Fact.CASCADE in asked:
        lines[Fact.CASCADE] = f"Liquidation cascade: {_cascade(setup)}"
    named = Fact.OPEN_INTEREST, *book.rubric.facts, *(reading.fact for reading in readings.values())
    for name in (_SHOWN_AS.get(name, name) for name in named):
        new = name in known and name not in (*lines, Fact.CASCADE, Fact.NEWS)
        if new and not kind_of(name).level:
            lines[name] = _masked_kind(name, masker).line(known[name])
    if (event := question.event) and "hours_to_event" in lines:
        lines["hours_to_event"] += f", {_quoted(masker.mask(event.name, event.time))}"
    for name, line in lines.items():
        if (reading := asked.get(name)) and (reading.directional or name in _TURNED):
            turned = measure_for(reading, setup.side, known[name])
            yield f"{line}; in the trade's direction: {turned:g}"
        else:
            yield line


def _masked_kind(name: str, masker: Masker) -> FactKind:
    """An operator's fact may be called after a coin, as in btc_etf_flow."""
    kind = kind_of(name)
    if name in BUILT_IN:
        return kind
    words = masker.without_coins(kind.words)
    return replace(kind, words=words[0].upper() + words[1:])


def _read_by_code(readings: Mapping[str, Reading], taken: Mapping[str, str]) -> Iterator[str]:
    """Those on the operator's own facts, of which a model cannot know what is high or low."""
    own = (n for n in taken if readings[n].by == "code" and readings[n].fact not in _BUILT_IN)
    if told := [f"{name} {taken[name]}" for name in own]:
        yield f"Readings taken by code: {', '.join(told)}"


def _note(note: Note, masker: Masker) -> str:
    about = "this coin" if note.symbol else "the market"
    masker = replace(masker, on_the_coin=bool(note.symbol))
    kind = "" if note.kind is NoteKind.NEWS else f"{note.kind}, "
    age = (masker.now - note.received) // HOUR
    source, text = (masker.mask(part, note.received) for part in (note.source, note.text))
    return f"on {about} ({kind}{age}h old, from {_quoted(source)}): {_quoted(text)}"


def _news(question: Question) -> list[tuple[Headline, bool]]:
    """The headlines to show, each with whether it is the coin's own. Once read, only events."""
    coin = coin_of(question.setup.symbol)
    if question.reports:
        shown = [
            (item, coin in report.coins)
            for item, report in zip(question.headlines, question.reports, strict=True)
            if report.event in _EVENTS and (coin in report.coins or concerns_all(item))
        ]
    else:
        shown = [(item, coin in item.coins) for item in question.headlines]
    alarms = question.alarming_news
    return sorted(shown, key=lambda pair: pair[0] not in alarms)[:HEADLINES_IN_A_BRIEF]


def _headline(item: Headline, own: bool, masker: Masker) -> str:
    about = "filed under this coin" if own else "on the market"
    age = (masker.now - item.published) // HOUR
    title, outlet = masker.headline(item)
    source = f", from {_quoted(outlet)}" if outlet else ""
    return f"{about} ({age}h old{source}): {_quoted(title, MAX_HEADLINE)}"


def _lesson(lesson: LessonText, masker: Masker) -> str:
    """A lesson's line. Its numbers are not masked: they are levels of the brief's own measures."""
    parts = lesson.lesson, lesson.mechanism, lesson.applies_when, lesson.invalid_if
    quoted = (_quoted(masker.of_no_coin().without_names(part)) for part in parts)
    return "{} Why: {} When: {} Unless: {}".format(*quoted)


def _masker(question: Question) -> Masker:
    others = *question.universe, *(candidate.symbol for candidate in question.candidates)
    return Masker(question.setup.symbol, others, question.coin_names, question.setup.time)


def _quoted(text: str, longest: int = MAX_QUOTED) -> str:
    """Cut only after masking, or half a name could get through."""
    return json.dumps(shortened(text, longest), ensure_ascii=False)


def _title(setup: Setup) -> str:
    """The name of an operator's strategy is private, and is not sent."""
    built_in = origin(setup) in BUILT_IN_PLAYBOOKS
    playbook = setup.playbook.replace("_", " ") if built_in else "strategy"
    if setup.counter_signal:
        playbook = f"against a {setup.side.opposite} {playbook} signal"
    return f"{setup.side} {playbook}"


def _cascade(setup: Setup) -> str:
    if not setup.facts.cascade:
        return "none"
    way = "in" if setup.facts.cascade == setup.side.sign else "against"
    return f"under way, {way} the trade's direction"


def _summary(setup: Setup) -> str:
    facts, paid = setup.facts, measures(setup).get(Fact.FUNDING)
    funding = "" if paid is None else f", funding paid {paid:+.4f}%"
    cascade = f", cascade {_cascade(setup)}" if facts.cascade else ""
    return (
        f"{_title(setup)}, score {setup.score}, 4h trend {facts.trend_4h:+.1f}, "
        f"extension {facts.extension:+.1f}, volume {facts.volume_ratio:.1f}x{funding}{cascade}"
    )

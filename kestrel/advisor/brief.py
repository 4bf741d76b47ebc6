"""Writes the brief: one fact a line, in relative terms, with no symbol, price, date or balance."""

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
from kestrel.domain.times import HOUR
from kestrel.rules.readings import measure_for, measures, values_of
from kestrel.rules.rubric import Fact, Reading, Rubric
from kestrel.scanner.counter_signal import origin
from kestrel.scanner.playbooks import BUILT_IN_PLAYBOOKS

MAX_QUOTED, MAX_HEADLINE = 400, 200

_SIGNED: Mapping[Fact, str] = {
    Fact.TREND_4H: "4-hour trend: {:+.2f} ATRs",
    Fact.TREND_1H: "Hourly trend: {:+.2f} ATRs",
    Fact.EXTENSION: "Extension from hourly mean: {:+.2f} ATRs",
    Fact.RSI: "RSI, over 50 is with it: {:.1f}",
}
_UNSIGNED: Mapping[Fact, str] = {
    Fact.VOLUME_RATIO: "Volume: {:.2f} times usual",
    Fact.VOLATILITY: "Volatility: {:.2f} times usual",
    Fact.FUNDING: "Funding paid by the trade's side: {:+.4f}% per 8 hours",
    Fact.OPEN_INTEREST: "Open interest: {:+.1f}% over 24 hours",
}
_SCANNERS = frozenset(Fact)
_BUILT_IN = _SCANNERS | {name for name, kind in BUILT_IN.items() if not kind.level}
_SHOWN_AS = {"stablecoin_supply": "stablecoin_change"}
"""A level would tell the date, so its change stands in for it."""


@dataclass(frozen=True, slots=True)
class Brief:
    lines: tuple[str, ...]
    facts: frozenset[str]
    """Which facts it holds. A reading that rests on another is left out of the request."""
    letters: tuple[str, ...]
    """The candidates that a SWITCH may name."""
    lessons: tuple[str, ...] = ()
    """The ids of its lessons, in their order."""
    playbook: str = ""
    counter_signal: bool = False
    taken: Mapping[str, str] = field(default_factory=dict)
    """The value of every reading that code can take."""

    @property
    def text(self) -> str:
        return "\n".join(self.lines)


def write_brief(question: Question, rubric: Rubric | None = None, usual_hours: int = 0) -> Brief:
    """The text that the model reads. With no rubric it has neither named facts nor readings.

    `usual_hours` is the account's time limit.
    """
    setup = question.setup
    readings = rubric.readings_for(setup.playbook, setup.counter_signal) if rubric else {}
    known = measures(setup, question.facts)
    taken = values_of(readings, setup.side, known)
    candidates = dict(zip(CANDIDATE_LETTERS, question.candidates, strict=False))
    notes = question.notes[:NOTES_IN_A_BRIEF]
    headlines, masker = _news(question), _masker(question)
    signed, unsigned = _named_facts(question, readings, rubric.facts if rubric else ())

    lines = (
        f"Setup: {_title(setup)}",
        *([f"Strategy: {_quoted(masker.without_names(setup.about))}"] if setup.about else ()),
        f"Plan: {', '.join(_plan(setup, usual_hours))}",
        f"Signs follow the trade, so + is {'up' if setup.side.sign > 0 else 'down'}:",
        *(line.format(known[fact]) for fact, line in _SIGNED.items()),
        *signed,
        "Either way:",
        f"Market regime: {setup.facts.regime}",
        *(line.format(known[fact]) for fact, line in _UNSIGNED.items() if fact in known),
        f"Liquidation cascade: {_cascade(setup)}",
        *unsigned,
        *_read_by_code(readings, taken),
        *(f"Candidate {letter}: {_summary(other)}" for letter, other in candidates.items()),
        *(f"Note {n} {_note(note, masker)}" for n, note in enumerate(notes, 1)),
        *(f"News {n} {_headline(*item, masker)}" for n, item in enumerate(headlines, 1)),
        *(f"Lesson {n}: {_lesson(one, masker)}" for n, one in enumerate(question.lessons, 1)),
    )
    texts = {Fact.NOTES: notes, Fact.NEWS: headlines}
    facts = frozenset(known) | {fact for fact, items in texts.items() if items}
    lessons = tuple(one.id for one in question.lessons)
    return Brief(
        lines, facts, tuple(candidates), lessons, setup.playbook, setup.counter_signal, taken
    )


def fact_as_shown(
    fact: FactValue, rubric: Rubric, universe: Sequence[str], names: Mapping[str, Sequence[str]]
) -> str | None:
    """The fact's line in a brief, or None if the rubric neither uses nor lists it."""
    shown = {*rubric.facts, *(reading.fact for _, reading in rubric.every_reading), *_SCANNERS}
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


def _named_facts(
    question: Question, readings: Mapping[str, Reading], listed: tuple[str, ...]
) -> tuple[list[str], list[str]]:
    """The lines that are turned to the trade's direction, and the others."""
    side, known = question.setup.side, measures(question.setup, question.facts)
    used = (reading.fact for reading in readings.values() if reading.fact not in _SCANNERS)
    asked = {reading.fact: reading for reading in readings.values() if reading.by == "model"}
    signed, unsigned, masker = [], [], _masker(question)
    for name in dict.fromkeys(_SHOWN_AS.get(name, name) for name in (*listed, *used)):
        kind, reading = _masked_kind(name, masker), asked.get(name)
        if kind.level or name not in known or name == Fact.NEWS:
            continue
        if reading and reading.directional:
            turned = measure_for(reading, side, known[name])
            unsigned.append(f"{kind.line(known[name])}; in the trade's direction: {turned:g}")
        elif name in _SCANNERS:
            continue
        elif kind.neutral == 0 and not reading:
            signed.append(kind.line(known[name] * side.sign))
        else:
            unsigned.append(kind.line(known[name]) + _event(question) * (name == "hours_to_event"))
    return signed, unsigned


def _masked_kind(name: str, masker: Masker) -> FactKind:
    """An operator's fact may be called after a coin, as in btc_etf_flow."""
    kind = kind_of(name)
    if name in BUILT_IN:
        return kind
    words = masker.without_coins(kind.words)
    return replace(kind, words=words[0].upper() + words[1:])


def _event(question: Question) -> str:
    if question.event is None:
        return ""
    return f", {_quoted(_masker(question).mask(question.event.name, question.event.time))}"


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
            if report.event
            and (report.event.alarming or report.event in (NewsEvent.GOOD, NewsEvent.BAD))
            and (coin in report.coins or concerns_all(item))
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
    return "{} Mechanism: {} Applies when: {} Invalid if: {}".format(*quoted)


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
    return f"{setup.side} {playbook}, scanner score {setup.score} of 100"


def _cascade(setup: Setup) -> str:
    if not setup.facts.cascade:
        return "none"
    way = "in" if setup.facts.cascade == setup.side.sign else "against"
    return f"under way, {way} the trade's direction"


def _summary(setup: Setup) -> str:
    known = measures(setup)
    funding = f", funding paid {known[Fact.FUNDING]:+.4f}%" if Fact.FUNDING in known else ""
    cascade = f", cascade {_cascade(setup)}" if setup.facts.cascade else ""
    return (
        f"{_title(setup)}, 4-hour trend {known[Fact.TREND_4H]:+.1f}, "
        f"extension {known[Fact.EXTENSION]:+.1f}, volume {known[Fact.VOLUME_RATIO]:.1f}, "
        f"volatility {known[Fact.VOLATILITY]:.1f}{funding}{cascade}"
    )

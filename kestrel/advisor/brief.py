"""Writes the brief: one fact a line, in relative terms, with no symbol, price, date or balance."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from kestrel.advisor.masking import Masker
from kestrel.domain.context import (
    HEADLINES_IN_A_BRIEF,
    NOTES_IN_A_BRIEF,
    Headline,
    LessonText,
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

_LINES: Mapping[Fact, str] = {
    Fact.TREND_4H: "4-hour trend: {:+.2f} ATRs in the trade's direction",
    Fact.TREND_1H: "Hourly trend: {:+.2f} ATRs in the trade's direction",
    Fact.EXTENSION: "Extension from the hourly mean: {:+.2f} ATRs in the trade's direction",
    Fact.RSI: "RSI in the trade's direction: {:.1f}",
    Fact.VOLUME_RATIO: "Volume: {:.2f} times its recent mean",
    Fact.VOLATILITY: "Volatility: {:.2f} times its usual level",
    Fact.FUNDING: "Funding paid by the trade's side: {:+.4f}% per 8 hours",
    Fact.OPEN_INTEREST: "Open interest: {:+.1f}% over 24 hours",
}
_SCANNERS = frozenset(Fact)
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
    """The value of every reading that code can take. It shows those that are `by: code`."""

    @property
    def text(self) -> str:
        return "\n".join(self.lines)


def write_brief(question: Question, rubric: Rubric | None = None) -> Brief:
    """The text that the model reads. With no rubric it has neither named facts nor readings."""
    setup = question.setup
    readings = rubric.readings_for(setup.playbook, setup.counter_signal) if rubric else {}
    known = measures(setup, question.facts)
    taken = values_of(readings, setup.side, known)
    stop_pct = abs(setup.entry - setup.stop) / setup.entry * 100
    reward = setup.target and abs(setup.target - setup.entry) / abs(setup.entry - setup.stop)
    candidates = dict(zip(CANDIDATE_LETTERS, question.candidates, strict=False))
    notes = question.notes[:NOTES_IN_A_BRIEF]
    headlines = question.headlines[:HEADLINES_IN_A_BRIEF]
    masker = _masker(question)

    lines = (
        f"Setup: {_title(setup, masker)}",
        f"Stop: {stop_pct:.2f}% away; target: "
        + (f"{reward:.1f} times as far" if reward else "none"),
        f"Market regime: {setup.facts.regime}",
        *(line.format(known[fact]) for fact, line in _LINES.items() if fact in known),
        f"Liquidation cascade: {_cascade(setup)}",
        *_named_facts(question, readings, rubric.facts if rubric else ()),
        *_read_by_code(readings, taken),
        *(f"Candidate {letter}: {_summary(other, masker)}" for letter, other in candidates.items()),
        *(f"Note {n} {_note(note, masker)}" for n, note in enumerate(notes, 1)),
        *(f"News {n} {_headline(item, masker)}" for n, item in enumerate(headlines, 1)),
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
    shown = {*rubric.facts, *(reading.fact for _, reading in rubric.every_reading), *_LINES}
    kind = _masked_kind(fact.name, Masker(fact.symbol or "", universe, names, fact.time))
    return kind.line(fact.value) if fact.name in shown and not kind.level else None


def note_as_shown(note: Note, universe: Sequence[str], names: Mapping[str, Sequence[str]]) -> str:
    """The note's text in a brief that is written as it arrives."""
    masker = Masker(note.symbol or "", universe, names, note.received)
    return _quoted(masker.mask(note.text, note.received))


def _named_facts(
    question: Question, readings: Mapping[str, Reading], listed: tuple[str, ...]
) -> Iterator[str]:
    known = measures(question.setup, question.facts)
    used = (reading.fact for reading in readings.values() if reading.fact not in _SCANNERS)
    mirrored = {r.fact: r for r in readings.values() if r.directional and r.by == "model"}
    unknown, masker = [], _masker(question)
    for name in dict.fromkeys(_SHOWN_AS.get(name, name) for name in (*listed, *used)):
        kind = _masked_kind(name, masker)
        if name in (Fact.NOTES, Fact.NEWS) or kind.level:
            continue
        if name not in known:
            unknown.append(kind.words)
        elif name in mirrored:
            turned = measure_for(mirrored[name], question.setup.side, known[name])
            yield f"{kind.line(known[name])}; in the trade's direction: {turned:g}"
        elif name not in _SCANNERS:
            yield kind.line(known[name]) + (_event(question) if name == "hours_to_event" else "")
    if unknown:
        yield f"{'; '.join(unknown)}: unknown"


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
    if told := [f"{name} {value}" for name, value in taken.items() if readings[name].by == "code"]:
        yield f"Readings taken by code: {', '.join(told)}"


def _note(note: Note, masker: Masker) -> str:
    about = "this coin" if note.symbol else "the market"
    kind = "" if note.kind is NoteKind.NEWS else f"{note.kind}, "
    age = (masker.now - note.received) // HOUR
    source, text = (masker.mask(part, note.received) for part in (note.source, note.text))
    return f"on {about} ({kind}{age}h old, from {_quoted(source)}): {_quoted(text)}"


def _headline(item: Headline, masker: Masker) -> str:
    """What its words nominate is not said, as that is the model's to judge."""
    about = "filed under this coin" if coin_of(masker.symbol) in item.coins else "on the market"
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


def _title(setup: Setup, masker: Masker) -> str:
    """An operator's playbook may be called after a coin, as in btc_breakout."""
    playbook = setup.playbook.replace("_", " ")
    if origin(setup) not in BUILT_IN_PLAYBOOKS:
        playbook = masker.without_coins(playbook)
    if setup.counter_signal:
        playbook = f"against a {setup.side.opposite} {playbook} signal"
    return f"{setup.side} {playbook}, scanner score {setup.score} of 100"


def _cascade(setup: Setup) -> str:
    if not setup.facts.cascade:
        return "none"
    way = "in" if setup.facts.cascade == setup.side.sign else "against"
    return f"under way, {way} the trade's direction"


def _summary(setup: Setup, masker: Masker) -> str:
    known = measures(setup)
    funding = f", funding paid {known[Fact.FUNDING]:+.4f}%" if Fact.FUNDING in known else ""
    return (
        f"{_title(setup, masker)}, 4-hour trend {known[Fact.TREND_4H]:+.2f}, "
        f"extension {known[Fact.EXTENSION]:+.2f}, volume {known[Fact.VOLUME_RATIO]:.2f}, "
        f"volatility {known[Fact.VOLATILITY]:.2f}{funding}, cascade {_cascade(setup)}"
    )

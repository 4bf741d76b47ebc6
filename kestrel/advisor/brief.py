"""Writes the brief: one fact a line, in relative terms, with no symbol, price, date or balance."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from kestrel.advisor.masking import mask_names, mask_numbers
from kestrel.domain.context import NOTES_IN_A_BRIEF, LessonText, Note, NoteKind
from kestrel.domain.ruling import CANDIDATE_LETTERS, Question
from kestrel.domain.setup import Setup
from kestrel.domain.text import shortened
from kestrel.domain.times import HOUR
from kestrel.rules.rubric import Fact

MAX_QUOTED = 400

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


@dataclass(frozen=True, slots=True)
class Brief:
    lines: tuple[str, ...]
    facts: frozenset[Fact]
    """Which facts it holds. A reading that rests on another is left out of the request."""
    letters: tuple[str, ...]
    """The candidates that a SWITCH may name."""
    lessons: tuple[str, ...] = ()
    """The ids of its lessons, in their order."""

    @property
    def text(self) -> str:
        return "\n".join(self.lines)


def measures(setup: Setup, named: Mapping[str, float] | None = None) -> dict[Fact, float]:
    """The numbers of a brief, turned so that positive is the trade's direction."""
    facts, sign = setup.facts, setup.side.sign
    known = {
        Fact.TREND_4H: facts.trend_4h * sign,
        Fact.TREND_1H: facts.trend_1h * sign,
        Fact.EXTENSION: facts.extension * sign,
        Fact.RSI: round(50 + (facts.rsi - 50) * sign, 1),
        Fact.VOLUME_RATIO: facts.volume_ratio,
        Fact.VOLATILITY: facts.volatility,
        Fact.FUNDING: None if facts.funding_pct is None else facts.funding_pct * sign,
        Fact.OPEN_INTEREST: (named or {}).get(Fact.OPEN_INTEREST),
        Fact.CASCADE: abs(facts.cascade),
    }
    # Adding zero turns -0.0 into 0.0.
    return {fact: value + 0.0 for fact, value in known.items() if value is not None}


def write_brief(question: Question) -> Brief:
    setup = question.setup
    known = measures(setup, question.facts)
    stop_pct = abs(setup.entry - setup.stop) / setup.entry * 100
    reward = abs(setup.target - setup.entry) / abs(setup.entry - setup.stop)
    candidates = dict(zip(CANDIDATE_LETTERS, question.candidates, strict=False))
    notes = question.notes[:NOTES_IN_A_BRIEF]

    lines = (
        f"Setup: {_title(setup)}",
        f"Stop: {stop_pct:.2f}% away; target: {reward:.1f} times as far",
        f"Market regime: {setup.facts.regime}",
        *(line.format(known[fact]) for fact, line in _LINES.items() if fact in known),
        f"Liquidation cascade: {_cascade(setup)}",
        *(f"Candidate {letter}: {_summary(other)}" for letter, other in candidates.items()),
        *(f"Note {n} {_note(note, question)}" for n, note in enumerate(notes, 1)),
        *(f"Lesson {n}: {_lesson(one, question)}" for n, one in enumerate(question.lessons, 1)),
    )
    facts = frozenset(known) | ({Fact.NOTES} if notes else set())
    return Brief(lines, facts, tuple(candidates), tuple(one.id for one in question.lessons))


def _note(note: Note, question: Question) -> str:
    about = "this coin" if note.symbol else "the market"
    kind = "" if note.kind is NoteKind.NEWS else f"{note.kind}, "
    age = (question.setup.time - note.received) // HOUR
    masked = (_masked(part, question, wary=True) for part in (note.source, note.text))
    source, text = (_quoted(mask_numbers(part)) for part in masked)
    return f"on {about} ({kind}{age}h old, from {source}): {text}"


def _lesson(lesson: LessonText, question: Question) -> str:
    """Its numbers stay: they are levels of the brief's own measures, as it was learned from one."""
    parts = lesson.lesson, lesson.mechanism, lesson.applies_when, lesson.invalid_if
    quoted = (_quoted(_masked(part, question, wary=False)) for part in parts)
    return "{} Mechanism: {} Applies when: {} Invalid if: {}".format(*quoted)


def _masked(text: str, question: Question, wary: bool) -> str:
    others = (*question.universe, *(candidate.symbol for candidate in question.candidates))
    return mask_names(text, question.setup.symbol, others, wary)


def _quoted(text: str) -> str:
    """Cut only after masking, or half a name could get through."""
    return json.dumps(shortened(text, MAX_QUOTED), ensure_ascii=False)


def _title(setup: Setup) -> str:
    playbook = setup.playbook.replace("_", " ")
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
    return (
        f"{_title(setup)}, 4-hour trend {known[Fact.TREND_4H]:+.2f}, "
        f"extension {known[Fact.EXTENSION]:+.2f}, volume {known[Fact.VOLUME_RATIO]:.2f}, "
        f"volatility {known[Fact.VOLATILITY]:.2f}{funding}, cascade {_cascade(setup)}"
    )

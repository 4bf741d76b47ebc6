"""What goes to the advisor and what comes back. Nothing here can hold a price or a size."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from enum import StrEnum

from kestrel.domain.context import (
    Headline,
    LessonLabel,
    LessonText,
    Note,
    NoteKind,
    Report,
    coin_of,
)
from kestrel.domain.facts import Event
from kestrel.domain.setup import Setup

CANDIDATE_LETTERS = ("A", "B", "C")
NO_ADVISOR = "none"
"""The model of a setup that was traded alone."""
MIN_DELTA, MAX_DELTA = -20, 10
OPEN_INTEREST = "open_interest"
"""The fact that holds its change over 24 hours, in percent."""


def clamp_delta(delta: int) -> int:
    return max(MIN_DELTA, min(MAX_DELTA, delta))


class Action(StrEnum):
    PROCEED = "PROCEED"
    VETO = "VETO"
    SWITCH = "SWITCH"


class Outcome(StrEnum):
    APPROVED = "approved"
    VETOED = "vetoed"
    SWITCHED = "switched"
    LOW_CONFIDENCE = "low_confidence"
    BELOW_THRESHOLD = "below_threshold"
    ABSTAINED = "abstained"
    ESCALATED = "escalated"
    ADVISOR_FAILED = "advisor_failed"
    BLOCKED = "blocked"
    ORDER_FAILED = "order_failed"


@dataclass(frozen=True, slots=True)
class Question:
    """Everything from which a brief is written."""

    setup: Setup
    candidates: tuple[Setup, ...] = ()
    facts: Mapping[str, float] = field(default_factory=dict)
    """Named numbers known at the setup's time, besides the scanner's. An unknown one is absent."""
    notes: tuple[Note, ...] = ()
    lessons: tuple[LessonText, ...] = ()
    universe: tuple[str, ...] = ()
    """The symbols being scanned, so that notes and lessons can be cleared of their names."""
    headlines: tuple[Headline, ...] = ()
    """From feeds, best first."""
    event: Event | None = None
    """The next that is scheduled."""
    coin_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """What the exchange and the operator call each coin, for masking."""
    held: bool = False
    """The setup is an open position's, and only `Advice.reports` are wanted."""
    reports: tuple[Report, ...] = ()
    """One for each headline, once they have been read."""
    timeframe: int = 0
    """Of the candles that the setup's features were measured on, where it is known."""

    @property
    def alarming_news(self) -> list[Headline]:
        """Those read as the coin's alarm, and those worded as one that got no valid reading."""
        coin = coin_of(self.setup.symbol)
        return [
            item
            for item, report in zip(self.headlines, self.reports, strict=False)
            if coin in report.alarms
            or (report.event is None and coin in item.coins and item.nominates is not NoteKind.NEWS)
        ]

    @property
    def alarm(self) -> "Cause | None":
        """Why a PROCEED is escalated, on either side."""
        if any(note.alarming for note in self.notes):
            return Cause.ALARMING_NOTE
        return Cause.ALARMING_NEWS if self.alarming_news else None


@dataclass(frozen=True, slots=True)
class Ruling:
    """One valid sample, or what a quorum of them agrees on."""

    action: Action
    reason: str
    score_delta: int
    confidence: float
    switch_to: str | None = None
    """A candidate's letter, for SWITCH only."""
    readings: Mapping[str, str] = field(default_factory=dict)
    lessons: tuple[LessonLabel, ...] = ()


class Cause(StrEnum):
    """Why the advisor's answer cannot be acted on."""

    INVALID = "invalid_samples"
    UNREACHABLE = "provider_unreachable"
    BUDGET = "budget_spent"
    NOT_FROZEN = "not_frozen"
    STALE = "stale_ruling"
    ALARMING_NOTE = "alarming_note"
    ALARMING_NEWS = "alarming_news"
    NARROW_LEAD = "narrow_lead"
    INSUFFICIENT = "insufficient_readings"
    SPLIT_RULING = "split_ruling"
    SPLIT_READING = "split_reading"

    @property
    def alarming(self) -> bool:
        return self in (Cause.ALARMING_NOTE, Cause.ALARMING_NEWS)

    @property
    def outcome(self) -> Outcome:
        if self.alarming or self in (Cause.NARROW_LEAD, Cause.INSUFFICIENT):
            return Outcome.ESCALATED
        if self in (Cause.SPLIT_RULING, Cause.SPLIT_READING):
            return Outcome.ABSTAINED
        return Outcome.ADVISOR_FAILED


@dataclass(frozen=True, slots=True)
class Dispersion:
    """How far the valid samples differ."""

    agreement: Mapping[str, float]
    """The modal share of each field of the reply."""
    distinct_answers: int
    pairwise_disagreement: float


@dataclass(frozen=True, slots=True)
class Usage:
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: Decimal = Decimal(0)

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cost + other.cost,
        )

    def __sub__(self, other: "Usage") -> "Usage":
        return self + Usage(-other.calls, -other.input_tokens, -other.output_tokens, -other.cost)

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


@dataclass(frozen=True, slots=True)
class Advice:
    """The advisor's whole answer. With a `cause`, its ruling (if any) is only for the record."""

    model: str
    ruling: Ruling | None = None
    cause: Cause | None = None
    detail: str = ""
    """Private: may hold a provider's error text."""
    agreement: float | None = None
    dispersion: Dispersion | None = None
    artefact: str | None = None
    served_model: str | None = None
    usage: Usage = Usage()
    """What the samples cost when they were drawn, also where they were read back frozen."""
    brief: str = ""
    reports: tuple[Report, ...] = ()
    """The reader's, one for each of the question's headlines. Empty where none was asked."""
    private_reason: bool = False
    """The model saw one of the operator's notes, which its reason may tell in other words."""

    def __post_init__(self) -> None:
        if self.ruling is None and self.cause is None and not self.reports:
            raise ValueError("advice needs a ruling, or the cause of having none")

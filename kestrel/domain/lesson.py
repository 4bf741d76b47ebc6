"""Lessons, and the studies of results that make, audit and retire them."""

from dataclasses import dataclass
from enum import StrEnum

from kestrel.domain.context import LessonLabel, LessonText
from kestrel.domain.ruling import Usage


class Reach(StrEnum):
    SYMBOL = "symbol"
    GROUP = "group"
    SECTOR = "sector"
    MARKET = "market"


@dataclass(frozen=True, slots=True)
class Scope:
    reach: Reach
    name: str = ""
    """The symbol, or the group's or sector's name in the settings."""

    def __str__(self) -> str:
        return f"{self.reach} {self.name}".strip()


@dataclass(frozen=True, slots=True)
class Lesson:
    """What was learned from a result. Immutable: audits and retirement are stored beside it."""

    text: LessonText
    scope: Scope
    evidence: tuple[str, ...]
    """The ledger's lines that it cited."""
    features: tuple[float, ...]
    """Of the setup that it was learned from, for finding the nearest."""
    decision_id: str
    learned: int
    playbook: str
    parent: str | None = None

    @property
    def id(self) -> str:
        return self.text.id


@dataclass(frozen=True, slots=True)
class Retirement:
    lesson_id: str
    time: int
    why: str
    child: str | None = None


class Effect(StrEnum):
    HELPED = "helped"
    MISLED = "misled"
    OUTWEIGHED = "outweighed"
    MISSED = "missed"
    NEUTRAL = "neutral"
    UNCLEAR = "unclear"


class Fate(StrEnum):
    KEEP = "keep"
    REFINE = "refine"
    RETIRE = "retire"


@dataclass(frozen=True, slots=True)
class LessonAudit:
    """One use of a lesson, judged once its result was known. `fate` is what code really did."""

    use: LessonLabel
    decision_id: str
    time: int
    effect: Effect
    fate: Fate
    r: float
    """The setup's result."""
    evidence: tuple[str, ...] = ()
    """The ledger's lines that it cited."""


@dataclass(frozen=True, slots=True)
class Diagnosis:
    primary_driver: str
    contributing_factors: tuple[str, ...]
    ruling_against_result: str
    worked: tuple[str, ...]
    failed: tuple[str, ...]
    missing_inputs: tuple[str, ...]
    data_lessons: tuple[str, ...]
    """For the operator. They never return to a prompt."""
    category: str | None = None
    """Of the primary driver, in snake_case."""


@dataclass(frozen=True, slots=True)
class Study:
    """The learner's look at one result. Without an explanation, its replies were refused."""

    decision_id: str
    time: int
    artefacts: tuple[str, ...]
    usage: Usage
    explanation: Diagnosis | None = None
    errors: tuple[str, ...] = ()

"""What a brief may carry besides the scanner's facts: context notes and lessons."""

from dataclasses import dataclass
from enum import StrEnum


class NoteKind(StrEnum):
    NEWS = "news"
    HACK = "hack"
    DEPEG = "depeg"
    DELISTING = "delisting"


@dataclass(frozen=True, slots=True)
class Note:
    """Outside text, true from `received` until `expires`. No symbol means the whole market."""

    received: int
    expires: int
    symbol: str | None
    source: str
    text: str
    kind: NoteKind = NoteKind.NEWS


@dataclass(frozen=True, slots=True)
class LessonText:
    """A lesson as a brief shows it."""

    id: str
    lesson: str
    mechanism: str
    applies_when: str
    invalid_if: str


class Label(StrEnum):
    CONFIRMED = "confirmed"
    CONTRADICTED = "contradicted"
    IRRELEVANT = "irrelevant"


@dataclass(frozen=True, slots=True)
class LessonLabel:
    """What the advisor made of one lesson in its brief."""

    id: str
    label: Label
    relied_on: bool

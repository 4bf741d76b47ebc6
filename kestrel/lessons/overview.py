"""The library as an operator sees it: each lesson with its history, and the whole in figures."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import fsum

from kestrel.domain.lesson import Lesson, LessonAudit, Retirement, Study
from kestrel.domain.ruling import Usage
from kestrel.lessons.library import stake

_MOST_SHOWN = 10


@dataclass(frozen=True, slots=True)
class LessonHistory:
    lesson: Lesson
    retirement: Retirement | None
    audits: Sequence[LessonAudit]

    @property
    def effects(self) -> dict[str, int]:
        return _commonest(audit.effect.value for audit in self.audits)

    @property
    def balance(self) -> float:
        return round(fsum(map(stake, self.audits)), 2)


@dataclass(frozen=True, slots=True)
class Overview:
    studies: int
    refused: int
    """Studies whose replies failed the checks twice."""
    usage: Usage
    active: int
    retired: int
    effects: Mapping[str, int]
    most_audited: Sequence[LessonHistory]
    data_lessons: Mapping[str, int]
    missing_inputs: Mapping[str, int]
    drivers: Mapping[str, int] = field(default_factory=dict)
    """The categories of the studies' primary drivers."""


def entries(
    lessons: Iterable[Lesson], retirements: Iterable[Retirement], audits: Iterable[LessonAudit]
) -> list[LessonHistory]:
    retired = {retirement.lesson_id: retirement for retirement in retirements}
    history: dict[str, list[LessonAudit]] = {}
    for audit in audits:
        history.setdefault(audit.use.id, []).append(audit)
    return [LessonHistory(one, retired.get(one.id), history.get(one.id, [])) for one in lessons]


def overview(library: Sequence[LessonHistory], studies: Sequence[Study]) -> Overview:
    explained = [study.explanation for study in studies if study.explanation]
    retired = sum(entry.retirement is not None for entry in library)
    return Overview(
        studies=len(studies),
        refused=len(studies) - len(explained),
        usage=sum((study.usage for study in studies), Usage()),
        active=len(library) - retired,
        retired=retired,
        effects=_commonest(audit.effect.value for entry in library for audit in entry.audits),
        most_audited=sorted(library, key=lambda e: (-len(e.audits), e.lesson.id))[:_MOST_SHOWN],
        data_lessons=_commonest(text for one in explained for text in one.data_lessons),
        missing_inputs=_commonest(text for one in explained for text in one.missing_inputs),
        drivers=_commonest(one.category for one in explained if one.category),
    )


def _commonest(texts: Iterable[str]) -> dict[str, int]:
    return dict(sorted(Counter(texts).items(), key=lambda item: (-item[1], item[0]))[:_MOST_SHOWN])

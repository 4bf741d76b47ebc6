"""A page of the journal at a time, each as quick on a year's journal as on a day's."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import literal_column
from sqlmodel import col, func, select

from kestrel.domain.decision import Decision
from kestrel.domain.engine_state import Performance
from kestrel.domain.lesson import Lesson, Retirement
from kestrel.journal.database import Database
from kestrel.journal.tables import (
    DecisionRow,
    LessonAuditRow,
    LessonRow,
    PerformanceRow,
    RetirementRow,
)


@dataclass(frozen=True, slots=True)
class ListedLesson:
    lesson: Lesson
    retirement: Retirement | None
    effects: Mapping[str, int]


def decisions_page(
    database: Database, asked: bool, skip: int, count: int
) -> list[tuple[int | None, Decision]]:
    """Newest first: those that were put to the advisor, or else every setup."""
    seq, rows = col(DecisionRow.seq), select(DecisionRow.seq, col(DecisionRow.body))
    if asked:
        rows = rows.where(seq.is_not(None)).order_by(seq.desc())
    else:
        rows = rows.order_by(col(DecisionRow.time).desc())
    return [(number, body) for number, body in database.read(rows.offset(skip).limit(count))]


def decision_with_id(database: Database, decision_id: str) -> tuple[int | None, Decision] | None:
    rows = select(DecisionRow.seq, col(DecisionRow.body)).where(DecisionRow.id == decision_id)
    return next(((seq, body) for seq, body in database.read(rows)), None)


def performance_since(database: Database, since: int) -> list[Performance]:
    rows = select(col(PerformanceRow.body)).where(PerformanceRow.time >= since)
    return [point for (point,) in database.read(rows.order_by(col(PerformanceRow.time)))]


def lessons_page(database: Database, retired: bool, skip: int, count: int) -> list[ListedLesson]:
    """Newest first."""
    ended = col(RetirementRow.lesson_id)
    rows = (
        select(col(LessonRow.body), col(RetirementRow.body))
        .outerjoin(RetirementRow, ended == LessonRow.id)
        .where(ended.is_not(None) if retired else ended.is_(None))
        .order_by(literal_column("lesson.rowid").desc())
    )
    found = database.read(rows.offset(skip).limit(count))
    effects = {lesson.id: Counter[str]() for lesson, _ in found}
    kinds = col(LessonAuditRow.lesson_id), col(LessonAuditRow.effect)
    audits = select(*kinds, func.count()).where(kinds[0].in_(effects)).group_by(*kinds)
    for lesson_id, effect, times in database.read(audits):
        effects[lesson_id][effect] = times
    return [ListedLesson(lesson, end, effects[lesson.id]) for lesson, end in found]

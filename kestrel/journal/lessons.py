"""Stores and reads lessons. Writes are staged, so a study and its effects are committed as one."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Integer, column
from sqlmodel import col, func, select

from kestrel.domain.lesson import Effect, Lesson, LessonAudit, Retirement, Study
from kestrel.journal.database import Database
from kestrel.journal.tables import LessonAuditRow, LessonRow, RetirementRow, StudyRow

_ROWID = column("rowid", Integer)


@dataclass(slots=True)
class JournalLessons:
    database: Database
    _seen: int = 0

    def lessons(self) -> list[Lesson]:
        """Every lesson, oldest first."""
        stored = (lesson for (lesson,) in self.database.stream(select(col(LessonRow.body))))
        return sorted(stored, key=lambda lesson: (lesson.learned, lesson.id))

    def new_retirements(self) -> list[Retirement]:
        """The retirements stored since the last call, by any process."""
        rows = select(_ROWID, col(RetirementRow.body)).where(self._seen < _ROWID).order_by(_ROWID)
        found = self.database.read(rows)
        self._seen = found[-1][0] if found else self._seen
        return [retirement for _, retirement in found]

    def weighty_audits(self) -> list[LessonAudit]:
        """The audits in which a lesson helped or misled."""
        weighty = col(LessonAuditRow.effect).in_((Effect.HELPED, Effect.MISLED))
        rows = select(col(LessonAuditRow.body)).where(weighty)
        return [audit for (audit,) in self.database.stream(rows)]

    def audits(self) -> list[LessonAudit]:
        stored = (audit for (audit,) in self.database.stream(select(col(LessonAuditRow.body))))
        return sorted(stored, key=lambda audit: (audit.time, audit.decision_id, audit.use.id))

    def studies(self) -> list[Study]:
        rows = select(col(StudyRow.body)).order_by(col(StudyRow.number))
        return [study for (study,) in self.database.stream(rows)]

    def last_studied(self) -> int:
        number: int | None = self.database.read(select(func.max(StudyRow.number)))[0][0]
        return number or 0

    def add(self, entries: Sequence[Lesson | Retirement | LessonAudit]) -> None:
        stage = self.database.stage
        for entry in entries:
            match entry:
                case Lesson():
                    stage(LessonRow, entry.id, id=entry.id, body=entry)
                case Retirement():
                    stage(RetirementRow, entry.lesson_id, lesson_id=entry.lesson_id, body=entry)
                case LessonAudit():
                    key = {"lesson_id": entry.use.id, "decision_id": entry.decision_id}
                    row = key | {"effect": entry.effect, "body": entry}
                    stage(LessonAuditRow, tuple(key.values()), **row)

    def add_study(self, number: int, study: Study) -> None:
        self.database.stage(StudyRow, number, number=number, body=study)


def copy_lessons(source: Database, target: Database) -> int:
    """Carry a library to another home, with its history. Returns how many lessons it holds."""
    old = JournalLessons(source)
    lessons = old.lessons()
    JournalLessons(target).add([*lessons, *old.new_retirements(), *old.audits()])
    target.commit()
    return len(lessons)

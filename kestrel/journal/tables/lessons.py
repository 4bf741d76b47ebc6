"""The library of lessons. Rows are only added, so the daemon and an operator cannot collide."""

from sqlmodel import Field, SQLModel

from kestrel.domain.lesson import Lesson, LessonAudit, Retirement, Study
from kestrel.journal.tables.body import body


class LessonRow(SQLModel, table=True):
    __tablename__ = "lesson"
    id: str = Field(primary_key=True)
    body: Lesson = Field(sa_column=body(Lesson))


class RetirementRow(SQLModel, table=True):
    __tablename__ = "retirement"
    lesson_id: str = Field(primary_key=True)
    body: Retirement = Field(sa_column=body(Retirement))


class LessonAuditRow(SQLModel, table=True):
    __tablename__ = "lesson_audit"
    lesson_id: str = Field(primary_key=True)
    decision_id: str = Field(primary_key=True)
    effect: str = Field(index=True)
    body: LessonAudit = Field(sa_column=body(LessonAudit))


class StudyRow(SQLModel, table=True):
    __tablename__ = "study"
    number: int = Field(primary_key=True)
    """The studied result's number, so the highest tells where the learner has got to."""
    body: Study = Field(sa_column=body(Study))

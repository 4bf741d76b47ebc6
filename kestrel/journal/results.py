"""Stores and reads results and the shadows' answers. Writes go with the journal's next commit."""

from collections.abc import Iterator

from sqlmodel import col, func, select

from kestrel.domain.decision import Decision
from kestrel.domain.result import DecisionResult, PendingResult, Result, ShadowAnswer
from kestrel.domain.ruling import Advice
from kestrel.domain.setup import Setup
from kestrel.journal.database import Database
from kestrel.journal.tables import (
    DecisionRow,
    PendingResultRow,
    ResultRow,
    ShadowAnswerRow,
)


class ResultStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._number: int = database.read(select(func.max(ResultRow.number)))[0][0] or 0

    def pending_results(self) -> list[PendingResult]:
        end = PendingResultRow.close_by, col(PendingResultRow.closed_by_signal).is_(True)
        rows = select(col(DecisionRow.body), DecisionRow.seq, *end).where(
            col(PendingResultRow.done).is_(False), PendingResultRow.decision_id == DecisionRow.id
        )
        return [PendingResult(*row) for row in self._database.read(rows)]

    def begin(self, pending: PendingResult) -> None:
        self._stage(pending, done=False)

    def end(self, pending: PendingResult, result: Result) -> DecisionResult:
        self._stage(pending, done=True)
        # A report takes its estimate's number, so that the learner studies a setup once.
        number = self._number_of(result.decision_id) if result.reported else None
        if number is None:
            self._number = number = self._number + 1
        self._database.stage(
            ResultRow, number, number=number, decision_id=result.decision_id, body=result
        )
        return DecisionResult(number, pending.seq, pending.decision, result)

    def abandon(self, pending: PendingResult) -> None:
        self._stage(pending, done=True)

    def _number_of(self, key: str) -> int | None:
        rows = self._database.read(select(ResultRow.number).where(ResultRow.decision_id == key))
        return rows[0].number if rows else None

    def _stage(self, pending: PendingResult, done: bool) -> None:
        key = pending.decision.id
        end = {"close_by": pending.close_by, "closed_by_signal": pending.closed_by_signal}
        self._database.stage(PendingResultRow, key, decision_id=key, done=done, **end)


def results_after(
    database: Database, number: int = 0, count: int | None = None
) -> list[DecisionResult]:
    """The next `count` results, or all, that were stored after the one with this number."""
    rows = select(ResultRow.number, DecisionRow.seq, col(DecisionRow.body), col(ResultRow.body))
    rows = rows.where(ResultRow.decision_id == DecisionRow.id, ResultRow.number > number)
    found = database.read(rows.order_by(col(ResultRow.number)).limit(count))
    return [DecisionResult(*row) for row in found]


def newest_results(database: Database) -> Iterator[tuple[Decision, Result]]:
    """Every result with its decision, the last to become known first."""
    rows = select(col(DecisionRow.body), col(ResultRow.body))
    rows = rows.where(ResultRow.decision_id == DecisionRow.id)
    return database.stream(rows.order_by(col(ResultRow.number).desc()))


def decided(database: Database, since: int = 0) -> Iterator[tuple[Decision, Result | None]]:
    """Every decision from `since` on, by time, with its result if it has one."""
    rows = select(col(DecisionRow.body), col(ResultRow.body)).where(DecisionRow.time >= since)
    rows = rows.outerjoin(ResultRow, col(ResultRow.decision_id) == col(DecisionRow.id))
    return database.stream(rows.order_by(col(DecisionRow.time), col(DecisionRow.id)))


def result_of(database: Database, decision_id: str) -> Result | None:
    rows = database.read(select(col(ResultRow.body)).where(ResultRow.decision_id == decision_id))
    return rows[0].body if rows else None


def keep_answer(database: Database, shadow: str, setup: Setup, advice: Advice) -> ShadowAnswer:
    answer, key = ShadowAnswer.of(shadow, setup.id, advice), (shadow, setup.id)
    row = {"shadow": shadow, "decision_id": setup.id, "time": setup.time, "body": answer}
    database.stage(ShadowAnswerRow, key, **row)
    return answer


def answers_since(database: Database, since: int = 0) -> Iterator[ShadowAnswer]:
    order = ShadowAnswerRow.time, ShadowAnswerRow.decision_id, ShadowAnswerRow.shadow
    rows = select(col(ShadowAnswerRow.body)).where(ShadowAnswerRow.time >= since)
    return (row.body for row in database.stream(rows.order_by(*map(col, order))))

"""Stores and reads results. Writes are staged, so they are committed with the journal's own."""

from collections.abc import Iterator
from typing import Any

from sqlmodel import col, func, select

from kestrel.domain.decision import Decision
from kestrel.domain.result import DecisionResult, PendingResult, Result
from kestrel.domain.trade import Trade, TradeState
from kestrel.journal.database import Database
from kestrel.journal.tables import DecisionRow, PendingResultRow, ResultRow, TradeRow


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
        self._number = number = self._number + 1
        self._database.stage(
            ResultRow, number, number=number, decision_id=result.decision_id, body=result
        )
        return DecisionResult(number, pending.seq, pending.decision, result)

    def abandon(self, pending: PendingResult) -> None:
        self._stage(pending, done=True)

    def _stage(self, pending: PendingResult, done: bool) -> None:
        if not self._database.resumable:
            return
        key = pending.decision.id
        end = {"close_by": pending.close_by, "closed_by_signal": pending.closed_by_signal}
        self._database.stage(PendingResultRow, key, decision_id=key, done=done, **end)


def results_after(database: Database, number: int, count: int) -> list[DecisionResult]:
    """The next `count` results that were stored after the one with this number."""
    rows = _decision_results().where(ResultRow.number > number).limit(count)
    return [DecisionResult(*row) for row in database.read(rows)]


def results_since(database: Database, since: int = 0) -> Iterator[DecisionResult]:
    """Those whose setup appeared at `since` or later, in the order of becoming known."""
    return (
        DecisionResult(*row)
        for row in database.stream(_decision_results().where(DecisionRow.time >= since))
    )


def decided(database: Database, since: int = 0) -> Iterator[tuple[Decision, Result | None]]:
    """Every decision from `since` on, by time, with its result if it has one."""
    rows = select(col(DecisionRow.body), col(ResultRow.body)).where(DecisionRow.time >= since)
    rows = rows.outerjoin(ResultRow, col(ResultRow.decision_id) == col(DecisionRow.id))
    return database.stream(rows.order_by(col(DecisionRow.time), col(DecisionRow.id)))


def closed_trades(database: Database) -> Iterator[tuple[int | None, Decision, Trade]]:
    """Each with its decision and that decision's seq, by which they are ordered."""
    rows = select(DecisionRow.seq, col(DecisionRow.body), col(TradeRow.body)).where(
        TradeRow.state == TradeState.CLOSED, TradeRow.decision_id == DecisionRow.id
    )
    return database.stream(rows.order_by(col(DecisionRow.seq)))


def result_of(database: Database, decision_id: str) -> Result | None:
    rows = database.read(select(col(ResultRow.body)).where(ResultRow.decision_id == decision_id))
    return rows[0].body if rows else None


def _decision_results() -> Any:
    rows = select(ResultRow.number, DecisionRow.seq, col(DecisionRow.body), col(ResultRow.body))
    return rows.where(ResultRow.decision_id == DecisionRow.id).order_by(col(ResultRow.number))

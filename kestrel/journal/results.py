"""Stores and reads results. Writes are staged, so they are committed with the journal's own."""

from collections.abc import Iterator
from typing import Any

from sqlmodel import col, func, select

from kestrel.domain.decision import Decision
from kestrel.domain.result import Finding, Result, Watch
from kestrel.domain.trade import Trade, TradeState
from kestrel.journal.database import Database
from kestrel.journal.tables.core import DecisionRow, TradeRow
from kestrel.journal.tables.results import ResultRow, WatchRow


class ResultStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._number: int = database.read(select(func.max(ResultRow.number)))[0][0] or 0

    def watches(self) -> list[Watch]:
        rows = select(col(DecisionRow.body), DecisionRow.seq, WatchRow.close_by).where(
            col(WatchRow.done).is_(False), WatchRow.decision_id == DecisionRow.id
        )
        return [Watch(*row) for row in self._database.read(rows)]

    def begin(self, watch: Watch) -> None:
        self._stage(watch, done=False)

    def end(self, watch: Watch, result: Result) -> Finding:
        self._stage(watch, done=True)
        self._number = number = self._number + 1
        self._database.stage(
            ResultRow, number, number=number, decision_id=result.decision_id, body=result
        )
        return Finding(number, watch.seq, watch.decision, result)

    def abandon(self, watch: Watch) -> None:
        self._stage(watch, done=True)

    def _stage(self, watch: Watch, done: bool) -> None:
        key = watch.decision.id
        self._database.stage(WatchRow, key, decision_id=key, close_by=watch.close_by, done=done)


def findings_after(database: Database, number: int, count: int) -> list[Finding]:
    """The next `count` results that were stored after the one with this number."""
    rows = _findings().where(ResultRow.number > number).limit(count)
    return [Finding(*row) for row in database.read(rows)]


def findings(database: Database, since: int = 0) -> Iterator[Finding]:
    """Those whose setup appeared at `since` or later, in the order of becoming known."""
    return (Finding(*row) for row in database.stream(_findings().where(DecisionRow.time >= since)))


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


def _findings() -> Any:
    rows = select(ResultRow.number, DecisionRow.seq, col(DecisionRow.body), col(ResultRow.body))
    return rows.where(ResultRow.decision_id == DecisionRow.id).order_by(col(ResultRow.number))

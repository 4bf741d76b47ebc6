"""The journal's lists as the console narrows, sorts and totals them, a page at a time."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Float, Integer, cast, literal_column
from sqlmodel import col, func, select

from kestrel.domain.decision import Decision
from kestrel.domain.errors import InputError
from kestrel.domain.ruling import Outcome
from kestrel.domain.times import DAY, MINUTE
from kestrel.domain.trade import TradeState
from kestrel.journal.database import Database
from kestrel.journal.queries import decision_field
from kestrel.journal.tables import DecisionRow, TradeRow
from kestrel.reports.trades import trade_row
from kestrel.system.clock import wall_time


def _of_trade(path: str) -> ColumnElement[Any]:
    return func.coalesce(func.json_extract(col(TradeRow.body), f"$.{path}"), 0)


_GROSS, _FEES, _FUNDING = (cast(_of_trade(name), Float) for name in ("gross", "fees", "funding"))
_NET = _GROSS - _FEES - _FUNDING
_ROW = literal_column("trade.rowid", Integer)
"""Rows that are skipped by it are counted in the index alone."""
_ORDERS = {
    "closed": col(TradeRow.closed),
    "opened": _of_trade("opened"),
    "symbol": _of_trade("plan.symbol"),
    "net": _NET,
}


class Total(NamedTuple):
    trades: int
    wins: float
    costs: float
    net: float


_kept: dict[object, Total] = {}


@dataclass(frozen=True, slots=True)
class TradeList:
    """The trades closed from `since` up to `until`. Open ones lead a list that has no end."""

    since: int
    until: int | None
    sort: str
    """A key of `_ORDERS`, with a minus for the highest first."""

    def page(self, database: Database, skip: int, count: int) -> list[dict[str, Any]]:
        if (key := _ORDERS.get(self.sort.removeprefix("-"))) is None:
            raise InputError(f"Trades are sorted by {', '.join(_ORDERS)}.")
        order = (key.desc(), _ROW.desc()) if self.sort.startswith("-") else (key, _ROW)
        ids = select(_ROW).select_from(TradeRow)
        live = col(TradeRow.state).in_([s for s in TradeState if not (s.final or s.pending)])
        held = [] if self.until else database.read(ids.where(live).order_by(*order))
        closed = ids.where(*self._period).order_by(*order).offset(max(0, skip - len(held)))
        wanted = [row[0] for row in (*held[skip:], *database.read(closed.limit(count)))][:count]
        rows = select(_ROW, col(DecisionRow.seq), col(DecisionRow.body), col(TradeRow.body))
        rows = rows.select_from(TradeRow).join(
            DecisionRow, col(TradeRow.decision_id) == DecisionRow.id
        )
        found = {
            row: trade_row(*rest) for row, *rest in database.read(rows.where(_ROW.in_(wanted)))
        }
        return [found[row] for row in wanted if row in found]

    def total(self, database: Database) -> Total:
        """It reads every trade, so it is kept until one closes, and for a minute at most."""
        count = database.read(select(func.count()).where(*self._period))[0][0]
        key = database.path, self.since, self.until, count, wall_time() // MINUTE
        if (total := _kept.get(key)) is None:
            sums = (func.total(each) for each in (_NET > 0, _FEES + _FUNDING, _NET))
            total = Total(*database.read(select(func.count(), *sums).where(*self._period))[0])
            _kept.clear()
            _kept[key] = total
        return total

    @property
    def _period(self) -> tuple[ColumnElement[bool], ...]:
        return col(TradeRow.closed) >= self.since, col(TradeRow.closed) < (self.until or 2**62)


def funnel_page(
    database: Database, day: int, stage: str, cause: str, skip: int, count: int
) -> list[tuple[int | None, Decision]]:
    """The setups behind one count of a day's funnel, newest first."""
    outcome, limit, model, approves = map(
        decision_field, ("outcome", "limit", "advice.model", "approves")
    )
    time, traded = col(DecisionRow.time), outcome == Outcome.APPROVED
    that_day, found = (time >= day) & (time < day + DAY), approves.is_(None)
    let_go = select(approves).where(that_day, traded, ~found).correlate(None)
    stages = {
        "found": found,
        "blocked": found & model.is_(None),
        "asked": found & model.is_not(None),
        "refused": found & model.is_not(None) & ~traded & col(DecisionRow.seq).not_in(let_go),
        "traded": traded & decision_field("setup.gate").is_(None),
        "gated": traded & decision_field("setup.gate").is_not(None),
    }
    if stage not in stages:
        raise InputError(f"The funnel's stages are {', '.join(stages)}.")
    rows = select(DecisionRow.seq, col(DecisionRow.body)).where(that_day, stages[stage])
    rows = rows.where(func.coalesce(limit, outcome) == cause) if cause else rows
    return database.read(rows.order_by(time.desc(), col(DecisionRow.id)).offset(skip).limit(count))


def approval_of(database: Database, seq: int, time: int) -> tuple[int | None, Decision] | None:
    """The decision in which the operator let go on an escalation that was made at `time`."""
    rows = select(DecisionRow.seq, col(DecisionRow.body)).where(DecisionRow.time >= time)
    return next(iter(database.read(rows.where(decision_field("approves") == seq).limit(1))), None)

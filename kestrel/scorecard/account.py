"""What the trades did to the account. Deposits and withdrawals are no part of it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from kestrel.domain.engine_state import Performance
from kestrel.domain.market import Floats, Times
from kestrel.domain.setup import Setup
from kestrel.domain.times import DAY
from kestrel.domain.trade import Trade
from kestrel.scorecard.intervals import rounded

Figures = dict[str, Any]
"""Named as in summary.json. One is None where it has no value."""
Bill = tuple[int, float]
"""When the model was paid, and how much."""


class ClosedTrade(NamedTuple):
    decision_id: str
    symbol: str
    playbook: str
    opened: int
    closed: int
    exit: str
    net: float
    """To four places, as in trades.csv, so that a stop-loss at break-even is no win."""
    r: float
    fees: float = 0.0
    funding: float = 0.0

    @classmethod
    def of(cls, setup: Setup, trade: Trade) -> "ClosedTrade":
        times = trade.decided, trade.closed or trade.decided
        sums = map(float, (round(trade.net, 4), trade_r(setup, trade), trade.fees, trade.funding))
        return cls(trade.decision_id, setup.symbol, setup.playbook, *times, str(trade.exit), *sums)


@dataclass(frozen=True, slots=True, eq=False)
class Curve:
    """The account, hour by hour."""

    time: Times
    balance: Floats
    """As the broker gave it, transfers and all."""
    profit: Floats
    growth: Floats
    """Trading results, compounded."""
    deepest_pct: float = 0.0
    """The worst drawdown that the limit saw, which may lie between two hours."""

    @classmethod
    def of(cls, points: Iterable[Performance]) -> "Curve":
        read = [point for point in points if point.time]
        rows = [(p.time, float(p.equity), float(p.profit), p.index) for p in read]
        time, balance, profit, growth = np.array(rows, np.float64).reshape(-1, 4).T
        # In a later part of an account's life, the worst may have come before it.
        whole = read and not read[0].deepest_pct and read[0].index == read[0].peak
        deepest = read[-1].deepest_pct if whole else 0.0
        return cls(time.astype(np.int64), balance, profit, growth, deepest)

    @property
    def equity(self) -> Floats:
        """The first balance, with what trading has made or lost since."""
        return self.balance[:1] + self.profit - self.profit[:1]

    @property
    def paid_in(self) -> Floats:
        """The first balance, with the transfers since."""
        return self.balance - self.profit + self.profit[:1]

    @property
    def drawdown_pct(self) -> Floats:
        """The drawdown from the highest point ever. Lifting a halt does not reset it."""
        return 100 * (1 - self.growth / np.maximum.accumulate(self.growth))

    @property
    def grown(self) -> float:
        return float(self.growth[-1] / self.growth[0]) if len(self.time) else 1.0

    def daily_returns(self) -> dict[int, float]:
        """With open PnL, by UTC day: for the first, and each that follows one with a reading."""
        if not len(self.time):
            return {}
        ends = dict(zip(((self.time - 1) // DAY).tolist(), self.growth.tolist(), strict=True))
        ends[self.time.item(0) // DAY - 1] = self.growth.item(0)
        return {day: end / ends[day - 1] - 1 for day, end in ends.items() if ends.get(day - 1)}

    def less(self, bills: Sequence[Bill]) -> "Curve":
        """The account with each bill taken off profit and growth, from the next point on."""
        if not bills or len(self.time) < 2:
            return self
        times, costs = np.array(bills).T
        due = np.bincount(1 + self.time[1:-1].searchsorted(times, "right"), costs, len(self.time))
        share = np.divide(due, self.balance, out=np.zeros_like(due), where=self.balance > 0)
        growth = self.growth - (share * self.growth).cumsum()
        return replace(self, profit=self.profit - due.cumsum(), growth=growth)

    def row_at(self, times: Times | list[int]) -> Times:
        return (self.time.searchsorted(times, "right") - 1).clip(0)

    def balance_at(self, times: list[int]) -> list[float]:
        return self.balance[self.row_at(times)].tolist() if len(self.time) else [0.0] * len(times)


def account_pnl(curve: Curve, closed: Sequence[ClosedTrade], bills: Sequence[Bill] = ()) -> Figures:
    """Money is in USDT. The return is compounded, so that a transfer does not change it."""
    start, end = curve.equity[[0, -1]] if len(curve.time) else (0.0, 0.0)
    profit, model_cost = rounded(end - start, 2), _total(cost for _, cost in bills)
    still_open = rounded(end - start - math.fsum(trade.net for trade in closed), 2)
    net = curve.less(bills)
    return {
        "starting_equity": rounded(start, 2),
        "profit": profit,
        "closed_profit": rounded(profit - still_open, 2),
        "open_profit": still_open,
        "model_cost": model_cost,
        "net_profit": rounded(profit - model_cost, 2),
        "return_pct": rounded(100 * (net.grown - 1), 2),
        "max_drawdown_pct": rounded(net.drawdown_pct.max(initial=curve.deepest_pct), 2),
        "trades": len(closed),
        "wins": sum(trade.net > 0 for trade in closed),
        "fees": _total(trade.fees for trade in closed),
        "funding": _total(trade.funding for trade in closed),
        "total_r": rounded(math.fsum(trade.r for trade in closed)),
    }


def trade_r(setup: Setup, trade: Trade) -> Decimal:
    """The trade's net result over what its quantity would have lost at the scanner's stop."""
    return trade.net / (abs(setup.entry - setup.stop) * trade.quantity)


def _total(amounts: Iterable[float]) -> float:
    return rounded(math.fsum(amounts), 2)

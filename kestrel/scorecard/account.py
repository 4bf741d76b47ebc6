"""What the trades did to the account. Deposits and withdrawals are no part of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

import numpy as np

from kestrel.domain.engine_state import Performance
from kestrel.domain.market import Floats, Times
from kestrel.domain.setup import Setup
from kestrel.domain.trade import ZERO, Trade

_CENT = Decimal("0.01")

Bill = tuple[int, Decimal]
"""When the model was paid, and how much."""


@dataclass(frozen=True, slots=True, eq=False)
class Curve:
    """The account, hour by hour."""

    time: Times
    balance: Floats
    """As the broker gave it, transfers and all."""
    profit: Floats
    growth: Floats
    """Trading results, compounded."""

    @classmethod
    def of(cls, points: Iterable[Performance]) -> "Curve":
        rows = [(p.time, float(p.equity), float(p.profit), p.index) for p in points if p.time]
        time, balance, profit, growth = np.array(rows, np.float64).reshape(-1, 4).T
        return cls(time.astype(np.int64), balance, profit, growth)

    @property
    def equity(self) -> Floats:
        """The first balance, with what trading has made or lost since."""
        return self.balance[:1] + self.profit - self.profit[:1]

    @property
    def drawdown_pct(self) -> Floats:
        """The drawdown from the highest point ever. Lifting a halt does not reset it."""
        return 100 * (1 - self.growth / np.maximum.accumulate(self.growth))

    def less(self, bills: Iterable[Bill]) -> "Curve":
        """The account with each bill taken off profit and growth, from the next point on."""
        due = np.zeros(len(self.time))
        for time, cost in bills if len(due) > 1 else ():
            due[1 + self.time[1:-1].searchsorted(time, "right")] += float(cost)
        share = np.divide(due, self.balance, out=np.zeros_like(due), where=self.balance > 0)
        growth = self.growth - (share * self.growth).cumsum()
        return replace(self, profit=self.profit - due.cumsum(), growth=growth)

    def balance_at(self, time: int) -> float:
        row = max(0, int(self.time.searchsorted(time, "right")) - 1)
        return float(self.balance[row]) if len(self.time) else 0.0


@dataclass(frozen=True, slots=True)
class Pnl:
    """Money is in USDT."""

    starting_equity: Decimal
    profit: Decimal
    """After fees and funding, with open positions at their last price."""
    model_cost: Decimal
    net_profit: Decimal
    """`profit` less `model_cost`."""
    return_pct: float
    """Compounded, so that a transfer does not change it. Net of `model_cost`."""
    max_drawdown_pct: float
    """Net of `model_cost`."""
    trades: int
    wins: int
    fees: Decimal
    funding: Decimal


def account_pnl(curve: Curve, closed: Sequence[Trade], bills: Sequence[Bill] = ()) -> Pnl:
    start, end = curve.equity[[0, -1]] if len(curve.time) else (0.0, 0.0)
    profit, net = _cents(Decimal(end - start)), curve.less(bills)
    model_cost = _cents(sum((cost for _, cost in bills), ZERO))
    growth = float(net.growth[-1] / net.growth[0]) if len(net.time) else 1.0
    return Pnl(
        starting_equity=_cents(Decimal(start)),
        profit=profit,
        model_cost=model_cost,
        net_profit=profit - model_cost,
        return_pct=round(100 * (growth - 1), 2) + 0.0,
        max_drawdown_pct=round(float(net.drawdown_pct.max(initial=0)), 2),
        trades=len(closed),
        wins=sum(trade.net > 0 for trade in closed),
        fees=_cents(sum((trade.fees for trade in closed), ZERO)),
        funding=_cents(sum((trade.funding for trade in closed), ZERO)),
    )


def trade_r(setup: Setup, trade: Trade) -> Decimal:
    """The trade's net result over what its quantity would have lost at the scanner's stop."""
    return trade.net / (abs(setup.entry - setup.stop) * trade.quantity)


def _cents(amount: Decimal) -> Decimal:
    return amount.quantize(_CENT) + 0

"""The view of the whole account that entries are sized on. It is complete, or there is none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf

from kestrel.domain.errors import ExchangeError
from kestrel.domain.times import SECOND
from kestrel.domain.trade import Account, Position, Tally, Trade, TradeState
from kestrel.exchanges.ids import trade_id_of
from kestrel.exchanges.port import (
    Balance,
    ExchangePosition,
    OpenOrder,
    Reason,
    if_answered,
    rejected_for,
    together,
)
from kestrel.execution.orders import MOST_FAILURES
from kestrel.execution.protection import covers, is_adoptable, is_adopted
from kestrel.execution.runner import BrokerParts, Runner

_SLOW = "the account could not be read in time"


@dataclass(frozen=True, slots=True)
class AccountView:
    time: int
    balance: Balance
    positions: Mapping[str, ExchangePosition]
    counted: frozenset[str]
    """The trades that were open before the reading began, so that it reflects them."""

    def account(self, runners: Sequence[Runner], tally: Tally, blocked: set[str]) -> Account:
        available, positions = self.balance.available, []
        for runner in runners:
            trade, listed = runner.trade, self.positions.get(runner.symbol)
            mark = (listed.mark if listed else None) or trade.entry_price or trade.plan.price
            if trade.decision_id not in self.counted:
                available -= trade.held * trade.plan.price / trade.plan.leverage
            elif not (listed or covers(replace(runner.view(), seen=runner.seen), trade.held)):
                # Gone with its stop, and not booked yet: the limits must not take that for no loss.
                mark = trade.stop
            positions.append(Position.at(trade, mark))
        return Account(self.balance.equity, available, tuple(positions), tally, frozenset(blocked))


class AccountReader:
    def __init__(self, parts: BrokerParts) -> None:
        self._parts, self._alerts = parts, parts.alerts
        self._view: AccountView | None = None
        self._swept, self._began, self._failures = -1, inf, 0
        self.problem = _SLOW
        """Why there is no fresh view."""
        self.foreign_orders: set[str] = set()
        """The symbols that have one."""

    def fresh(self) -> AccountView | None:
        view, now = self._view, self._parts.clock.now()
        return view if view and abs(now - view.time) <= self._parts.timing.fresh * SECOND else None

    @property
    def overdue(self) -> bool:
        """A reading is under way, and is taking so long that the last view cannot stand for it."""
        return self._parts.clock.now() - self._began >= self._parts.timing.patience * SECOND

    async def read(self, trades: Sequence[Trade]) -> tuple[AccountView, Sequence[OpenOrder]] | None:
        """The view and, where a sweep was due, every open order. None if anything failed."""
        exchange, now = self._parts.exchange, self._parts.clock.now()
        # Sweeps are aligned to the clock, so that one follows each candle's close.
        period = now // max(round(self._parts.timing.sweep * SECOND), 1)
        due = period != self._swept or not self._parts.timing.sweep
        self._began = now
        try:
            # A timestamp that has drifted ahead would keep a lost order valid for longer.
            sweep = [exchange.orders(), if_answered(exchange.server_time())] if due else []
            balance, positions, *orders = await together(
                exchange.balance(), exchange.positions(), *sweep
            )
        except ExchangeError as error:
            self._view, self.problem = None, str(error)
            self._failures += 1
            if self._failures >= MOST_FAILURES or rejected_for(error, Reason.KEY):
                self._alerts.fault("account", f"No entries until the account can be read: {error}")
            return None
        finally:
            self._began = inf
        counted = frozenset(t.decision_id for t in trades if t.state is TradeState.OPEN)
        self._view = AccountView(now, balance, positions, counted)
        self._failures, self.problem = 0, _SLOW
        self._alerts.clear("account")
        if orders:
            self._swept = period
            self._note_foreign([o for o in orders[0] if not _is_a_trades(o, trades)])
        return self._view, orders[0] if orders else ()

    def _note_foreign(self, orders: Sequence[OpenOrder]) -> None:
        found = {o.symbol: o for o in orders if not (trade_id_of(o.client_id) or o.of_position)}
        for symbol in self.foreign_orders - found.keys():
            self._alerts.clear(f"order:{symbol}")
        for symbol, order in sorted(found.items()):
            message = f"{symbol} has an order that Kestrel did not place (id {order.id})."
            advice = "It is left alone, blocks the symbol, and may be in the way of a close."
            self._alerts.fault(f"order:{symbol}", f"{message} {advice}")
        self.foreign_orders = set(found)


def _is_a_trades(order: OpenOrder, trades: Sequence[Trade]) -> bool:
    own = (trade for trade in trades if trade.plan.symbol == order.symbol)
    return any(is_adopted(trade, order) or is_adoptable(trade, order) for trade in own)

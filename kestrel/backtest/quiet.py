"""Finds the next close at which the engine has anything to do. It decides nothing.

In between there is no setup, no trade changes, and equity reaches no peak and no low. Where it is
in doubt it names the close, which only costs time. Whatever else is to act at a close must be
named here.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from kestrel.backtest.scan import Scan
from kestrel.domain.engine_state import EngineState, Performance
from kestrel.domain.market import to_decimal
from kestrel.domain.ports import Broker
from kestrel.domain.setup import Setup
from kestrel.domain.times import DAY, HOUR
from kestrel.domain.trade import Trade
from kestrel.execution.paper import PaperBroker
from kestrel.rules.book import RuleBook
from kestrel.rules.judge import within_reach
from kestrel.scorecard.account import Curve

_NEAR = 1e-7
"""As a share of equity. It covers the error of floats, and the rounding of a loss."""


class QuietCloses:
    def __init__(self, scan: Scan, book: RuleBook, broker: Broker, recorded: bool) -> None:
        """Unless the run is `recorded`, it also passes over what only a journal would miss:
        setups that are sure to be blocked, and lows short of a limit.
        """
        assert isinstance(broker, PaperBroker)
        self._recorded = recorded
        self._broker = broker
        self._scan, self._book, self._limits = scan, book, book.limits
        self._day_floor = 1 - float(book.limits.max_daily_loss_pct) / 100
        self._peak_floor = 1 - float(book.limits.max_drawdown_pct) / 100
        exits = book.exits, *book.exits.playbooks.values()
        self._managed = book.exits.acts_on_alarms or any(
            rules.first_r is not None for rules in exits
        )
        self._growth: dict[int, float] = {}
        """At the closes that were passed over and begin an hour."""

    def next_after(self, at: int, state: EngineState, trades: Sequence[Trade]) -> int:
        """`at` is the place of the close that the engine has just worked."""
        closes, found, last = self._scan.closes, self._scan.found, state.performance
        if self._recorded and at + 1 < len(closes) and closes[at + 1] in found:
            return at + 1
        # A day's losses run from its first close, or from the one before where midnight has none.
        due, legs, cash = (closes[at] // DAY + 1) * DAY, [], float(last.equity)
        for trade in trades:
            changes = self._broker.quiet_until(trade.plan.symbol)
            # Exit rules look at every close.
            if self._managed or changes <= closes[at]:
                return at + 1
            coins = float(trade.held) * trade.plan.side.sign
            prices = self._scan.prices(trade.plan.symbol)
            due, cash = min(due, changes), cash - coins * prices[at]
            legs.append((coins, prices))
        if last.equity <= 0:
            return at + 1
        scale, (low, high) = last.index / float(last.equity), self._band(last, bool(trades))
        for place in range(at + 1, len(closes) - 1):
            close, equity = closes[place], cash
            for coins, prices in legs:
                equity += coins * prices[place]
            if close >= due or not low < equity * scale < high:
                return place
            if (after := closes[place + 1]) // DAY != close // DAY and after % DAY:
                return place
            if close in found and (
                self._recorded or self._may_be_asked(found[close], state, trades)
            ):
                return place
            if close // HOUR != closes[place - 1] // HOUR:
                self._growth[close] = equity * scale if legs else last.index
        return max(at + 1, len(closes) - 1)

    def reading(self, close: int, last: Performance) -> Performance | None:
        """Where a close that is passed over begins an hour. `last` is the reading before."""
        if (index := self._growth.pop(close, None)) is None:
            return None
        gain = last.equity * to_decimal(index / last.index - 1)
        rest = last.peak, last.day_open, last.day_low, last.drawdown_halted
        return Performance(close, last.equity + gain, last.profit + gain, index, *rest)

    def curve(self, readings: Mapping[int, Performance], last: Performance) -> Curve:
        """Only its growth is filled in. `readings` are the engine's, at the closes it worked."""
        closes = np.array(self._scan.closes)
        hours = closes[np.diff(closes // HOUR, prepend=0) != 0].tolist()
        growth = [
            readings[time].index if time in readings else self._growth[time] for time in hours
        ]
        blank = np.zeros(len(hours) + 1)
        return Curve(np.array([*hours, last.time]), blank, blank, np.array([*growth, last.index]))

    def _band(self, last: Performance, moving: bool) -> tuple[float, float]:
        """The growth between which the loss limits have nothing to note."""
        low = 0.0 if last.drawdown_halted else last.peak * self._peak_floor
        if last.day_low > last.day_open * self._day_floor * (1 - _NEAR):
            low = max(low, last.day_open * self._day_floor)
        if self._recorded and moving:
            low = max(low, last.day_low)
        return low * (1 + _NEAR), last.peak * (1 - _NEAR) if moving else math.inf

    def _may_be_asked(
        self, setups: Sequence[Setup], state: EngineState, trades: Sequence[Trade]
    ) -> bool:
        """By the limits that block the most. The engine applies them all."""
        if len(trades) >= self._limits.max_positions:
            return False
        symbols, sides = [t.plan.symbol for t in trades], [t.plan.side for t in trades]
        return any(
            setup.symbol not in symbols
            and sides.count(setup.side) < self._limits.max_positions_per_side
            and within_reach(self._book, setup.score, state.consecutive_veto)
            for setup in setups
        )

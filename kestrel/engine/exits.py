"""Gives the broker its exits: each strategy's own, the exit rules', and the operator's."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from math import isfinite

from kestrel.domain.errors import ExchangeError, InputError
from kestrel.domain.fills import LOOK_AHEAD, NEVER, Costs, ExitLevels
from kestrel.domain.market import to_decimal
from kestrel.domain.ports import Broker, Clock, Market
from kestrel.domain.setup import Setup
from kestrel.domain.text import amount
from kestrel.domain.trade import (
    Adjustment,
    AdjustmentCause,
    AdjustmentState,
    Exit,
    Trade,
    TradeState,
)
from kestrel.journal.journal import Journal
from kestrel.rules.exits import (
    Basis,
    ExitRules,
    Exits,
    judge_edited,
    partial_exit,
    stop_on_tick,
    telling_closes,
    was_asked_for,
)
from kestrel.scanner.exit_signals import ExitSignals, rests_on_own_candles


@dataclass(frozen=True, slots=True)
class ExitManager:
    clock: Clock
    market: Market
    broker: Broker
    journal: Journal
    costs: Costs
    _signalled: dict[str, int] = field(default_factory=dict)
    """By decision: the close at which its exit condition holds, once that is known."""
    _quiet: dict[str, tuple[Exits, str, int]] = field(default_factory=dict)
    """By symbol: the close before which these rules ask nothing new of this decision's trade."""

    async def close_signalled(self, close: int, signals: ExitSignals) -> None:
        """Close each position whose exit condition has held at a close since its setup."""
        live, known = self.journal.live_trades(), self._signalled
        if unknown := [trade for trade in live if trade.decision_id not in known]:
            for key in known.keys() - [trade.decision_id for trade in live]:
                del known[key]
            setups = {trade.decision_id: self.journal.setup_of(trade) for trade in unknown}
            known.update({key: NEVER for key, s in setups.items() if s and not s.exit_when})
            known.update(signals.first(filter(None, setups.values())))
        if due := [trade for trade in live if known.get(trade.decision_id, NEVER) <= close]:
            await self._close_on_signal(due)

    async def close_signalled_early(self, signals: ExitSignals) -> None:
        """The same for the exit conditions that read no other symbol's candles."""
        held = [trade for trade in self.journal.live_trades() if trade.state is TradeState.OPEN]
        setups = filter(None, map(self.journal.setup_of, held))
        times = signals.first(filter(rests_on_own_candles, setups))
        await self._close_on_signal([trade for trade in held if trade.decision_id in times])

    async def _close_on_signal(self, trades: Sequence[Trade]) -> None:
        closing = (self.broker.close(t.plan.symbol, Exit.SIGNAL, t.decision_id) for t in trades)
        await asyncio.gather(*closing)

    async def watch_roi(self) -> None:
        """Close each position that has reached a step of its `roi`, for which no order rests."""
        trades = (
            t for t in self.journal.live_trades() if t.plan.roi and t.state is TradeState.OPEN
        )
        await asyncio.gather(*map(self._watch_roi, trades))

    async def _watch_roi(self, trade: Trade) -> None:
        plan, (_, target) = trade.plan, ExitLevels.of_trade(trade).at(self.clock.now())
        if isfinite(target) and target != float(plan.target or 0):
            # Reconciliation reports an outage, and the next look tries again.
            with suppress(ExchangeError):
                mark = float((await self.market.quote(plan.symbol)).mark)
                if (mark - target) * plan.side.sign >= 0:
                    await self.broker.close(plan.symbol, Exit.TARGET, trade.decision_id)

    def at_close(self, close: int, exits: Exits) -> None:
        """Apply the exit rules for this close. It is idempotent and asks the exchange nothing."""
        for trade in self.journal.live_trades():
            rules, key, quiet = self._quiet.get(trade.plan.symbol, (None, "", 0))
            if close < quiet and rules is exits and key == trade.decision_id:
                continue
            if trade.state is TradeState.OPEN and (setup := self.journal.setup_of(trade)):
                quiet = self._judge(trade, setup, exits.rules_for(setup.playbook), close)
                self._quiet[trade.plan.symbol] = exits, trade.decision_id, quiet

    async def tighten(self, symbol: str, stop: Decimal | None, source: str) -> Trade:
        """Tighten the stop-loss, by default to break-even. Returns the trade as it was before."""
        trade, price = await self._position(symbol)
        side = trade.plan.side
        wanted = stop or self.costs.break_even(side, float(trade.entry_price))
        stop = stop_on_tick(trade, wanted, self.market.instrument(symbol))
        if not trade.tightened_by(stop):
            raise InputError(
                f"A stop-loss only tightens: that of the {symbol} {side} is at "
                f"{amount(trade.stop)}, and {amount(stop)} is no tighter."
            )
        if (price - stop) * side.sign <= 0:
            raise InputError(
                f"{symbol} is at {amount(price)}, so a stop-loss at {amount(stop)} would close the "
                f"{side} at once. If you mean that, use `kestrel close {symbol}`."
            )
        move = Adjustment(self.clock.now(), AdjustmentCause.OPERATOR, price, stop, source=source)
        self.broker.adjust(trade, move)
        return trade

    async def reduce(self, symbol: str, share: Decimal, source: str) -> Trade:
        """`share` is of what is held now. Returns the trade as it was before the move."""
        trade, price = await self._position(symbol)
        if trade.partial_under_way:
            raise InputError(f"A partial exit of {symbol} is still under way: wait for it.")
        size = trade.held * (1 - share)
        move = Adjustment(
            self.clock.now(), AdjustmentCause.OPERATOR, price, size=size, source=source
        )
        move = partial_exit(trade, move, self.market.instrument(symbol))
        if move.state is AdjustmentState.SKIPPED:
            raise InputError(f"Nothing of {symbol} was closed: {move.detail}.")
        self.broker.adjust(trade, move)
        return trade

    def open_trade(self, symbol: str) -> Trade | None:
        trades = (t for t in self.journal.live_trades() if t.state is TradeState.OPEN)
        return next((trade for trade in trades if trade.plan.symbol == symbol), None)

    async def _position(self, symbol: str) -> tuple[Trade, Decimal]:
        if meant := self.open_trade(symbol):
            price = (await self.market.quote(symbol)).mark
            trade = self.open_trade(symbol)
            if trade and trade.held and trade.decision_id == meant.decision_id:
                return trade, price
        raise InputError(f"No position is open in {symbol}: `kestrel status` lists the open ones.")

    def _judge(self, trade: Trade, setup: Setup, rules: ExitRules, close: int) -> int:
        """Returns the next close to judge, where a recorded market shows it."""
        symbol, at_entry = trade.plan.symbol, self.journal.exits_of(trade).rules_for(setup.playbook)
        if rules.first_r is None and at_entry.first_r is None:
            return NEVER
        if (history := self.market.history(symbol)) is None:
            return 0
        basis = Basis.of(setup, float(trade.entry_price), self.costs)
        candles, since = history.candles, max(trade.decided, trade.opened or 0)
        first, end = candles.closed_by(since), candles.closed_by(close)
        if first >= end or candles.time.item(end - 1) + candles.timeframe != close:
            return 0
        closes = candles.close[first:end]
        best = closes.item(closes.argmax() if basis.side.sign > 0 else closes.argmin())
        wanted = judge_edited(at_entry, rules, basis, best, last := closes.item(-1))
        price, size = to_decimal(last), trade.quantity * (1 - wanted.share)
        terms = self.market.instrument(symbol)
        if wanted.stop and trade.tightened_by(stop := stop_on_tick(trade, wanted.stop[0], terms)):
            self.broker.adjust(trade, Adjustment(close, wanted.stop[1], price, stop))
        if size < trade.held and not (trade.partial_under_way or was_asked_for(trade, size)):
            move = Adjustment(close, AdjustmentCause.PARTIAL, price, size=size)
            self.broker.adjust(trade, partial_exit(trade, move, terms))
        if rules is not at_entry:
            return 0
        seen = min(len(candles), end + LOOK_AHEAD)
        telling = (first + at for at in telling_closes(rules, basis, candles.close[first:seen]))
        row = next((row for row in telling if row >= end), seen - 1)
        return candles.time.item(row) + candles.timeframe

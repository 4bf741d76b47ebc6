"""The paper broker: fills with fees, slippage and funding, and finds exits in closed candles."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from kestrel.domain.fills import (
    LOOK_AHEAD,
    NEVER,
    ExitLevels,
    PaperSettings,
    Silence,
    Touch,
    entered_at,
    first_exit,
    funding_per_coin,
    is_liquidated,
)
from kestrel.domain.market import Candles, History, to_decimal
from kestrel.domain.ports import Clock, KillSwitch, Market, TradeStore
from kestrel.domain.times import DAY
from kestrel.domain.trade import (
    ZERO,
    Account,
    Adjustment,
    AdjustmentState,
    Exit,
    Position,
    Trade,
    TradeState,
)
from kestrel.exchanges.port import if_answered

_Changes = dict[str, Any]
"""Fields of a trade."""


@dataclass(eq=False)
class PaperBroker:
    terms: PaperSettings
    clock: Clock
    market: Market
    store: TradeStore
    switch: KillSwitch

    def __post_init__(self) -> None:
        self._open: dict[str, Trade] = {}
        """By symbol. A trade is stored when it changes, and not for being followed further."""
        self._silence = Silence()
        self._quiet_until: dict[str, int] = {}
        """By symbol. A recorded market shows when an open trade next changes."""
        for trade in self.store.live_trades():
            if trade.state.pending:
                self.store.save_trade(trade.rejected("the daemon stopped before the paper fill"))
            else:
                self._open[trade.plan.symbol] = trade

    async def account(self) -> Account:
        tally, now, positions = self.store.tally(), self.clock.now(), []
        equity, margin = self.terms.balance + tally.profit, ZERO
        for trade in self._open.values():
            positions.append(position := Position.at(trade, self._mark(trade, now)))
            equity += position.profit
            margin += trade.held * trade.entry_price / trade.plan.leverage
        return Account(equity, equity - margin, tuple(positions), tally)

    async def enter(self, trade: Trade) -> Trade:
        plan = trade.plan
        if held := self._open.get(plan.symbol):
            if held.decision_id == trade.decision_id:
                return held
            return self._save(trade.rejected(f"not sent: {plan.symbol} already has a position"))
        if reason := self.switch.reason():
            return self._save(trade.rejected(f"halted: {reason}"))
        now, between_closes = self.clock.now(), trade.decided % self.market.timeframe
        opened = replace(
            trade,
            **self._priced(trade, plan.price),
            state=TradeState.OPEN,
            quantity=plan.quantity,
            opened=now,
            followed=max(now, trade.decided) if between_closes else trade.decided,
        )
        return self._save(opened)

    async def reconcile(self) -> None:
        now, quiet = self.clock.now(), self._quiet_until
        for trade in [trade for name, trade in self._open.items() if now >= quiet.get(name, 0)]:
            history = self.market.history(symbol := trade.plan.symbol)
            silent = self._silence.has_lasted(symbol, history, now)
            if (trade := self._follow(trade, now)).state.final:
                continue
            if silent or trade.plan.overdue(now - DAY):
                self._exit(trade, self._mark(trade, now), now, Exit.END_OF_DATA)
            elif history:
                quiet[symbol] = _next_change(trade, history, now)

    async def close(self, symbol: str, why: Exit, decision_id: str | None = None) -> None:
        meant = self._open.get(symbol)
        quote = await if_answered(self.market.quote(symbol))
        await self.reconcile()
        # Another may have taken its place while the quote was fetched.
        if (trade := self._open.get(symbol)) and meant and trade.decision_id == meant.decision_id:
            now = self.clock.now()
            self._exit(trade, quote.mark if quote else self._mark(trade, now), now, why)

    async def await_exits(self, symbols: Collection[str] | None = None) -> None:
        """A paper exit is booked at once."""

    def close_as_of(self, symbol: str, price: Decimal, time: int, why: Exit) -> None:
        """Book a close that was asked for at `time`, unless the candles had ended the trade."""
        if (held := self._open.get(symbol)) and not (trade := self._follow(held, time)).state.final:
            self._exit(trade, price, time, why)

    def adjust(self, trade: Trade, move: Adjustment) -> None:
        """It is done at once, at the price that it was judged by."""
        held = self._open.get(trade.plan.symbol)
        if held is None or held.decision_id != trade.decision_id:
            return
        if not (trade := self._follow(held, move.time)).allows(move):
            return
        state = move.state if move.state.settled else AdjustmentState.DONE
        trade = trade.moved(replace(move, state=state))
        if move.closes:
            self._exit(trade, move.price, move.time, Exit.ALARM)
        elif move.stop and (move.price - move.stop) * trade.plan.side.sign <= 0:
            self._exit(trade, move.price, move.time, Exit.STOP)
        elif move.quantity:
            price = self._slipped(trade, move.price)
            self._save(replace(trade, **self._sold(trade, move.quantity, price)))
        else:
            self._save(trade)

    def _follow(self, trade: Trade, now: int) -> Trade:
        """Book what the candles closed since the last look did to the trade."""
        history, plan, since = self.market.history(trade.plan.symbol), trade.plan, trade.followed
        if not (history and (rows := range(*map(history.candles.closed_by, (since, now))))):
            return trade
        candles = entered_at(history, since, float(trade.entry_price)).candles
        changes: _Changes = {}
        if since == trade.decided and self.terms.fills == "next_open":
            # Priced only now, so that no decision of the entry's own cycle can see the next open.
            changes = self._priced(trade, to_decimal(candles.open.item(rows[0])))
        touch, until = _walk(trade, candles, rows)
        if paid := funding_per_coin(history, plan.side, max(since, trade.decided + 1), until):
            changes["funding"] = trade.funding + to_decimal(paid) * trade.held
        self._open[plan.symbol] = trade = replace(trade, **changes, followed=until)
        if touch:
            return self._exit(trade, to_decimal(touch.price), until, touch.exit)
        return self._save(trade) if changes else trade

    def _priced(self, trade: Trade, price: Decimal) -> _Changes:
        """A part may have been closed already, within the entry's own candle."""
        sign, sold = trade.plan.side.sign, trade.exited_quantity
        price *= 1 + sign * self.terms.slippage_pct / 100
        turnover, gross = price * trade.plan.quantity, trade.gross
        if sold:
            turnover += trade.exit_price * sold
            gross = (trade.exit_price - price) * sold * sign
        fees = turnover * self.terms.fee_pct / 100
        return {"entry_price": price, "gross": gross, "fees": fees}

    def _exit(self, trade: Trade, price: Decimal, time: int, why: Exit) -> Trade:
        sign, margin = trade.plan.side.sign, Decimal(1) / trade.plan.leverage
        if is_liquidated(trade.plan, trade.entry_price, price):
            # Isolated margin: a liquidation takes all of the margin, and no more.
            price, why = trade.entry_price * (1 - sign * margin), Exit.LIQUIDATION
        else:
            price = self._slipped(trade, price)
        sold = self._sold(trade, trade.held, price)
        return self._save(
            replace(trade, **sold, state=TradeState.CLOSED, closed=time, followed=time, exit=why)
        )

    def _slipped(self, trade: Trade, price: Decimal) -> Decimal:
        return price * (1 - trade.plan.side.sign * self.terms.slippage_pct / 100)

    def _sold(self, trade: Trade, quantity: Decimal, price: Decimal) -> _Changes:
        before, exited = trade.exited_quantity, trade.exited_quantity + quantity
        mean = (trade.exit_price * before + price * quantity) / exited if before else price
        return {
            "exited_quantity": exited,
            "exit_price": mean,
            "gross": trade.gross + (price - trade.entry_price) * quantity * trade.plan.side.sign,
            "fees": trade.fees + price * quantity * self.terms.fee_pct / 100,
        }

    def _mark(self, trade: Trade, now: int) -> Decimal:
        """The last close, unless that came before the trade."""
        if history := self.market.history(trade.plan.symbol):
            candles = history.candles
            row = candles.closed_by(now) - 1
            if row >= 0 and candles.time.item(row) + candles.timeframe >= trade.decided:
                return to_decimal(candles.close.item(row))
        return trade.entry_price

    def _save(self, trade: Trade) -> Trade:
        self._quiet_until.pop(trade.plan.symbol, None)
        if trade.state is TradeState.OPEN:
            self._open[trade.plan.symbol] = trade
        elif trade.state is TradeState.CLOSED:
            del self._open[trade.plan.symbol]
        self.store.save_trade(trade)
        return trade


def _walk(trade: Trade, candles: Candles, rows: range) -> tuple[Touch | None, int]:
    """The trade's exit in these rows, if any, and the time up to which that follows it."""
    touch = first_exit(candles, rows, ExitLevels.of_trade(trade))
    return touch, touch.time if touch else candles.time.item(rows[-1]) + candles.timeframe


def _next_change(trade: Trade, history: History, now: int) -> int:
    """Its exit or its next funding, if the candles run on past `now` and it has been priced."""
    candles, settled = history.candles, history.funding.time
    rows = range(candles.closed_by(now), candles.closed_by(trade.plan.close_by or NEVER))
    rows = rows[:LOOK_AHEAD]
    if not rows or trade.followed == trade.decided or candles.time.item(rows[0]) < trade.followed:
        return 0
    _, until = _walk(trade, candles, rows)
    booked = candles.time.item(rows.start - 1) + candles.timeframe
    row = int(settled.searchsorted(booked))
    return min(until, settled.item(row) + 1) if row < len(settled) else until

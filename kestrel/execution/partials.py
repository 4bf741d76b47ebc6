"""Carries out a trade's partial exits, each at most once.

Unlike a close, one that was sent twice would take twice its share. So it is stored as sent before
it goes, and only a definite refusal lets it go again. It protects nothing, and may wait.
"""

from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal

from kestrel.domain.errors import ExchangeError
from kestrel.domain.trade import Adjustment, AdjustmentState, Trade
from kestrel.exchanges.ids import Role, client_id
from kestrel.exchanges.port import OrderStatus, Reason, Rejected
from kestrel.execution.parts import BrokerParts, NextPoll, Stopwatch

Settle = Callable[[Adjustment, AdjustmentState, str], Adjustment]
"""Saves a move's new state, with a detail where there is something to add."""


class Partials:
    def __init__(self, parts: BrokerParts, settle: Settle) -> None:
        self._parts, self._settle = parts, settle
        self._asked: Stopwatch | None = None
        """None after a restart: the price that it was judged by is then too old."""
        self._sent = Stopwatch(parts.clock)

    def asked(self) -> None:
        self._asked = Stopwatch(self._parts.clock)
        self._asked.restart()

    async def step(self, trade: Trade, own: Decimal) -> NextPoll:
        """`own` is the size that the exchange has just shown."""
        if (move := trade.partial_under_way) is None:
            return NextPoll.LATER
        if move.state is AdjustmentState.DUE:
            return await self._send(trade, move, own)
        with suppress(ExchangeError):
            progress = await self._follow(trade, move, self._parts.timing.settle)
            overdue = self._sent.reached(self._parts.timing.lost)
            # The next one is sized by the books, so it is not over until they show it.
            booked = overdue or _shrunk(move, trade.held)
            if progress is None and overdue:
                unknown = "the exchange knows nothing of its order, which is not sent again"
                self._settle(move, AdjustmentState.SKIPPED, unknown)
            elif progress and progress.done and (booked or not progress.filled):
                self._ended(move, progress)
        return NextPoll.LATER

    async def at_rest(self, trade: Trade) -> bool:
        """Once the position is gone. An order left in flight could hit the next one."""
        move = trade.partial_under_way
        if move is None or move.state is AdjustmentState.DUE:
            return True
        progress = None
        with suppress(ExchangeError):
            progress = await self._follow(trade, move, patience=0)
        if progress and progress.done:
            self._ended(move, progress)
        return progress.done if progress else self._sent.reached(self._parts.timing.resend)

    async def _send(self, trade: Trade, move: Adjustment, own: Decimal) -> NextPoll:
        parts, plan = self._parts, trade.plan
        if self._asked is None or self._asked.reached(parts.timing.settle):
            self._settle(move, AdjustmentState.LAPSED, "it could not be sent in time")
        elif _shrunk(move, trade.held):
            self._settle(move, AdjustmentState.LAPSED, "the position had become smaller meanwhile")
        elif own == trade.held and not parts.exchange.pause.left:
            name, move = _name(trade, move), self._settle(move, AdjustmentState.SENT, "")
            if not parts.store.save():
                self._settle(move, AdjustmentState.DUE, "")
                return NextPoll.LATER
            try:
                await parts.exchange.reduce(plan.symbol, plan.side, move.quantity, name)
            except Rejected as refusal:
                if refusal.why in (Reason.BUSY, Reason.CLOCK):
                    self._settle(move, AdjustmentState.DUE, "")
                    return NextPoll.LATER
                if refusal.why is not Reason.DUPLICATE:
                    self._settle(move, AdjustmentState.SKIPPED, str(refusal))
            except ExchangeError:
                pass
            self._sent.restart()
            return NextPoll.NOW
        return NextPoll.LATER

    async def _follow(self, trade: Trade, move: Adjustment, patience: int) -> OrderStatus | None:
        exchange, symbol, name = self._parts.exchange, trade.plan.symbol, _name(trade, move)
        progress = await exchange.status(symbol, name)
        if progress and not progress.done and self._sent.reached(patience):
            with suppress(ExchangeError):
                await exchange.cancel_order(symbol, name)
        return progress

    def _ended(self, move: Adjustment, progress: OrderStatus) -> None:
        if progress.filled:
            short = "" if progress.filled >= move.quantity else "its order filled only in part"
            self._settle(move, AdjustmentState.DONE, short)
        else:
            self._settle(move, AdjustmentState.SKIPPED, "its order ended with nothing filled")


def _shrunk(move: Adjustment, held: Decimal) -> bool:
    """Whether less is held than when it was asked for."""
    return held < (move.size or 0) + move.quantity


def _name(trade: Trade, move: Adjustment) -> str:
    return client_id(trade.id, Role.PARTIAL, trade.moves.index(move))

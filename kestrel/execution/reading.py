"""Reads what `decide` needs to know of one trade. A part that fails is left out of the snapshot."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import TypeVar

from kestrel.domain.errors import ExchangeError
from kestrel.domain.times import HOUR
from kestrel.domain.trade import ZERO, AdjustmentState, TradeState
from kestrel.exchanges.ids import Role
from kestrel.exchanges.port import (
    Exchange,
    ExchangePosition,
    OrderStatus,
    Reason,
    if_answered,
    rejected_for,
    unless,
)
from kestrel.execution.accounting import SLACK, sum_fills
from kestrel.execution.decide import funding_due
from kestrel.execution.orders import OrderState, Since, Snapshot, Step, partial_id
from kestrel.execution.protection import NEW_TERMS, to_look_up

T = TypeVar("T")
_CLOSES_FOLLOWED = 3


@dataclass
class Reading:
    exchange: Exchange
    step: Step
    """The trade and its orders as the reading began. Its snapshot grows as replies come."""
    is_slow: Callable[[], bool]
    error: ExchangeError | None = None
    """The first failure of a read that the trade cannot do without."""

    async def whole(self, on_part: Callable[[Snapshot], object]) -> Snapshot:
        """Read everything. `on_part` hears of the orders without waiting for the rest."""
        blank = self.step.seen

        async def stops() -> None:
            await self.stops()
            on_part(replace(self.step.seen, position=None, statuses={}, fills=None))

        async def statuses() -> None:
            await self._statuses()
            on_part(replace(blank, statuses=self.step.seen.statuses, slow=self.is_slow()))

        if self.step.trade.state.final:
            await (self._fills() if self.step.trade.quantity else self._statuses())
        else:
            await asyncio.gather(stops(), self._position(statuses))
        return replace(self.step.seen, whole=True)

    async def stops(self, hurried: bool = False) -> Snapshot:
        """Read the stop-losses and take-profits: if `hurried`, all in one round trip."""
        step, exchange, symbol = self.step, self.exchange, self.step.symbol
        sent = (order for order in step.orders.sent if order.heard > step.at(Since.TERMS))
        doubted = any(o.refused(*NEW_TERMS) or o.role is Role.BRACKET for o in sent)

        async def read_terms() -> None:
            if doubted or (hurried and step.now - step.at(Since.TERMS) >= step.timing.resend):
                self._show(terms=await if_answered(exchange.instrument(symbol, afresh=True)))

        async def read_list() -> None:
            self._show(listed=await self._needed(exchange.triggers(symbol)))

        if hurried:
            # If the clock has stepped, the next stop-loss must not wait a round trip to learn it.
            await exchange.signing_time(afresh=True)
            await asyncio.gather(read_list(), read_terms(), self._look_up(), self._statuses())
        else:
            await asyncio.gather(read_list(), read_terms())
            await self._look_up()
            # Once it is flat, only the exit's name can depend on that: of an adopted stop-loss.
            adopted = any(move.order_id for move in step.trade.moves)
            over = (self._booked or step.has(Since.CLEARED)) and not adopted
            known = "" if over else step.trade.stop_id
            if known and all(o.id != known for o in step.seen.triggers):
                self._show(fired=bool(await if_answered(exchange.fired(symbol, known))))
        return step.seen

    async def _look_up(self) -> None:
        keys = sorted({key for key in to_look_up(self.step) if any(key)})
        requests = (self.exchange.trigger(self.step.symbol, *key) for key in keys)
        found = await asyncio.gather(*map(if_answered, requests))
        self._show(found=[order for order in found if order])

    @property
    def _booked(self) -> bool:
        """Whether it is flat, and all its fills have been read."""
        totals, flat = self.step.orders.totals, self.step.trade.state is TradeState.SETTLING
        return flat and bool(totals.last_exit) and not totals.held

    async def _position(self, statuses: Callable[[], Awaitable[None]]) -> None:
        step, trade = self.step, self.step.trade
        steady = trade.state is TradeState.OPEN and step.orders.explained
        surely = trade.quantity and not (steady or self._booked)
        early = [self._fills()] if surely else []
        listing = self._needed(self.exchange.positions())
        positions, *_ = await asyncio.gather(listing, statuses(), *early)
        if positions is not None:
            none = ExchangePosition(trade.plan.side, ZERO, ZERO, ZERO, ZERO)
            self._show(position=positions.get(step.symbol, none))
        if not surely and self._needs_fills():
            await self._fills()
        await self._funding()

    def _needs_fills(self) -> bool:
        step, position, entry = self.step, self.step.seen.position, self.step.orders.entry
        if position is None or (step.trade.state.pending and not step.listed):
            return entry.state is OrderState.LOST
        if self._booked:
            return bool(step.listed)
        changed = (step.listed, position.price) != step.orders.explained
        # Where the stop-loss has gone, a position of the same size and price may be another's.
        return changed or step.has(Since.MISSING) or not entry.ended

    async def _statuses(self) -> None:
        trade, orders = self.step.trade, self.step.orders
        followed = [order for order in orders.closes if not order.ended][-_CLOSES_FOLLOWED:]
        names = [order.client_id for order in followed]
        if not orders.entry.ended or orders.entry.state is OrderState.LOST:
            names.append(orders.entry.client_id)
        if (move := trade.partial_under_way) and move.state is AdjustmentState.SENT:
            names.append(partial_id(trade))
        statuses: dict[str, OrderStatus | None] = {}

        async def look_up(name: str) -> None:
            request = self.exchange.status(self.step.symbol, name)
            statuses[name] = await unless(Reason.UNLISTED, request)

        await asyncio.gather(*(if_answered(look_up(name)) for name in names))
        self._show(statuses=statuses)

    async def _fills(self) -> None:
        trade, time = self.step.trade, self.step.seen.time
        if not self.step.seen.synced:
            time = await self.exchange.signing_time()
        since = trade.carried.followed + 1 if trade.carried else trade.decided - SLACK
        until = trade.closed or max(time, trade.decided) + HOUR
        try:
            fills = await self.exchange.fills(self.step.symbol, since, until)
        except ExchangeError as error:
            self._show(delisted=rejected_for(error, Reason.UNLISTED))
            self.error = self.error or (None if self.step.seen.delisted else error)
        else:
            self._show(fills=fills)

    async def _funding(self) -> None:
        """Read all the funding so far, once an hour and when the position has gone."""
        trade, seen = self.step.trade, self.step.seen
        totals = self.step.orders.totals if self._booked else sum_fills(trade, seen.fills or ())
        last = totals.last_exit if not totals.held else None
        due = last or trade.state is TradeState.SETTLING or funding_due(trade, seen.time)
        known = self.step.has(Since.FUNDED) and (self._booked or not last)
        if trade.stray or known or not due:
            return
        old, until = trade.carried, last.time if last else seen.time
        since = old.followed + 1 if old else totals.opened or trade.opened or trade.decided
        paid: Decimal | None = ZERO
        if until > since:
            paid = await if_answered(self.exchange.funding_paid(self.step.symbol, since, until))
        self._show(funding=paid if paid is None or old is None else paid + old.funding)

    def _show(self, **parts: object) -> None:
        self.step.seen = replace(self.step.seen, slow=self.is_slow(), **parts)  # type: ignore[arg-type]

    async def _needed(self, request: Awaitable[T]) -> T | None:
        try:
            return await request
        except ExchangeError as error:
            self.error = self.error or error
            return None

"""Closes Kestrel's own positions from outside the daemon, and writes nothing but orders.

The closes carry the ids by which a daemon, now or at its next start, books them as the operator's.
The time is that of the signatures, which the exchange has accepted: one reply could tell any.
"""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal

from kestrel.domain.errors import ExchangeError
from kestrel.domain.setup import Side
from kestrel.domain.times import HOUR, MINUTE
from kestrel.domain.trade import ZERO, Exit, Trade
from kestrel.exchanges.ids import Role, client_id, exit_of, trade_id_of
from kestrel.exchanges.port import Exchange, ExchangePosition, Reason, Rejected, rejected_for
from kestrel.execution.accounting import SLACK, sum_fills
from kestrel.execution.closer import Closer
from kestrel.execution.orphans import LOOK_BACK, Claim, cancel_own, claim
from kestrel.execution.parts import NextPoll, OrderTiming
from kestrel.system.clock import backoff

_MOST_STEPS = 60
_MOST_REFUSALS = 4
_READ_TRIES = 3
_LONG_AGO = 15 * MINUTE
_USUAL = OrderTiming()
_ANY_SIZE = Decimal("Infinity")


@dataclass(frozen=True, slots=True)
class Closed:
    """What became of one symbol's position."""

    symbol: str
    quantity: Decimal = ZERO
    """How much was closed."""
    remaining: Decimal = ZERO
    """How much of Kestrel's is still open."""
    foreign: bool = False
    """All of it is somebody else's, and was left alone."""
    problem: str = ""

    @property
    def ok(self) -> bool:
        return not (self.remaining or self.problem)


class _Uptime:
    def now(self) -> int:
        return int(time.monotonic() * 1000)


async def flatten(
    exchange: Exchange,
    trades: Sequence[Trade] | None,
    symbol: str | None = None,
    timing: OrderTiming = _USUAL,
) -> list[Closed]:
    """`trades` are the journal's live ones, or None. Raises ExchangeError in an outage."""
    by_symbol = {
        trade.plan.symbol: trade for trade in sorted(trades or (), key=lambda t: t.quantity)
    }
    pauses = _after_refusals(timing)
    for tries_left in reversed(range(_READ_TRIES)):
        try:
            positions = await exchange.positions()
            break
        except ExchangeError:
            if not tries_left:
                raise
            await asyncio.sleep(next(pauses))

    async def close(name: str) -> Closed | None:
        if name in positions:
            return await _close(exchange, name, positions[name], by_symbol.get(name), timing)
        if by_symbol[name].state.pending:
            return await _check_entry(exchange, by_symbol[name], timing)
        return await _close_unlisted(exchange, by_symbol[name], timing)

    async def close_behind_stops() -> list[Closed | None]:
        """Neither the journal nor the list may know of a position whose stop is waiting."""
        try:
            orders = await exchange.orders()
        except ExchangeError:
            if trades is None and not positions:
                raise
            return []
        sides = {
            order.symbol: order.closes
            for order in orders
            if order.stop and order.closes and (order.of_position or trade_id_of(order.client_id))
            if order.symbol not in known and symbol in (None, order.symbol)
        }
        return await asyncio.gather(
            *(_close_behind_stop(exchange, name, side, timing) for name, side in sides.items())
        )

    known = positions.keys() | by_symbol.keys()
    results = await asyncio.gather(*(close(n) for n in sorted(known) if symbol in (None, n)))
    if symbol not in known:
        results += await close_behind_stops()
    return sorted(filter(None, results), key=lambda closed: closed.symbol)


def _after_refusals(timing: OrderTiming) -> Iterator[float]:
    """Pauses that outlast OKX's 2-second window, whose allowance a running daemon shares."""
    return backoff(4 * timing.pause, 8 * timing.pause)


async def _close_behind_stop(
    exchange: Exchange, symbol: str, side: Side, timing: OrderTiming
) -> Closed | None:
    """None unless the fills show a position of Kestrel's: a stop can outlive its own."""
    position = ExchangePosition(side, _ANY_SIZE, ZERO, ZERO, ZERO)
    try:
        now = await exchange.signing_time()
        found = await claim(exchange, symbol, position, now - LOOK_BACK, now)
    except ExchangeError as error:
        if rejected_for(error, Reason.UNLISTED):
            return None
        return Closed(symbol, problem=f"it has a stop-loss and no listed position: {error}")
    if not (found and found.quantity):
        return None
    return await _close(exchange, symbol, replace(position, quantity=found.quantity), None, timing)


async def _close_unlisted(exchange: Exchange, trade: Trade, timing: OrderTiming) -> Closed | None:
    """The journal says that it is open, and the list may be wrong. None if it had closed."""
    plan = trade.plan
    position = ExchangePosition(plan.side, trade.held, ZERO, ZERO, ZERO)
    with suppress(ExchangeError):
        found = await claim(
            exchange, plan.symbol, position, trade.decided - SLACK, await exchange.signing_time()
        )
        if found and not found.quantity:
            return None
    return await _close(exchange, plan.symbol, position, trade, timing)


async def _check_entry(exchange: Exchange, trade: Trade, timing: OrderTiming) -> Closed:
    """An entry that was on its way when the halt came may still fill, or have filled unlisted."""
    symbol, name = trade.plan.symbol, client_id(trade.id, Role.ENTRY)
    with suppress(ExchangeError):
        await exchange.cancel_order(symbol, name)
    with suppress(ExchangeError):
        progress = await exchange.status(symbol, name)
        if progress and progress.filled:
            filled = replace(trade, quantity=progress.filled)
            return await _close_unlisted(exchange, filled, timing) or Closed(symbol)
        over = (
            progress.done if progress else await exchange.signing_time() > trade.decided + _LONG_AGO
        )
        if over and symbol not in await exchange.positions():
            return Closed(symbol)
    return Closed(symbol, problem="an entry may still be on its way: run this again in a minute")


async def _close(
    exchange: Exchange,
    symbol: str,
    position: ExchangePosition,
    trade: Trade | None,
    timing: OrderTiming,
) -> Closed:
    try:
        ours = await _whose(exchange, symbol, position, trade)
    except ExchangeError as error:
        return Closed(symbol, problem=f"cannot tell whether it is Kestrel's: {error}")
    if ours is None or not ours.quantity:
        return Closed(symbol, foreign=True)
    if trade and trade.quantity < trade.plan.quantity:
        with suppress(ExchangeError):
            await exchange.cancel_order(symbol, client_id(trade.id, Role.ENTRY))
    left, problem = await _reduce(exchange, symbol, position, ours, timing)
    if not left:
        with suppress(ExchangeError):
            await cancel_own(exchange, await exchange.triggers(symbol), ours.stem)
    return Closed(symbol, max(ours.quantity - left, ZERO), left, problem=problem)


async def _reduce(
    exchange: Exchange, symbol: str, position: ExchangePosition, ours: Claim, timing: OrderTiming
) -> tuple[Decimal, str]:
    """What is left, and why."""
    closer = Closer(exchange, _Uptime(), timing, symbol, ours.stem)
    left, theirs, refusals = ours.quantity, position.quantity - ours.quantity, 0
    closer.shared = theirs > 0
    unread: ExchangeError | None = None
    lagging, pauses = False, _after_refusals(timing)
    for _ in range(_MOST_STEPS):
        if not (unread or lagging):
            poll = await closer.push(position.side, left, Exit.OPERATOR)
            refusals += isinstance(closer.error, Rejected)
        if unread or rejected_for(closer.error, Reason.BUSY):
            await asyncio.sleep(next(pauses))
        elif lagging or poll is not NextPoll.NOW:
            await asyncio.sleep(timing.pause)
        try:
            now, unread = (await exchange.positions()).get(symbol), None
        except ExchangeError as error:
            unread, refusals = error, refusals + 1
        else:
            listed = now.quantity if now and now.side is position.side else ZERO
            if listed:
                left = max(listed - theirs, ZERO)
            else:
                # The stop is cancelled next, so the close itself must confirm an empty list.
                await closer.at_rest()
                left *= not (closer.emptied or rejected_for(closer.error, Reason.UNLISTED))
            if left and closer.emptied and not closer.error:
                # The close filled whole. Another, on a lagging list, could take somebody's part.
                held = await _held_after_close(exchange, symbol, position.side, ours.stem)
                lagging, left = held is None, left if held is None else min(left, held)
        if not left:
            return ZERO, ""
        if refusals >= _MOST_REFUSALS:
            break
    if lagging:
        return left, "the closing order has filled, but the exchange still lists the position"
    return left, str(unread or closer.error or "the closing order has not filled yet")


async def _held_after_close(
    exchange: Exchange, symbol: str, side: Side, stem: str
) -> Decimal | None:
    """By the fills. None where they do not show both the entry and the close."""
    with suppress(ExchangeError):
        now = await exchange.signing_time()
        totals = sum_fills(stem, side, await exchange.fills(symbol, now - LOOK_BACK, now + HOUR))
        if totals.last_exit and exit_of(totals.last_exit.client_id) is Exit.OPERATOR:
            return totals.held
    return None


async def _whose(
    exchange: Exchange, symbol: str, position: ExchangePosition, trade: Trade | None
) -> Claim | None:
    """By the fills; failing those, by the journal or by Kestrel's stop on the position."""
    unread = None
    try:
        now = await exchange.signing_time()
        since = trade.decided - SLACK if trade else now - LOOK_BACK
        if found := await claim(exchange, symbol, position, since, now):
            return found
    except ExchangeError as error:
        unread = error
    if trade and trade.plan.side is position.side:
        filled = trade.held
        if trade.state.pending:
            progress = await exchange.status(symbol, client_id(trade.id, Role.ENTRY))
            filled = progress.filled if progress else ZERO
        if filled:
            return Claim(trade.id, min(filled, position.quantity))
    for order in await exchange.triggers(symbol):
        if order.stop and (stem := trade_id_of(order.client_id)):
            return Claim(stem, min(order.quantity or position.quantity, position.quantity))
    if unread:
        raise unread
    return None

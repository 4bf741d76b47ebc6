"""Closes Kestrel's own positions from outside the daemon, and writes nothing but orders.

The closes carry the ids by which a daemon, now or at its next start, books them as the operator's.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

from kestrel.domain.errors import VenueError
from kestrel.domain.times import MINUTE
from kestrel.domain.trade import ZERO, Exit, Trade
from kestrel.execution.books import SLACK
from kestrel.execution.closing import Closer
from kestrel.execution.ids import Role, client_id, stem_of
from kestrel.execution.parts import Look
from kestrel.execution.strays import LOOK_BACK, Claim, cancel_own, claim
from kestrel.execution.timing import Timing
from kestrel.execution.venue import Holding, Refused, Venue

_MOST_STEPS = 60
_MOST_REFUSALS = 4
_READ_TRIES = 3
_LONG_AGO = 15 * MINUTE
_USUAL = Timing()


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
    venue: Venue, trades: Sequence[Trade] | None, symbol: str | None = None, timing: Timing = _USUAL
) -> list[Closed]:
    """`trades` are the journal's live ones, or None. Raises VenueError if the venue is down."""
    by_symbol = {
        trade.plan.symbol: trade for trade in sorted(trades or (), key=lambda t: t.quantity)
    }
    for tries_left in reversed(range(_READ_TRIES)):
        try:
            holdings = await venue.holdings()
            break
        except VenueError:
            if not tries_left:
                raise
            await asyncio.sleep(timing.pause)
    pending = {name for name, trade in by_symbol.items() if trade.state.pending}
    jobs = (
        _close(venue, name, holdings[name], by_symbol.get(name), timing)
        if name in holdings
        else _check_entry(venue, by_symbol[name])
        for name in sorted(holdings.keys() | pending)
        if symbol in (None, name)
    )
    return list(await asyncio.gather(*jobs))


async def _check_entry(venue: Venue, trade: Trade) -> Closed:
    """An entry that was on its way when the halt came may still fill."""
    symbol, name = trade.plan.symbol, client_id(trade.id, Role.ENTRY)
    with suppress(VenueError):
        await venue.withdraw(symbol, name)
    with suppress(VenueError):
        progress = await venue.progress(symbol, name)
        over = progress.done if progress else await venue.server_time() > trade.decided + _LONG_AGO
        if over and symbol not in await venue.holdings():
            return Closed(symbol)
    return Closed(symbol, problem="an entry may still be on its way: run this again in a minute")


async def _close(
    venue: Venue, symbol: str, holding: Holding, trade: Trade | None, timing: Timing
) -> Closed:
    try:
        ours = await _whose(venue, symbol, holding, trade)
    except VenueError as error:
        return Closed(symbol, problem=f"cannot tell whether it is Kestrel's: {error}")
    if ours is None or not ours.quantity:
        return Closed(symbol, foreign=True)
    if trade and trade.quantity < trade.plan.quantity:
        with suppress(VenueError):
            await venue.withdraw(symbol, client_id(trade.id, Role.ENTRY))
    left, problem = await _reduce(venue, symbol, holding, ours, timing)
    if not left:
        with suppress(VenueError):
            await cancel_own(venue, await venue.triggers(symbol), ours.stem)
    return Closed(symbol, max(ours.quantity - left, ZERO), left, problem=problem)


async def _reduce(
    venue: Venue, symbol: str, holding: Holding, ours: Claim, timing: Timing
) -> tuple[Decimal, str]:
    """What is left, and why."""
    closer = Closer(venue, _Uptime(), timing, symbol, ours.stem)
    left, theirs, refusals = ours.quantity, holding.quantity - ours.quantity, 0
    unread: VenueError | None = None
    for _ in range(_MOST_STEPS):
        if unread is None:
            look = await closer.push(holding.side, left, Exit.OPERATOR)
            refusals += isinstance(closer.error, Refused)
        if unread or look is not Look.NOW:
            await asyncio.sleep(timing.pause)
        try:
            now, unread = (await venue.holdings()).get(symbol), None
        except VenueError as error:
            unread, refusals = error, refusals + 1
        else:
            left = max(now.quantity - theirs, ZERO) if now and now.side is holding.side else ZERO
        if not left:
            return ZERO, ""
        if refusals >= _MOST_REFUSALS:
            break
    return left, str(unread or closer.error or "the closing order has not filled yet")


async def _whose(venue: Venue, symbol: str, holding: Holding, trade: Trade | None) -> Claim | None:
    """By the venue's fills; failing those, by the journal or by Kestrel's stop on the position."""
    unread = None
    try:
        now = await venue.server_time()
        since = trade.decided - SLACK if trade else now - LOOK_BACK
        if found := await claim(venue, symbol, holding, since, now):
            return found
    except VenueError as error:
        unread = error
    if trade and trade.plan.side is holding.side:
        filled = trade.held
        if trade.state.pending:
            progress = await venue.progress(symbol, client_id(trade.id, Role.ENTRY))
            filled = progress.filled if progress else ZERO
        if filled:
            return Claim(trade.id, min(filled, holding.quantity))
    for order in await venue.triggers(symbol):
        if order.stop and (stem := stem_of(order.client_id)):
            return Claim(stem, min(order.quantity or holding.quantity, holding.quantity))
    if unread:
        raise unread
    return None

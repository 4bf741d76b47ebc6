"""What is on the venue that no live trade accounts for: leftovers, and other people's positions.

Whose a thing is follows from client ids alone. What is not Kestrel's is never touched.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

from kestrel.domain.errors import VenueError
from kestrel.domain.times import DAY, HOUR
from kestrel.domain.trade import ZERO, Exit
from kestrel.execution.closing import Closer
from kestrel.execution.ids import Role, client_id, stem_of
from kestrel.execution.ledger import bought_by_others, read_ledger
from kestrel.execution.parts import Parts
from kestrel.execution.venue import Holding, Order, Venue, Why, together, unless

LOOK_BACK = 13 * DAY


@dataclass(frozen=True, slots=True)
class Claim:
    """Kestrel's part of a position, and the id of the trade that opened it."""

    stem: str
    quantity: Decimal


async def waiting(venue: Venue, symbol: str) -> Sequence[Order]:
    """The symbol's stops and targets. A contract that is gone has none."""
    return await unless(Why.UNLISTED, venue.triggers(symbol)) or ()


async def claim(venue: Venue, symbol: str, holding: Holding, since: int, now: int) -> Claim | None:
    """By the last of Kestrel's entries among the fills. None where the fills do not tell."""
    fills = await venue.fills(symbol, since, now + HOUR)
    for fill in reversed(fills):
        stem = stem_of(fill.client_id)
        if stem and fill.client_id == client_id(stem, Role.ENTRY):
            held = read_ledger(stem, fill.side, fills).held
            return Claim(stem, min(held, holding.quantity) * (fill.side is holding.side))
    return Claim("", ZERO) if bought_by_others(holding.side, fills) >= holding.quantity else None


async def cancel_own(venue: Venue, triggers: Iterable[Order], stem: str | None = None) -> bool:
    """One trade's, or all of Kestrel's. Says if there were any: only a new read shows them gone."""
    own = [o for o in triggers if (its := stem_of(o.client_id)) and stem in (None, its)]
    for order in own:
        with suppress(VenueError):
            await venue.cancel(order)
    return bool(own)


class Strays:
    """For symbols without a live trade. The caller holds the symbol's lock."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._closers: dict[str, Closer] = {}
        self.foreign: dict[str, Holding] = {}

    def known(self, symbol: str, holding: Holding | None) -> bool:
        """Whether the symbol is as it was when it was last tidied."""
        before = self.foreign.get(symbol)
        if before is None or holding is None:
            return before is holding
        return (before.quantity, before.price) == (holding.quantity, holding.price)

    async def tidy(self, symbol: str) -> bool:
        """True once nothing of Kestrel's is seen there."""
        venue, alerts = self._parts.venue, self._parts.alerts
        holdings, triggers = await together(venue.holdings(), waiting(venue, symbol))
        holding = holdings.get(symbol)
        if holding and await self._mind_if_ours(symbol, holding, triggers):
            return False
        self._closers.pop(symbol, None)
        alerts.clear(f"stray:{symbol}")
        if holding:
            self.foreign[symbol] = holding
            message = f"{symbol} has a position that Kestrel did not open."
            alerts.fault(
                f"position:{symbol}", f"{message} It is left alone, and blocks the symbol."
            )
        else:
            self.foreign.pop(symbol, None)
            alerts.clear(f"position:{symbol}")
        if await cancel_own(venue, triggers) and any(
            stem_of(order.client_id) for order in await venue.triggers(symbol)
        ):
            raise VenueError("a stop or target that outlived its position is not cancelled yet")
        return True

    async def _mind_if_ours(self, symbol: str, holding: Holding, triggers: Sequence[Order]) -> bool:
        """The journal was lost, or an entry filled after it had been given up."""
        parts, now = self._parts, self._parts.clock.now()
        found = await unless(
            Why.UNLISTED, claim(parts.venue, symbol, holding, now - LOOK_BACK, now)
        )
        stops = [o for o in triggers if o.stop and (o.of_position or stem_of(o.client_id))]
        if found is None and not any(stem_of(stop.client_id) for stop in stops):
            return False
        if found and not found.quantity:
            return False
        message = f"{symbol} has a position with Kestrel's ids that the journal does not know."
        if found is None or any(o.quantity is None or o.quantity >= found.quantity for o in stops):
            advice = f"Its stop is in place; `kestrel close {symbol}` closes it."
            parts.alerts.fault(f"stray:{symbol}", f"{message} {advice}")
            return True
        parts.alerts.fault(f"stray:{symbol}", f"{message} It has no stop, and is being closed.")
        closer = Closer(parts.venue, parts.clock, parts.timing, symbol, found.stem)
        closer = self._closers.setdefault(symbol, closer)
        await closer.push(holding.side, found.quantity, Exit.UNPROTECTED, naked=True)
        if closer.error:
            raise closer.error
        return True

"""What is on the exchange that no live trade accounts for: leftovers, and other people's positions.

Whose a thing is follows from client ids alone. What is not Kestrel's is never touched.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

from kestrel.domain.errors import ExchangeError
from kestrel.domain.times import DAY, HOUR
from kestrel.domain.trade import ZERO, Exit, Trade, TradeState
from kestrel.exchanges.ids import Role, client_id, trade_id_of
from kestrel.exchanges.port import Exchange, ExchangePosition, OpenOrder, Reason, together, unless
from kestrel.execution.accounting import bought_by_others, sum_fills
from kestrel.execution.closer import Closer
from kestrel.execution.parts import BrokerParts

LOOK_BACK = 13 * DAY


@dataclass(frozen=True, slots=True)
class Claim:
    """Kestrel's part of a position, and the id of the trade that opened it."""

    stem: str
    quantity: Decimal


async def waiting(exchange: Exchange, symbol: str) -> Sequence[OpenOrder]:
    """The symbol's stops and targets. A contract that is gone has none."""
    return await unless(Reason.UNLISTED, exchange.triggers(symbol)) or ()


async def claim(
    exchange: Exchange, symbol: str, position: ExchangePosition, since: int, now: int
) -> Claim | None:
    """By the last of Kestrel's entries among the fills. None where the fills do not tell."""
    fills = await exchange.fills(symbol, since, now + HOUR)
    for fill in reversed(fills):
        stem = trade_id_of(fill.client_id)
        if stem and fill.client_id == client_id(stem, Role.ENTRY):
            held = sum_fills(stem, fill.side, fills).held
            return Claim(stem, min(held, position.quantity) * (fill.side is position.side))
    return Claim("", ZERO) if bought_by_others(position.side, fills) >= position.quantity else None


async def cancel_own(
    exchange: Exchange, triggers: Iterable[OpenOrder], stem: str | None = None
) -> bool:
    """One trade's, or all of Kestrel's. Says if there were any: only a new read shows them gone."""
    own = [o for o in triggers if (its := trade_id_of(o.client_id)) and stem in (None, its)]
    await cancel_all(exchange, own)
    return bool(own)


async def cancel_all(exchange: Exchange, orders: Iterable[OpenOrder]) -> None:
    async def cancel(order: OpenOrder) -> None:
        with suppress(ExchangeError):
            await exchange.cancel(order)

    await together(*map(cancel, orders))


def adopted(trade: Trade, order: OpenOrder) -> bool:
    return any(move.order_id == order.id for move in trade.moves)


def adoptable(trade: Trade, order: OpenOrder) -> bool:
    """Whether it is a tighter stop that would close all of the position, and do nothing else."""
    if order.stop is None or trade.state is not TradeState.OPEN:
        return False
    whole = order.quantity is None or order.quantity >= trade.held
    by_hand = order.closes is trade.plan.side and not trade_id_of(order.client_id)
    return by_hand and whole and trade.tightened_by(order.stop)


def disagreement(symbol: str) -> str:
    return (
        f"The exchange lists no position in {symbol}, but its fills show that one is open. "
        "The stop-loss stays until they agree: check the exchange."
    )


class Orphans:
    """For symbols without a live trade. The caller holds the symbol's lock."""

    def __init__(self, parts: BrokerParts) -> None:
        self._parts = parts
        self._closers: dict[str, Closer] = {}
        self.foreign: dict[str, ExchangePosition] = {}
        self.ended: set[str] = set()
        """The ids of trades known to be closed, until their leftovers are gone."""

    def known(self, symbol: str, position: ExchangePosition | None) -> bool:
        """Whether the symbol is as it was when it was last tidied."""
        before = self.foreign.get(symbol)
        if before is None or position is None:
            return before is position
        return (before.quantity, before.price) == (position.quantity, position.price)

    async def tidy(self, symbol: str) -> bool:
        """True once nothing of Kestrel's is seen there."""
        exchange, alerts = self._parts.exchange, self._parts.alerts
        positions, triggers = await together(exchange.positions(), waiting(exchange, symbol))
        position = positions.get(symbol)
        if position and await self._protect_if_ours(symbol, position, triggers):
            return False
        if position is None and await self._fills_show_ours(symbol, triggers):
            alerts.fault(f"stray:{symbol}", disagreement(symbol))
            return False
        self._closers.pop(symbol, None)
        alerts.clear(f"stray:{symbol}")
        if position:
            self.foreign[symbol] = position
            message = f"{symbol} has a position that Kestrel did not open."
            alerts.fault(
                f"position:{symbol}", f"{message} It is left alone, and blocks the symbol."
            )
        else:
            self.foreign.pop(symbol, None)
            alerts.clear(f"position:{symbol}")
        if await cancel_own(exchange, triggers) and any(
            trade_id_of(order.client_id) for order in await exchange.triggers(symbol)
        ):
            raise ExchangeError("a stop or target that outlived its position is not cancelled yet")
        return True

    async def _fills_show_ours(self, symbol: str, triggers: Sequence[OpenOrder]) -> bool:
        """An empty position list is not enough to cancel a stop by."""
        stems = {
            stem for o in triggers if o.stop and (stem := trade_id_of(o.client_id))
        } - self.ended
        if not stems:
            return False
        now = self._parts.clock.now()
        request = self._parts.exchange.fills(symbol, now - LOOK_BACK, now + HOUR)
        fills = await unless(Reason.UNLISTED, request) or ()
        entries = {client_id(stem, Role.ENTRY): stem for stem in stems}
        own = {entries[fill.client_id]: fill.side for fill in fills if fill.client_id in entries}
        return any(sum_fills(stem, side, fills).held for stem, side in own.items())

    async def _protect_if_ours(
        self, symbol: str, position: ExchangePosition, triggers: Sequence[OpenOrder]
    ) -> bool:
        """The journal was lost, or is an old backup."""
        parts, now = self._parts, self._parts.clock.now()
        found = await unless(
            Reason.UNLISTED, claim(parts.exchange, symbol, position, now - LOOK_BACK, now)
        )
        stops = [o for o in triggers if o.stop and (o.of_position or trade_id_of(o.client_id))]
        if found is None and not any(trade_id_of(stop.client_id) for stop in stops):
            return False
        if found and not found.quantity:
            return False
        message = f"{symbol} has a position with Kestrel's ids that the journal does not know."
        if found is None or any(o.quantity is None or o.quantity >= found.quantity for o in stops):
            advice = f"Its stop is in place; `kestrel close {symbol}` closes it."
            parts.alerts.fault(f"stray:{symbol}", f"{message} {advice}")
            return True
        parts.alerts.fault(f"stray:{symbol}", f"{message} It has no stop, and is being closed.")
        closer = Closer(parts.exchange, parts.clock, parts.timing, symbol, found.stem)
        closer = self._closers.setdefault(symbol, closer)
        await closer.push(position.side, found.quantity, Exit.UNPROTECTED, naked=True)
        if closer.error:
            raise closer.error
        return True

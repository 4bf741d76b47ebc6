"""Sees to a symbol that has no live trade: leftover orders, and positions that the journal lacks.

Whose a thing is follows from client ids alone. What is not Kestrel's is never touched.
"""

import asyncio
from collections.abc import Mapping, Sequence
from decimal import Decimal

from kestrel.domain.errors import ExchangeError
from kestrel.domain.times import DAY, HOUR, SECOND
from kestrel.domain.trade import Trade
from kestrel.exchanges.ids import trade_id_of
from kestrel.exchanges.port import ExchangePosition, Fill, Reason, together, unless
from kestrel.execution.accounting import bought_by_others, stray_trade
from kestrel.execution.runner import BrokerParts

LOOK_BACK = 13 * DAY
_ONE_REQUEST, _ALL_HISTORY = 6 * DAY, 85 * DAY

Listed = Mapping[str, ExchangePosition]


class Orphans:
    def __init__(self, parts: BrokerParts) -> None:
        self._parts, self._exchange = parts, parts.exchange
        self.foreign: dict[str, tuple[Decimal, Decimal]] = {}
        """The size and price of each position that is not Kestrel's, when it was last seen to."""
        self.lagging: set[str] = set()
        """The symbols whose list may only still show the position that Kestrel has just closed."""

    async def held_symbols(self, only: str | None) -> tuple[set[str], Listed]:
        """The symbols that may have a position, and the position list. Lists can be blank."""
        exchange = self._exchange
        if only:
            return {only}, await exchange.positions()
        reads = exchange.positions(), exchange.balance(), exchange.orders()
        positions, balance, orders = await together(*reads)
        own = {o.symbol for o in orders if o.stop and (o.of_position or trade_id_of(o.client_id))}
        if balance.margin and not (positions or own):
            now = await self._now()
            own = await exchange.traded_symbols(now - LOOK_BACK, now + HOUR)
        return own | positions.keys(), positions

    async def clean_up(self, symbol: str, ended: set[str], listed: Listed | None) -> Trade | None:
        """Return Kestrel's position there, or else cancel its orders. Raises ExchangeError.

        Given the positions that were just `listed`, it searches the fills whatever the lists show.
        """
        exchange, fills = self._exchange, None
        self.lagging.discard(symbol)
        waiting = exchange.triggers(symbol)
        if listed is None:
            listed, triggers = await together(exchange.positions(), waiting)
        else:
            span = _ONE_REQUEST if symbol in listed else LOOK_BACK
            fills, triggers = await asyncio.gather(self._fills(symbol, span), waiting)
        position, own = listed.get(symbol), [o for o in triggers if trade_id_of(o.client_id)]
        # An empty position list is not enough to cancel a stop-loss by.
        stops = [o for o in triggers if o.stop and (o in own or o.of_position)]
        if fills is None and (position or {trade_id_of(o.client_id) for o in stops} - ended):
            fills = await self._fills(symbol, LOOK_BACK)
        if fills is not None:
            now, read = await self._now(), () if isinstance(fills, ExchangeError) else fills
            if stray := stray_trade(symbol, position, triggers, read, ended, now):
                return stray
            unexplained = position and bought_by_others(position.side, read) < position.quantity
            if unexplained and fills is read:
                fills = await self._fills(symbol, _ALL_HISTORY)
            if isinstance(fills, ExchangeError):
                raise ExchangeError(f"cannot tell whether Kestrel has a position there: {fills}")
            if stray := stray_trade(symbol, position, triggers, fills, ended, now):
                return stray
            since = now - self._parts.timing.disputed * SECOND
            if position and symbol not in self.foreign and _only_own(fills, since):
                self.lagging.add(symbol)
        if symbol not in self.lagging:
            self._note_foreign(symbol, position)
        await asyncio.gather(*map(exchange.cancel, own), return_exceptions=True)
        if own and any(trade_id_of(order.client_id) for order in await exchange.triggers(symbol)):
            raise ExchangeError("a stop or target that outlived its position is not cancelled yet")
        return None

    def _note_foreign(self, symbol: str, position: ExchangePosition | None) -> None:
        if position:
            self.foreign[symbol] = position.quantity, position.price
            message = "that Kestrel did not open. It is left alone, and blocks the symbol."
            self._parts.alerts.fault(f"position:{symbol}", f"{symbol} has a position {message}")
        else:
            self.foreign.pop(symbol, None)
            self._parts.alerts.clear(f"position:{symbol}")

    async def _fills(self, symbol: str, span: int) -> Sequence[Fill] | ExchangeError:
        now = await self._now()
        try:
            request = self._exchange.fills(symbol, now - span, now + HOUR)
            return await unless(Reason.UNLISTED, request) or ()
        except ExchangeError as error:
            return error

    async def _now(self) -> int:
        parts = self._parts
        return parts.clock.now() if parts.synced() else await self._exchange.signing_time()


def _only_own(fills: Sequence[Fill], since: float) -> bool:
    """Whether Kestrel, and nobody else, has traded since then."""
    return {bool(trade_id_of(fill.client_id)) for fill in fills if fill.time > since} == {True}

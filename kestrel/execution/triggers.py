"""Sends one trade's stop-loss or take-profit, under ids that make it safe to send again.

An exchange refuses an id that is in use. So an order whose status is unknown is sent again under
its own id, and is then either placed or shown to exist.
"""

import zlib
from contextlib import suppress
from decimal import Decimal

from kestrel.domain.errors import ExchangeError
from kestrel.domain.market import Instrument, to_step
from kestrel.domain.times import SECOND
from kestrel.domain.trade import ZERO, Exit, Trade
from kestrel.exchanges.ids import Role, client_id, number_of
from kestrel.exchanges.port import OpenOrder, Reason, rejected_for
from kestrel.execution.parts import BrokerParts

_ID_LIFE = 5 * SECOND
"""Where a cancelled order's id is refused too, a refusal proves little: a new id is taken."""


class Trigger:
    def __init__(self, parts: BrokerParts, trade: Trade, leg: Exit) -> None:
        self._parts, self._plan, self._stem, self._leg = parts, trade.plan, trade.id, leg
        self._role = Role.STOP if leg is Exit.STOP else Role.TARGET
        self._wanted = trade.stop if leg is Exit.STOP else trade.plan.target or ZERO
        self._terms: Instrument | None = None
        """Read once an order has been refused, as the tick or the lot may have got coarser."""
        self._number, self._named = 0, 0
        self._sent: tuple[Decimal, Decimal] | None = None
        """The price and the size that go by the present number."""
        self.order_id = trade.stop_id if leg is Exit.STOP else ""
        """Of the one that was last read back."""
        attached = parts.exchange.attaches and parts.exchange.reuses_ids
        self._client_id = client_id(trade.id, Role.BRACKET) if attached else ""

    @property
    def price(self) -> Decimal:
        """Off the tick, it is rounded towards the market."""
        if self._terms is None:
            return self._wanted
        up = (self._leg is Exit.STOP) == (self._plan.side.sign > 0)
        return to_step(self._wanted, self._terms.tick, up)

    def move_to(self, price: Decimal) -> None:
        self._wanted = price

    def size(self, quantity: Decimal) -> Decimal:
        """Off the lot, it is rounded up: a reduce-only order cannot pass the position's size."""
        return self._terms.covering(quantity) if self._terms else quantity

    def is_one(self, order: OpenOrder) -> bool:
        if self._leg is Exit.TARGET:
            return order.target in (self._wanted, self.price)
        return order.stop is not None and (order.stop - self.price) * self._plan.side.sign >= 0

    def fits(self, order: OpenOrder, quantity: Decimal) -> bool:
        return self.is_one(order) and order.quantity in (None, quantity, self.size(quantity))

    def seen(self, order: OpenOrder) -> None:
        self.order_id, self._client_id, self._sent = order.id, "", None
        number = number_of(order.client_id, self._role)
        if self._parts.exchange.reuses_ids and number is not None and order.quantity:
            self._number, self._sent = number, (self.price, order.quantity)

    def change_id(self) -> None:
        """In case the exchange goes on refusing the id of an order that has gone."""
        self._number, self._named = self._number + 1, 0

    async def look_up(self) -> OpenOrder | None:
        """The one last sent, or else the one last read back, if it is waiting."""
        for order_id, name in (("", self._client_id), (self.order_id, "")):
            with suppress(ExchangeError):
                request = self._parts.exchange.trigger
                if (order_id or name) and (
                    order := await request(self._plan.symbol, order_id, name)
                ):
                    return order
        return None

    async def send(self, quantity: Decimal) -> ExchangeError | None:
        """What went wrong. DUPLICATE means that the exchange has taken this very order."""
        content = self.price, self.size(quantity)
        new = self._choose_id(content)
        try:
            await self._parts.exchange.place(self._plan, self._leg, *content, self._client_id)
        except ExchangeError as error:
            if new and rejected_for(error, Reason.DUPLICATE):
                self._sent = None  # It was used before a restart.
            elif rejected_for(error, Reason.INVALID, Reason.TOO_SMALL):
                await self.read_terms()
                if content == (self.price, self.size(quantity)):
                    return error
            else:
                return error
            return await self.send(quantity)
        return None

    async def read_terms(self) -> None:
        with suppress(ExchangeError):
            self._terms = await self._parts.exchange.instrument(self._plan.symbol, True)

    def _choose_id(self, content: tuple[Decimal, Decimal]) -> bool:
        """Says whether it took one that no order should have yet."""
        plan, now, new = self._plan, self._parts.clock.now(), False
        if not self._parts.exchange.reuses_ids:
            if new := content != self._sent or abs(now - self._named) >= _ID_LIFE:
                self._number, self._named = max(self._number + 1, now // SECOND % 10**7), now
        elif content != self._sent:
            # The same order has the same id, also after a restart, and no other order has it.
            planned = plan.stop if self._leg is Exit.STOP else plan.target, plan.quantity
            text = " ".join(str(part.normalize()) for part in content)
            self._number = 0 if content == planned else zlib.crc32(text.encode()) % 10**7 + 1000
        self._sent, self._client_id = content, client_id(self._stem, self._role, self._number)
        return new

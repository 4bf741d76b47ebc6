"""Calls `decide` with snapshots that a test writes, and keeps what it asks for."""

from dataclasses import replace
from decimal import Decimal

from kestrel.domain.setup import Side
from kestrel.domain.times import DAY, SECOND
from kestrel.domain.trade import ZERO, Exit, OrderPlan, Trade, TradeState
from kestrel.exchanges.ids import Role, client_id
from kestrel.exchanges.port import ExchangePosition, Fill, OpenOrder, Rejected
from kestrel.execution.decide import decide
from kestrel.execution.orders import Alert, Cancel, Order, OrderTiming, Snapshot, first_orders

T0 = 1_735_689_600_000 + 600 * SECOND
PLAN = OrderPlan("BTCUSDT", Side.LONG, *map(Decimal, (2, 100, 95, 110)), 3, T0 + 200 * DAY)
INTENT = Trade("a decision", T0, PLAN)
ENTRY_ID = client_id(INTENT.id, Role.ENTRY)


def a_stop(price=95, quantity=2, id="1", name=None):
    name = client_id(INTENT.id, Role.STOP, int(id) - 1) if name is None else name
    return OpenOrder("BTCUSDT", id, name, Decimal(quantity), Decimal(price), closes=Side.LONG)


def a_position(quantity=2, mark=100, liquidation=0):
    return ExchangePosition(Side.LONG, *map(Decimal, (quantity, 100, mark, liquidation)))


def bought(quantity=2, name=ENTRY_ID):
    return Fill(T0, Side.LONG, Decimal(quantity), Decimal(100), ZERO, name)


def sold(price, quantity=2, role=None, cause=None, time=T0 + SECOND):
    name = client_id(INTENT.id, role) if role else ""
    return Fill(time, Side.SHORT, Decimal(quantity), Decimal(price), ZERO, name, cause)


STOP, FLAT = a_stop(), a_position(0, 0)
TARGET = OpenOrder(
    "BTCUSDT", "9", client_id(INTENT.id, Role.TARGET), Decimal(2), None, Decimal(110)
)
SOUND = {"position": a_position(), "listed": [STOP, TARGET], "fills": [bought()], "funding": ZERO}


class Table:
    """A long of 2 at 100, with its stop-loss at 95 and its take-profit at 110, seen once."""

    def __init__(self, entering=False, attaches=False, reuses_ids=True, **plan):
        self.trade, self.now, self.actions = replace(INTENT, plan=replace(PLAN, **plan)), 1.0, []
        if not entering:
            filled = {"quantity": Decimal(2), "entry_price": Decimal(100), "opened": T0}
            self.trade = self.trade.to(TradeState.OPEN, stop_id=STOP.id, **filled)
        self.orders = first_orders(self.trade, attaches, reuses_ids, OrderTiming(), entering)
        self.tick(0) if entering else self.look(
            listed=[STOP, TARGET][: 1 + bool(self.trade.plan.target)]
        )

    @property
    def time(self):
        return T0 + int(self.now * SECOND)

    def tick(self, after, **shown):
        """With nothing shown, this is the guard's call."""
        self.now += after + 0.001
        snapshot = Snapshot(self.time, **shown)
        self.trade, self.orders, actions = decide(self.trade, self.orders, snapshot, self.now)
        self.actions += actions
        return actions

    def look(self, after=0.25, times=1, **changes):
        """A whole reading, which is sound but for the changes."""
        for _ in range(times):
            self.tick(after, asked=self.now + after + 0.0005, whole=True, **SOUND | changes)
        return self

    def reply(self, reply=None):
        """Answer the last order. A `Reason` refuses it."""
        reply = Rejected(reply, "refused") if hasattr(reply, "name") else reply
        self.orders = self.orders.answered(self.sent()[-1], reply, self.now + 0.0001)
        self.tick(0)
        return self

    def sent(self, role=None):
        return [a for a in self.actions if isinstance(a, Order) and role in (None, a.role)]

    @property
    def closes(self):
        return [(o.role, o.quantity) for o in self.sent() if isinstance(o.role, Exit)]

    @property
    def stops(self):
        return [(order.price, order.quantity) for order in self.sent(Role.STOP)]

    @property
    def cancelled(self):
        return {action.order for action in self.actions if isinstance(action, Cancel)}

    def told(self, words):
        return any(isinstance(a, Alert) and words in (a.text or "") for a in self.actions)

    @property
    def halted(self):
        return any(isinstance(action, Alert) and action.halt for action in self.actions)

"""A trade's orders and their states, what the exchange showed of them, and what can be done.

Waits are seconds of a steady clock, whose readings all differ. Times are the exchange's.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from enum import Enum, auto
from math import inf

from kestrel.domain.errors import ExchangeError
from kestrel.domain.market import Instrument
from kestrel.domain.trade import ZERO, Exit, Trade, TradeState
from kestrel.exchanges.ids import Role, client_id, id_number
from kestrel.exchanges.port import (
    ExchangePosition,
    Fill,
    OpenOrder,
    OrderStatus,
    Reason,
    Rejected,
    rejected_for,
)
from kestrel.execution.accounting import FillTotals

MOST_FAILURES = 3
_MOST_KEPT = 16


@dataclass(frozen=True, slots=True)
class OrderTiming:
    pause: float = 0.25
    """Before looking again at something that has not shown up yet."""
    patience: float = 2
    """How long `reconcile` waits for a slow symbol. Its work goes on afterwards."""
    proof: float = 5.5
    """How long a sighting of the stop-loss keeps the guard quiet. Three tries end within 10 s."""
    blind: float = 2
    """Between the guard's orders. A reply that takes longer is slow."""
    resend: float = 6
    """A close not found by then is sent again. Being reduce-only, it cannot open a position."""
    hurry: float = 1
    """The same where there is no stop-loss, and the pause after a second refusal."""
    settle: float = 45
    """A market order still working by then is cancelled, and a fill still unlisted is overdue."""
    lost: float = 90
    """An entry not found by then never arrived: no exchange takes a request over 30 seconds old."""
    lost_if_slow: float = 300
    incomplete: float = 900
    """How long a list is waited for that is known to lack something."""
    disputed: float = 15
    """How long the position list may disagree with the fills before that is a fault."""
    exits: float = 15
    """How long entries wait for the positions that are being closed to be booked."""
    fresh: float = 10
    """The oldest view of the account that an entry may be sized on."""
    sweep: float = 15
    """How often the open orders of the whole account are read, which is costly."""


class OrderState(Enum):
    UNSENT = auto()
    IN_FLIGHT = auto()
    """It was sent, and no look-up has shown it."""
    WORKING = auto()
    FILLED = auto()
    """It has ended with something filled."""
    CANCELLED = auto()
    REJECTED = auto()
    LOST = auto()
    """It has had no definite answer, and is no longer waited for."""


@dataclass(frozen=True, slots=True)
class Order:
    role: Role | Exit
    """An `Exit` is a market close for that reason."""
    client_id: str
    quantity: Decimal
    price: Decimal = ZERO
    """Where it triggers, or a market order's mean fill."""
    state: OrderState = OrderState.IN_FLIGHT
    since: float = 0
    """When it was sent."""
    heard: float = 0
    """When the exchange last said something new of it."""
    error: ExchangeError | None = None
    filled: Decimal = ZERO
    held: Decimal = ZERO
    """Of a close: the position, by the books, when it was sent."""
    id: str = ""
    """Of a stop-loss or take-profit that was read back."""

    @property
    def ended(self) -> bool:
        return self.state not in (OrderState.UNSENT, OrderState.IN_FLIGHT, OrderState.WORKING)

    def refused(self, *whys: Reason) -> bool:
        return rejected_for(self.error, *whys)

    def shown(self, status: OrderStatus, now: float) -> "Order":
        """A market order after the exchange's word on it."""
        ended = OrderState.FILLED if status.filled else OrderState.CANCELLED
        state = ended if status.done else OrderState.WORKING
        return replace(
            self, state=state, filled=status.filled, price=status.price, heard=now, error=None
        )


class Since(Enum):
    """The moments that `Orders` remembers."""

    STARTED = auto()
    IDENTIFIED = auto()
    """This process knows the position on the symbol to be the trade's."""
    HELD = auto()
    LISTED = auto()
    """The position list last showed it."""
    PROVEN = auto()
    """There last was a stop-loss, or nothing to protect."""
    UNPROTECTED = auto()
    """The list and the look-ups last showed no stop-loss for all of it."""
    GONE = auto()
    """A stop-loss that had been read back was first seen to have gone."""
    TERMS = auto()
    SLOW = auto()
    MISSING = auto()
    """No stop-loss of the wanted price and size has been seen since."""
    BEYOND = auto()
    """The mark price has been past a waiting stop-loss since."""
    FOREIGN = auto()
    """The fills show that the whole position is somebody else's."""
    FILLS_LAG = auto()
    DISPUTED = auto()
    FLAT = auto()
    FUNDED = auto()
    """Its funding has been read since it went flat."""
    CLEARED = auto()
    """The list and the look-ups have shown none of its orders since it went flat."""


@dataclass(frozen=True, slots=True)
class Orders:
    """All that is known of a trade besides what is stored. A restart loses it, at no harm."""

    attaches: bool
    reuses_ids: bool
    timing: OrderTiming
    entry: Order
    sent: tuple[Order, ...] = ()
    """The latest of each other role, oldest first. Each attempt at a stop-loss is one."""
    since: Mapping[Since, float] = field(default_factory=dict)
    totals: FillTotals = field(default_factory=FillTotals)
    explained: tuple[Decimal, Decimal] | None = None
    """The size and price of the position that the fills in `totals` add up to."""
    terms: Instrument | None = None
    """Read after a refusal: exchanges change a contract's tick and lot while positions are open."""

    def of(self, role: Role) -> list[Order]:
        return [order for order in self.sent if order.role is role]

    @property
    def closes(self) -> list[Order]:
        return [order for order in self.sent if isinstance(order.role, Exit)]

    def added(self, order: Order) -> "Orders":
        old = [each for each in self.sent if each.role is order.role][: 1 - _MOST_KEPT]
        return replace(self, sent=(*(each for each in self.sent if each not in old), order))

    def changed(self, order: Order) -> "Orders":
        if order.role is Role.ENTRY:
            return replace(self, entry=order)
        key = order.role, order.since
        sent = (order if (each.role, each.since) == key else each for each in self.sent)
        return replace(self, sent=tuple(sent))

    def answered(
        self, order: Order, reply: OrderStatus | ExchangeError | None, now: float
    ) -> "Orders":
        """The orders after the reply to one. None means that it was accepted."""
        if order not in (self.entry, *self.sent):
            return self  # A look-up has overtaken the reply.
        if isinstance(reply, OrderStatus):
            return self.changed(order.shown(reply, now))
        state, duplicate = OrderState.IN_FLIGHT, rejected_for(reply, Reason.DUPLICATE)
        if order.role in (Role.STOP, Role.TARGET):
            # Where a cancelled order's id is refused too, only a second sending shows it there.
            twice = sum(each.client_id == order.client_id for each in self.sent) > 1
            taken = reply is None or (duplicate and (self.reuses_ids or twice))
            state = OrderState.WORKING if taken else OrderState.LOST
        # An entry or a partial exit whose id is in use is there, and is looked up.
        exists = duplicate and order.role in (Role.ENTRY, Role.PARTIAL)
        if isinstance(reply, Rejected) and not (exists or state is OrderState.WORKING):
            state = OrderState.REJECTED
        return self.changed(replace(order, state=state, error=reply, heard=now))


def first_orders(
    trade: Trade, attaches: bool, reuses_ids: bool, timing: OrderTiming, unsent: bool
) -> Orders:
    """The orders of a new intent, if it is `unsent`, or else of a trade that is taken up again."""
    entry = Order(Role.ENTRY, client_id(trade.id, Role.ENTRY), trade.plan.quantity)
    if unsent:
        entry = replace(entry, state=OrderState.UNSENT)
    elif trade.quantity >= trade.plan.quantity or trade.state is TradeState.CLOSED:
        entry = replace(entry, state=OrderState.FILLED, filled=trade.quantity)
    else:
        doubt = ExchangeError("the daemon stopped before the order's status was known")
        entry = replace(entry, filled=trade.quantity, error=doubt)
    since = {Since.IDENTIFIED: 0.0} if unsent or trade.stray else {}
    orders = Orders(attaches, reuses_ids, timing, entry, since=since)
    if move := trade.partial_under_way:
        # The price that it was judged by is too old now, so one that is still due lapses.
        stale = Order(Role.PARTIAL, partial_id(trade), move.quantity, since=-inf)
        orders = orders.added(replace(stale, state=OrderState.UNSENT))
    return orders


def partial_id(trade: Trade) -> str:
    """The client id of the partial exit under way: the same after a restart, and no other's."""
    move = trade.partial_under_way
    assert move
    return client_id(trade.id, Role.PARTIAL, id_number(move.time) + trade.moves.index(move))


@dataclass(frozen=True, slots=True)
class Snapshot:
    """What the exchange showed. None is a part that was not read, or could not be."""

    time: int
    synced: bool = True
    """Whether `time` is the exchange's, and not just this machine's."""
    quiet: bool = False
    """Only what is known to be needed may be sent, as in a rate limit's pause."""
    asked: float | None = None
    """When the reading began. The guard's snapshot has no reading."""
    slow: bool = False
    """Whether the replies took long."""
    whole: bool = False
    """Everything was asked for, and not just the stop-loss."""
    position: ExchangePosition | None = None
    """Of no quantity where the list has none."""
    listed: Sequence[OpenOrder] | None = None
    found: Sequence[OpenOrder] = ()
    """The stop-losses and take-profits that a look-up by id showed waiting."""
    fired: bool = False
    """The stop-loss that was last read back has been triggered."""
    statuses: Mapping[str, OrderStatus | None] = field(default_factory=dict)
    """The market orders by client id. None where the exchange denies one."""
    fills: Sequence[Fill] | None = None
    funding: Decimal | None = None
    delisted: bool = False
    terms: Instrument | None = None

    @property
    def triggers(self) -> list[OpenOrder]:
        """The list with what the look-ups add to it or correct."""
        return [*{order.id: order for order in (*(self.listed or ()), *self.found)}.values()]


@dataclass(frozen=True, slots=True)
class Amend:
    order: OpenOrder
    stop: Decimal | None
    quantity: Decimal | None


@dataclass(frozen=True, slots=True)
class Cancel:
    order: OpenOrder | str
    """A stop-loss or take-profit, or the client id of a market order."""


@dataclass(frozen=True, slots=True)
class Alert:
    fault: str | None
    """The kind of standing fault, or None for an event."""
    text: str | None
    """None clears the fault."""
    halt: str = ""
    """The reason to halt entries with it."""


class Read(Enum):
    """Nothing that was sent is believed until it is read back."""

    AGAIN = auto()
    """All of it, after a short pause."""
    STOPS = auto()
    """The stop-loss alone, at once, whatever other reading is under way."""


Action = Order | Amend | Cancel | Alert | Read


@dataclass(slots=True)
class Step:
    """One call of `decide` while it works: its arguments as they change, and its actions."""

    trade: Trade
    orders: Orders
    seen: Snapshot
    now: float
    actions: list[Action] = field(default_factory=list)

    @property
    def symbol(self) -> str:
        return self.trade.plan.symbol

    @property
    def timing(self) -> OrderTiming:
        return self.orders.timing

    @property
    def listed(self) -> Decimal | None:
        """The size that the position list shows on the trade's side."""
        if (position := self.seen.position) is None:
            return None
        return position.quantity if position.side is self.trade.plan.side else ZERO

    @property
    def at_stake(self) -> Decimal:
        """The most that can be held. Until the entry ends, that is more than was seen to fill."""
        trade = self.trade
        most = trade.quantity if self.orders.entry.ended else trade.plan.quantity
        return max(most, trade.quantity) - trade.exited_quantity

    @property
    def shared(self) -> bool:
        """Whether somebody else has a part in the position."""
        return self.orders.totals.others > 0

    def at(self, moment: Since) -> float:
        return self.orders.since.get(moment, -inf)

    def has(self, moment: Since) -> bool:
        return moment in self.orders.since

    def note(self, moment: Since, time: float) -> None:
        if time > self.at(moment):
            self.orders = replace(self.orders, since={**self.orders.since, moment: time})

    def lasted(self, moment: Since, holds: bool = True) -> float:
        """How long something has held, this being one more sighting. Negative if it does not."""
        if holds and not self.has(moment):
            self.note(moment, self.now)
        elif not holds and self.has(moment):
            since = {key: time for key, time in self.orders.since.items() if key is not moment}
            self.orders = replace(self.orders, since=since)
        return self.now - self.at(moment) if holds else -1

    def send(self, order: Order) -> None:
        order = replace(order, state=OrderState.IN_FLIGHT, since=self.now)
        put = self.orders.changed if order.role is Role.ENTRY else self.orders.added
        self.orders = put(order)
        self.actions.append(order)

    def forget(self, orders: Sequence[Order]) -> None:
        kept = tuple(order for order in self.orders.sent if order not in orders)
        self.orders = replace(self.orders, sent=kept)

    def follow(self, order: Order) -> Order:
        """Take the exchange's word on a market order, and cancel one that works for too long."""
        status = self.seen.statuses.get(order.client_id)
        if status is None or status.filled < order.filled:
            return order
        if not status.done and self.now - order.since >= self.timing.settle:
            self.cancel(order.client_id)
        self.orders = self.orders.changed(order := order.shown(status, self.now))
        return order

    def close(self, why: Exit) -> None:
        self.trade = self.trade.to_close(why)

    def cancel(self, *orders: OpenOrder | str) -> None:
        self.actions += map(Cancel, orders)

    def look_again(self, due: object = True) -> None:
        self.actions += [Read.AGAIN] if due else []

    def alert(self, fault: str | None, text: str | None, halt: str = "") -> None:
        self.actions.append(Alert(fault, text, halt))

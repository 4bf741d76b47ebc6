"""The matching engine and the account behind all three dialects. It is not thread-safe."""

import copy
import heapq
from collections import defaultdict
from decimal import Decimal
from itertools import count

from kestrel.domain.market import to_decimal
from tests.loopback.venue.books import ZERO, Cover, Fill, Filling, Holding, Key, Order, Payment
from tests.loopback.venue.checks import check_order
from tests.loopback.venue.past import Past

CANDLE, FUNDING, LAST = range(3)
"""The order of what falls due at one time."""


def _share_of(quantity, share, lot):
    """The whole may be off the lot, where that has changed since."""
    return quantity if share == 1 else quantity * Decimal(str(share)) // lot * lot


class Exchange:
    def __init__(self, tapes, now, balance):
        self.tapes, self.now, self.wallet = tapes, now, Decimal(balance)
        self.key = Key()
        self.skew = 0
        self.hedge_mode = False
        self.isolated_account = False
        """Bybit sets the margin mode for the whole account."""
        self.margin_obstacles = []
        """Bybit's reasons for not changing that mode."""
        self.leverage_cap = None
        """What Binance allows the account, whatever the contract allows."""
        self.attaches_partial = False
        """OKX since July 2026: an entry that ends partly filled gets its attached exits too."""
        self.account_level = 2
        """OKX's account mode. 3 and 4 have no isolated margin."""
        self.fee_coin = None
        """The name and price of a coin in which Binance and Bybit show fees."""
        self.clash = None
        """Binance's code for a close that meets a waiting reduce-only limit order."""
        self.history_lag = 0
        """How long a fill or a finished order takes to reach the history endpoints."""
        self.archive_lag = 0
        """How much longer a fill or a bill takes to reach OKX's archives."""
        self.list_lag = {}
        """By action (`positions`, `orders`, `order`): how old a state its replies show."""
        self.past = Past()
        self.pieces = 1
        self.filling = Filling()
        self.trigger_filling = Filling()
        self.orders, self.fills, self.payments, self.cover = [], [], [], []
        self.marks = []
        """Every move of a mark price, as its time, symbol and price."""
        self._holdings, self._covered = defaultdict(Holding), {}
        self._ids, self._events = count(1001), []
        for tape in tapes.values():
            self._await_candle(tape)
            self._await_funding(tape)

    @property
    def shown_time(self):
        return self.now + self.skew

    def holding(self, symbol):
        return self._holdings[symbol]

    def held(self):
        return {symbol: held for symbol, held in sorted(self._holdings.items()) if held.size}

    def open_orders(self, symbol=None):
        return [o for o in self.orders if o.open and symbol in (None, o.symbol)]

    def past_fills(self):
        return [fill for fill in self.fills if fill.time + self.history_lag <= self.now]

    def fee_shown(self, fill):
        coin, price = self.fee_coin or ("USDT", 1)
        return fill.fee / price, coin

    def open_profit(self):
        return sum((h.profit(self.tapes[s].mark) for s, h in self.held().items()), ZERO)

    def margin(self):
        return sum((held.margin for held in self.held().values()), ZERO)

    def available(self):
        return self.wallet - self.margin()

    def shadow(self):
        """A copy in which nothing counts, but whose ids are used up all the same."""
        shared = (self._ids, self.tapes)
        return copy.deepcopy(self, {id(part): part for part in shared})

    # Time

    def at(self, time, action, rank=LAST):
        heapq.heappush(self._events, (time, rank, next(self._ids), action))

    @property
    def expecting(self):
        """Whether a late request, a late fill or a test's own action has yet to happen."""
        return any(rank == LAST for _, rank, _, _ in self._events)

    def run_until(self, time):
        while self._events and self._events[0][0] <= time:
            due, _, _, action = heapq.heappop(self._events)
            self.now = max(self.now, due)
            action()
        self.now = max(self.now, time)

    def _await_candle(self, tape):
        if tape.closed < len(tape.candles):
            close = tape.candles.time.item(tape.closed) + tape.candles.timeframe
            self.at(close, lambda: self._walk_candle(tape), rank=CANDLE)

    def _walk_candle(self, tape):
        candles, row = tape.candles, tape.closed
        low, high = candles.low.item(row), candles.high.item(row)
        if tape.trading:
            self.move(tape, to_decimal(candles.open.item(row)), jump=True)
            extremes = (high, low) if self.holding(tape.symbol).size < 0 else (low, high)
            for price in (*extremes, candles.close.item(row)):
                self.move(tape, to_decimal(price))
            tape.closed += 1
            self._await_candle(tape)

    def _await_funding(self, tape):
        row = int(tape.funding.time.searchsorted(self.now, "right"))
        if row < len(tape.funding.time):
            rate = to_decimal(tape.funding.value.item(row))
            due = tape.funding.time.item(row)
            self.at(due, lambda: self._settle_funding(tape, rate), rank=FUNDING)

    def _settle_funding(self, tape, rate):
        if size := self.holding(tape.symbol).size:
            amount = round(-size * tape.mark * rate, 8)
            self.pay(tape.symbol, amount, size=size, price=tape.mark, rate=rate)
        self._await_funding(tape)

    def pay(self, symbol, amount, **funding):
        self.wallet += amount
        self.payments.append(Payment(next(self._ids), self.now, symbol, amount, **funding))

    def move(self, tape, price, mark=None, jump=False):
        """What lies on the way fills at its own level, or after a jump at the new price."""
        start, mark = tape.price, price if mark is None else mark
        self.marks.append((self.now, tape.symbol, mark))
        waiting = [order for order in self.open_orders(tape.symbol) if order.kind != "market"]
        for order in sorted(waiting, key=lambda order: (abs(order.level - start), order.id)):
            if order.open and order.reached(mark if order.on_mark else price):
                tape.price = tape.mark = price if jump else order.level
                if order.conditional:
                    self._trigger(order)
                else:
                    self._fill(order, order.quantity - order.filled, order.price)
        tape.price, tape.mark = price, mark
        held = self.holding(tape.symbol)
        if held.liquidation and (mark - held.liquidation) * held.sign <= 0:
            self.force(tape.symbol, "liquidation", price=tape.on_tick(held.liquidation, held.sign))

    # Orders

    def place(self, order):
        check_order(self, order)
        return self.accept(order)

    def accept(self, order, filling=None):
        order.id, order.created, order.updated = next(self._ids), self.now, self.now
        self.orders.append(order)
        tape = self.tapes[order.symbol]
        if order.kind == "market":
            self._execute(order, filling or self.filling)
        elif order.kind == "limit" and order.reached(tape.touch(order.sign)):
            self._fill(order, order.quantity)
        self._note_cover(order.symbol)
        return order

    def finish(self, order, status="cancelled"):
        for leg in (order, order.twin):
            if leg and leg.open:
                leg.status, leg.updated = status if leg is order else "cancelled", self.now
        if self.attaches_partial and order.filled and not any(leg.id for leg in order.attached):
            for leg in order.attached:
                leg.quantity = leg.quantity and order.filled
            self._attach(order)
        self._note_cover(order.symbol)

    def amend(self, order, trigger, quantity):
        order.trigger, order.updated = trigger, self.now
        for leg in filter(None, (order, order.twin)):
            leg.quantity = quantity
        self._note_cover(order.symbol)

    def force(self, symbol, origin, share=1, price=None):
        """Close a share of a position, past every check."""
        held, tape = self.holding(symbol), self.tapes[symbol]
        if origin in ("liquidation", "delisting"):
            for order in self.open_orders(symbol):
                self.finish(order)
        if quantity := _share_of(abs(held.size), share, tape.terms.lot):
            order = Order(symbol, -held.sign, quantity, reduce_only=True, origin=origin)
            order.id, order.created = next(self._ids), self.now
            self.orders.append(order)
            self._fill(order, quantity, price)

    def _execute(self, order, filling):
        lot = self.tapes[order.symbol].terms.lot
        self._fill(order, _share_of(order.quantity, filling.share, lot))
        if order.open and filling.rest_after is None:
            self.finish(order, "expired")
        elif order.open:
            due = self.now + filling.rest_after
            self.at(due, lambda: order.open and self._fill(order, order.quantity - order.filled))

    def _trigger(self, order):
        held = self.holding(order.symbol)
        closing = order.reduce_only or order.quantity is None
        if closing and held.sign != -order.sign:
            self.finish(order, "rejected")
            return
        quantity = order.quantity or abs(held.size)
        quantity = min(quantity, abs(held.size)) if closing else quantity
        order.child = Order(order.symbol, order.sign, quantity, parent=order, origin=order.origin)
        order.child.reduce_only, order.child.price = closing, order.price
        order.child.kind = "market" if order.price is None else "limit"
        order.status, order.updated = "triggered", self.now
        self.accept(order.child, self.trigger_filling)
        self.finish(order)

    def _fill(self, order, quantity, price=None):
        tape, held = self.tapes[order.symbol], self.holding(order.symbol)
        room = abs(held.size) if held.sign == -order.sign else ZERO
        cut = order.reduce_only and quantity > room
        quantity = room if cut else quantity
        if price is None:
            slipped = tape.touch(order.sign) * (1 + order.sign * tape.terms.slippage_pct / 100)
            price = tape.on_tick(slipped, order.sign)
        piece = quantity / self.pieces // tape.terms.lot * tape.terms.lot
        for part in [piece] * (self.pieces - 1) + [quantity - piece * (self.pieces - 1)]:
            if part:
                self._book(order, part, price)
        if order.filled == order.quantity or cut:
            order.status = "filled" if order.filled == order.quantity else "expired"
        if order.filled and (order.attach_early or order.status == "filled"):
            self._attach(order)
        if not held.size:
            for other in self.open_orders(order.symbol):
                if other.tied and quantity:
                    self.finish(other, "expired")
        self._note_cover(order.symbol)

    def _attach(self, order):
        for leg in order.attached:
            if leg.quantity is not None and leg.open:
                leg.quantity = order.filled
            if not leg.id:
                self.replace_position_exit(leg)
                self.accept(leg)
        for leg in order.attached:
            if leg.open and leg.reached(self.tapes[order.symbol].mark):
                self._trigger(leg)

    def replace_position_exit(self, leg):
        """A position has one stop and one target of its own: a new one ousts the old."""
        for other in self.open_orders(leg.symbol):
            if leg.quantity is None and other.quantity is None and other.kind == leg.kind:
                self.finish(other)

    def _book(self, order, quantity, price):
        held, terms = self.holding(order.symbol), self.tapes[order.symbol].terms
        closed = min(quantity, abs(held.size)) if held.sign == -order.sign else ZERO
        profit = round((price - held.entry) * closed * held.sign, 8)
        fee = ZERO if order.origin == "adl" else round(quantity * price * terms.fee_pct / 100, 8)
        fill = Fill(
            next(self._ids), self.now, order, quantity, price, fee, profit, closed, held.entry
        )
        self.fills.append(fill)
        kept, added = abs(held.size) - closed, quantity - closed
        if added:
            held.entry = (kept * held.entry + added * price) / (kept + added)
            held.opened = held.opened if kept else self.now
            held.isolated = order.extra.get("isolated", held.isolated)
        held.size += order.sign * quantity
        held.entry = held.entry if held.size else ZERO
        held.updated = order.updated = self.now
        order.filled += quantity
        order.cost += quantity * price
        order.fee += fee
        self.wallet += profit - fee

    def stop_level(self, symbol):
        """The position's tightest stop, times its sign. None where it has none."""
        sign = self.holding(symbol).sign
        stops = (o for o in self.open_orders(symbol) if o.kind == "stop" and o.sign == -sign)
        return max((stop.trigger * sign for stop in stops), default=None)

    def cover_of(self, symbol):
        held = self.holding(symbol)
        covered = sum(
            abs(held.size) if order.quantity is None else order.quantity - order.filled
            for order in self.open_orders(symbol)
            if order.sign == -held.sign and order.kind in ("stop", "market") and order.price is None
        )
        return Cover(self.now, symbol, held.size, Decimal(covered))

    def _note_cover(self, symbol):
        self.past.note(self, symbol)
        cover = self.cover_of(symbol)
        if self._covered.get(symbol, (0, 0)) != (cover.size, cover.covered):
            self._covered[symbol] = (cover.size, cover.covered)
            self.cover.append(cover)

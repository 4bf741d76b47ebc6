"""The venue as a test holds it: started, stepped, interfered with and questioned."""

import asyncio
import functools
import socket
import threading
import time
from dataclasses import replace
from decimal import Decimal

from tests.loopback.venue import control
from tests.loopback.venue.books import Filling, Order
from tests.loopback.venue.client import raw_client
from tests.loopback.venue.exchange import Exchange
from tests.loopback.venue.faults import Fault, matches
from tests.loopback.venue.gateway import DIALECTS, Gateway
from tests.loopback.venue.server import Delivery, Server
from tests.loopback.venue.tape import Tape
from tests.loopback.venue.wire import Meter

VENUES = tuple(DIALECTS)


def _up_to_date(method):
    """Take the lock, and first let happen whatever the clock has reached."""

    @functools.wraps(method)
    def locked(self, *args, **options):
        with self._lock:
            ticked = self._elapsed() if self._ticking else 0
            self.exchange.run_until(self._start + self._stepped + ticked)
            return method(self, *args, **options)

    return locked


class LoopbackVenue:
    def __init__(
        self,
        histories,
        *,
        start=None,
        terms=None,
        balance=10_000,
        ticking=True,
        check_time=True,
        check_rate=True,
        port=0,
    ):
        if start is None:
            start = max(h.candles.time.item(-1) + h.candles.timeframe for h in histories)
        each = terms if isinstance(terms, dict) else {h.symbol: terms for h in histories}
        self.tapes = {h.symbol: Tape(h, each.get(h.symbol), int(start)) for h in histories}
        self.exchange = Exchange(self.tapes, int(start), balance)
        self.key = self.exchange.key
        # Rate limits must wear off even while the clock stands still.
        self.meter = Meter(lambda: self._stepped + self._elapsed(), check_rate)
        self._gateway = Gateway(self.exchange, self.meter, check_time)
        self._start, self._stepped, self._ticking = int(start), 0, ticking
        self._born, self._lock, self._port = time.monotonic(), threading.RLock(), port
        self._server = Server(self.answer)

    async def __aenter__(self):
        listener = socket.create_server(("127.0.0.1", self._port))
        # asyncio leaves Nagle's algorithm on for a socket made like this one.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        await self._server.start(listener)
        return self

    async def __aexit__(self, *_):
        await self._server.stop()

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return asyncio.run_coroutine_threadsafe(self.__aenter__(), self._loop).result()

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self.__aexit__(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _elapsed(self):
        return round((time.monotonic() - self._born) * 1000)

    @_up_to_date
    def answer(self, request):
        if request.path.startswith("/loopback/"):
            return Delivery(control.answer(self, request))
        return self._gateway.answer(request)

    def environment(self, venue="binanceusdm"):
        settings = {"ID": venue, "BASE_URL": self.url, "API_KEY": self.key.id}
        settings |= {"SECRET": self.key.secret}
        settings |= {"PASSWORD": self.key.passphrase} if venue == "okx" else {}
        return {f"KESTREL_EXCHANGE__{name}": value for name, value in settings.items()}

    def client(self, venue="binanceusdm", **config):
        """Its timestamps follow the venue's clock. The caller closes it."""
        return raw_client(self, venue, config)

    # Time and prices

    @_up_to_date
    def now(self):
        return self.exchange.now

    @_up_to_date
    def advance(self, span):
        if span < 0:
            raise ValueError("the clock only goes forward: set exchange.skew to show another time")
        self._stepped += int(span)
        self.exchange.run_until(self.exchange.now + int(span))

    @_up_to_date
    def advance_to(self, time):
        self.advance(max(0, time - self.exchange.now))

    @_up_to_date
    def after(self, span, action):
        self.exchange.at(self.exchange.now + span, action)

    @_up_to_date
    def set_price(self, symbol, price, mark=None, jump=True):
        """With `jump=False` the price passes through every level on its way."""
        mark = None if mark is None else _decimal(mark)
        self.exchange.move(self.tapes[symbol], _decimal(price), mark, jump)

    @_up_to_date
    def set_terms(self, symbol, **changes):
        self.tapes[symbol].terms = replace(self.tapes[symbol].terms, **changes)

    # Behind the client's back

    @_up_to_date
    def trade(self, symbol, quantity):
        """Somebody buys at market by hand, or sells if `quantity` is negative."""
        return self.exchange.accept(_by_hand(symbol, quantity), Filling())

    @_up_to_date
    def rest_order(self, symbol, quantity, price, kind="limit", **fields):
        """Somebody leaves a limit, stop or target order."""
        fields["price" if kind == "limit" else "trigger"] = _decimal(price)
        return self.exchange.accept(_by_hand(symbol, quantity, kind=kind, **fields))

    @_up_to_date
    def cancel(self, order):
        self.exchange.finish(order)

    @_up_to_date
    def close_by_hand(self, symbol, share=1):
        self.exchange.force(symbol, "hand", share)

    @_up_to_date
    def liquidate(self, symbol, price=None):
        held, tape = self.exchange.holding(symbol), self.tapes[symbol]
        price = _decimal(price or held.liquidation or tape.mark)
        self.exchange.force(symbol, "liquidation", price=tape.on_tick(price, held.sign))

    @_up_to_date
    def deleverage(self, symbol, share):
        self.exchange.force(symbol, "adl", share, self.tapes[symbol].mark)

    @_up_to_date
    def delist(self, symbol, settle=True, shown=False):
        """With `shown`, it stays among the contracts as one that does not trade."""
        tape = self.tapes[symbol]
        if settle:
            self.exchange.force(symbol, "delisting", price=tape.mark)
        tape.trading, tape.shown, tape.delists = False, shown, self.exchange.now

    @_up_to_date
    def transfer(self, amount, kind=""):
        self.exchange.pay("", _decimal(amount), kind=kind)

    # Faults

    @_up_to_date
    def inject(self, kind, on="any", **options):
        """The first fault that matches a request is the one that strikes it."""
        self._gateway.faults.append(fault := Fault(kind, on, **options))
        return fault

    @_up_to_date
    def heal(self, *faults):
        self._gateway.faults = [f for f in self._gateway.faults if faults and f not in faults]

    # To judge by

    def held_still(self):
        """A context in which no request is served, for reading `exchange` from another thread."""
        return self._lock

    @_up_to_date
    def requests(self, on="any", symbol=None):
        log = self._gateway.log
        return [r for r in log if matches(on, r) and symbol in (None, r.symbol)]

    @_up_to_date
    def position(self, symbol):
        return self.exchange.holding(symbol).size

    @_up_to_date
    def open_orders(self, symbol=None):
        return self.exchange.open_orders(symbol)

    def stops(self, symbol=None):
        return [order for order in self.open_orders(symbol) if order.kind == "stop"]


def _decimal(number):
    return Decimal(str(number))


def _by_hand(symbol, quantity, **fields):
    quantity = _decimal(quantity)
    return Order(symbol, 1 if quantity > 0 else -1, abs(quantity), origin="hand", **fields)

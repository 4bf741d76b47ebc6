"""Takes a request through a dialect's checks to its handler, and through any fault on the way."""

import contextlib
from dataclasses import replace

from kestrel.domain.times import SECOND
from tests.loopback.venue import binance, bybit, okx
from tests.loopback.venue.books import Filling, Refused
from tests.loopback.venue.faults import CARRIED_OUT, Fault
from tests.loopback.venue.server import Delivery
from tests.loopback.venue.wire import Reply

DIALECTS = {"binanceusdm": binance, "bybit": bybit, "okx": okx}
ROUTES = {
    line: (dialect, route)
    for dialect in DIALECTS.values()
    for line, route in dialect.ROUTES.items()
}
PAGE = b"<html><head><title>One moment</title></head><body>Please try again.</body></html>"
SOUND = Fault("watch")


def describe(request):
    """Fill in what a request is about, in words that hold for every dialect."""
    dialect, route = ROUTES[request.method, request.path]
    request.action = route.action(request) if callable(route.action) else route.action
    request.symbol, request.signed = dialect.symbol_of(request), route.signed
    return request.action


def _emptied(result):
    """Bybit wraps its lists in a page."""
    return result | {"list": [], "nextPageCursor": ""} if isinstance(result, dict) else []


class Gateway:
    def __init__(self, exchange, meter, check_time):
        self.exchange, self.meter, self.check_time = exchange, meter, check_time
        self.log, self.faults = [], []

    def answer(self, request):
        request.time = self.exchange.now
        self.log.append(request)
        if (request.method, request.path) not in ROUTES:
            request.refused = "route"
            return Delivery(Reply(404, b"<html>The loopback venue has no such route.</html>"))
        dialect, route = ROUTES[request.method, request.path]
        describe(request)
        slow = [fault for fault in self.faults if fault.kind == "slow" and fault.strikes(request)]
        fault = next((f for f in self.faults if f.kind != "slow" and f.strikes(request)), SOUND)
        request.fault = None if fault.kind == "watch" else fault.kind
        request.slow = max((one.seconds for one in slow), default=0)
        for one in (*slow, fault):
            if one.before:
                one.before()
        error = round(fault.seconds * SECOND) if fault.kind == "wrong_time" else 0
        self.exchange.skew += error
        reply = self._reply(dialect, route, request, fault)
        self.exchange.skew -= error
        for one in (*slow, fault):
            if one.after:
                one.after()
        delivery = self._delivery(dialect, request, fault, reply)
        if delivery.delay is not None:
            delivery.delay += request.slow
        return delivery

    def _reply(self, dialect, route, request, fault):
        exchange, headers = self.exchange, {}
        try:
            headers = dialect.charge(self.meter, route, request)
            if route.signed:
                dialect.authenticate(exchange, request, self.check_time)
            if fault.kind in ("rate_limit", "ban"):
                raise Refused("rate_limit")
            if fault.kind == "refuse":
                raise Refused(fault.code or dialect.UNHEARD_OF)
            reply = dialect.success(exchange, self._carry_out(route, request, fault))
        except Refused as refused:
            request.refused = refused.why
            reply = dialect.failure(exchange, request, refused)
        reply.headers |= headers
        return reply

    def _carry_out(self, route, request, fault):
        exchange = self.exchange
        later = None if fault.seconds is None else round(fault.seconds * SECOND)
        if fault.kind == "late":
            exchange.at(exchange.now + (later or 3 * SECOND), lambda: self._late(route, request))
            return {}
        if fault.kind == "swallow":
            shadow = exchange.shadow()
            shadow.filling = Filling(0, SECOND)
            return route.handle(shadow, request)
        if fault.kind not in CARRIED_OUT:
            return {}
        if fault.kind == "blank":
            return _emptied(route.handle(exchange, request))
        if lag := exchange.list_lag.get(request.action):
            with exchange.past.shown(exchange, exchange.now - lag):
                return route.handle(exchange, request)
        usual = exchange.filling
        exchange.filling = Filling(fault.share, later) if fault.kind == "partial" else usual
        try:
            return self._handle(route, request)
        finally:
            exchange.filling = usual

    def _handle(self, route, request):
        exchange = self.exchange
        waiting = exchange.open_orders() if request.action == "cancel" else []
        held = exchange.held() if request.action in ("stop", "cancel") else ()
        levels = {symbol: exchange.stop_level(symbol) for symbol in held}
        try:
            return route.handle(exchange, request)
        finally:
            request.cancelled = [(o, exchange.cover_of(o.symbol)) for o in waiting if not o.open]
            request.levels = [(exchange.now, s, levels[s], exchange.stop_level(s)) for s in levels]

    def _late(self, route, request):
        with contextlib.suppress(Refused):
            self._handle(route, request)

    def _delivery(self, dialect, request, fault, reply):
        match fault.kind:
            case "rate_limit" | "ban" if fault.seconds or fault.kind == "ban":
                reply = (
                    dialect.ban(self.exchange)
                    if fault.kind == "ban"
                    else replace(reply, status=429)
                )
                reply.headers |= {"Retry-After": round(fault.seconds)} if fault.seconds else {}
            case "lost" | "drop":
                return Delivery(None)
            case "hang":
                return Delivery(reply, fault.seconds)
            case "stall":
                return Delivery(None, fault.seconds)
            case "cut":
                return Delivery(reply, cut=True)
            case "empty":
                return Delivery(Reply(200, b""))
            case "html":
                return Delivery(Reply(200, PAGE))
            case "down":
                return Delivery(Reply(502, PAGE))
            case "5xx" | "late" | "error":
                unknown = Refused(fault.code or "unknown")
                return Delivery(dialect.failure(self.exchange, request, unknown))
        return Delivery(reply)

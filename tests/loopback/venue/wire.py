"""Requests, replies and routes: what the three dialects have in common."""

import hashlib
import hmac
import json
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Context, Decimal, InvalidOperation
from functools import lru_cache
from urllib.parse import parse_qsl

from kestrel.domain.times import DAY
from tests.loopback.venue.books import Refused

DIGITS = Context(prec=20)


@dataclass
class Request:
    """One line of the request log."""

    method: str
    target: str = field(repr=False)
    headers: dict = field(repr=False)
    body: str = field(repr=False)
    path: str = ""
    params: dict = field(default_factory=dict)
    time: int = 0
    action: str = "unknown"
    symbol: str | None = None
    signed: bool = False
    fault: str | None = None
    slow: float = 0
    """Seconds by which `slow` faults held its reply back."""
    refused: str | int | None = None
    cancelled: list = field(default_factory=list, repr=False)
    """Each order that it cancelled, with the cover that its position was left with."""
    levels: list = field(default_factory=list, repr=False)
    """For a stop or a cancellation: when, where, and the `stop_level` before and after it."""

    def __post_init__(self):
        self.path, _, self.query = self.target.partition("?")
        self.params = dict(parse_qsl(self.query, keep_blank_values=True))
        self.batch = []
        if not self.body.startswith(("{", "[")):
            self.params |= parse_qsl(self.body, keep_blank_values=True)
            return
        sent = json.loads(self.body)
        self.batch = sent if isinstance(sent, list) else [sent]
        self.params |= self.batch[0] if self.batch else {}

    def get(self, name, default=None):
        return self.params.get(name, default)

    def need(self, name, among=None):
        value = self.params.get(name)
        if value in (None, "") or (among is not None and value not in among):
            raise Refused("parameter", name)
        return value

    def flag(self, name):
        return str(self.params.get(name)).lower() == "true"

    def whole(self, name, default=None):
        value = self.params.get(name)
        if value in (None, ""):
            return default
        if not str(value).isdigit():
            raise Refused("parameter", name)
        return int(value)

    def number(self, name):
        return number(self.need(name), name)

    def limit(self, default, most, strict=False):
        limit = self.whole("limit", default)
        if limit < 1 or (strict and limit > most):
            raise Refused("parameter", "limit")
        return min(limit, most)


@dataclass
class Reply:
    status: int
    body: bytes
    headers: dict = field(default_factory=dict)

    @classmethod
    def of(cls, payload, status=200):
        return cls(status, json.dumps(payload, separators=(",", ":")).encode())


@dataclass(frozen=True)
class Route:
    handle: Callable
    action: str | Callable
    """What faults and the request log call it. A function reads it from the request."""
    signed: bool
    weight: int | Callable


class Routes(dict):
    def public(self, line, action, weight=1):
        return self._adder(line, action, False, weight)

    def signed(self, line, action, weight=1):
        return self._adder(line, action, True, weight)

    def _adder(self, line, action, signed, weight):
        def add(handle):
            self[tuple(line.split())] = Route(handle, action, signed, weight)
            return handle

        return add


class Meter:
    """Counts weight in sliding windows, for rate limits."""

    def __init__(self, clock, enforced):
        self.enforced = enforced
        self._clock, self._spent, self._totals = clock, defaultdict(deque), defaultdict(int)
        self.peak = 0.0
        """The largest share of any limit that was ever used."""

    def spend(self, bucket, weight, allowed, window):
        now, spent = self._clock(), self._spent[bucket]
        while spent and spent[0][0] <= now - window:
            self._totals[bucket] -= spent.popleft()[1]
        spent.append((now, weight))
        self._totals[bucket] += weight
        self.peak = max(self.peak, self._totals[bucket] / allowed)
        if self.enforced and self._totals[bucket] > allowed:
            raise Refused("rate_limit")
        return self._totals[bucket]


def number(value, name):
    try:
        parsed = Decimal(str(value))
    except InvalidOperation:
        raise Refused("parameter", name) from None
    if not parsed.is_finite() or "e" in str(value).lower():
        raise Refused("parameter", name)
    return parsed


@lru_cache(maxsize=50_000, typed=True)
def text(value, absent="0"):
    """A number as venues write it: a string with no exponent."""
    if value is None:
        return absent
    return f"{Decimal(str(value)).normalize(DIGITS) + 0:f}"


def digest(secret, message):
    return hmac.new(secret.encode(), message.encode(), hashlib.sha256).digest()


def tape_of(exchange, symbol):
    tape = exchange.tapes.get(symbol)
    if tape is None or not tape.shown:
        raise Refused("symbol")
    return tape


def listed(exchange):
    return [tape for tape in exchange.tapes.values() if tape.shown and tape.listed <= exchange.now]


def week(exchange, request):
    """History comes seven days at a time: a start alone gives only the seven days after it."""
    since, until = request.whole("startTime"), request.whole("endTime")
    if since is None:
        since = (until or exchange.now) - 7 * DAY
    if until is not None and until - since > 7 * DAY:
        raise Refused("window")
    return since, until or since + 7 * DAY


def blank(names, value=""):
    """Fields that a venue always sends, and that mean nothing here."""
    return dict.fromkeys(names.split(), value)


def between(rows, since, until, time=lambda row: row.time):
    return [row for row in rows if since <= time(row) <= until]

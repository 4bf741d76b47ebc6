"""Requests to one exchange. ccxt signs and carries them; the replies are judged here.

ccxt's unified calls turn an empty reply into an empty list, and its exception classes do not say
whether an order exists. So raw endpoints are called, and only a listed code counts as a rejection.
No error that leaves this module holds a key or a signed address.
"""

import asyncio
import logging
import re
import ssl
import time
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from math import inf
from typing import Any

from kestrel.domain.errors import ExchangeError
from kestrel.domain.text import one_line
from kestrel.exchanges.pause import RateLimitPause
from kestrel.exchanges.port import Paused, Reason, Rejected, Restricted, Unfamiliar
from kestrel.system.clock import wall_time
from kestrel.system.redaction import redactor

_BULK_AT_ONCE = 8
_GIVING_WAY = 2.0
"""The most seconds that a unit of bulk cost waits for the account: exits need candles too."""
_PAUSE_SECONDS, _LONGEST_PAUSE = 5.0, 3 * 86_400.0
_CLOCK_WAIT_SECONDS, _ENTRY_WAIT_SECONDS = 1.5, 10.0
# A timestamp may be a second ahead of the exchange's clock, and five behind it.
_SIGNING_MARGIN, _CLOCK_JUMP = 500, 5000
# ccxt logs request headers, and with them the key, at DEBUG.
_SILENT = logging.Logger("ccxt", logging.CRITICAL + 1)
_SENT: ContextVar[float] = ContextVar("sent")
"""When the request in hand left: ccxt does not tell the judge of its reply."""


@dataclass(frozen=True, slots=True)
class Dialect:
    """How one exchange says that something went wrong, and how fast it may be asked."""

    name: str
    clock: str
    """The route that tells the time."""
    read_time: Callable[[Any], int]
    read_error: Callable[[Any], tuple[str, str] | None]
    """The code and the message of a reply that is not a success."""
    rejections: Mapping[Reason, str]
    """The codes, separated by spaces, that mean that nothing was done."""
    restrictions: Mapping[str, str]
    """By what the operator can do about them: the codes that bar the account from an entry."""
    limits: str
    """The codes of a rate limit."""
    bans: Mapping[int, float]
    """The HTTP statuses of a ban, each with its seconds where the reply does not say."""
    outages: str
    """The codes of a passing fault, after which the outcome is unknown."""
    lanes: Mapping[str, tuple[float, float]]
    """By kind of bulk request, or path of another: the cost allowed a second, and in a burst.

    Every request counts towards "address", but only bulk requests wait for it.
    """
    weights: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """By path, where it is not 1: a request's cost for one symbol, and for all."""
    hints: Mapping[str, str] = field(default_factory=dict)
    """What is added to a code's message, where that would mislead."""


@dataclass
class Pacer:
    """A token bucket. Unlike ccxt's, it saves up while idle and holds back only its own lane."""

    rate: float
    burst: float
    _paid_until: float = 0

    def delay(self, cost: float, now: float, longest: float = inf) -> float:
        """The seconds until its turn. A debt of more than `longest` is forgiven."""
        owed = max(self._paid_until, now) + cost / self.rate
        self._paid_until = min(owed, now + self.burst / self.rate + longest)
        return self.backlog(now)

    def backlog(self, now: float) -> float:
        return max(0.0, self._paid_until - now - self.burst / self.rate)


@dataclass(frozen=True, slots=True)
class RateLimits:
    """What the clients of one address may send between them."""

    pause: RateLimitPause = field(default_factory=RateLimitPause)
    pacers: dict[str, Pacer] = field(default_factory=dict)


class Client:
    """A route is a method, ccxt's name for a group of endpoints, and a path.

    During a pause, only a client with a key sends anything: its caller decides what is needed.
    """

    def __init__(
        self, ccxt: Any, dialect: Dialect, base_url: str | None, limits: RateLimits | None
    ) -> None:
        """With no `limits` it neither paces nor pauses."""
        self._ccxt, self._dialect, self._paced = ccxt, dialect, limits is not None
        self.pause = limits.pause if limits else RateLimitPause()
        self._reasons = {
            code: why for why, codes in dialect.rejections.items() for code in codes.split()
        }
        self._advice = {
            code: advice for advice, codes in dialect.restrictions.items() for code in codes.split()
        }
        self._pacers = limits.pacers if limits else {}
        if limits and not self._pacers:
            self._pacers |= {lane: Pacer(*limits) for lane, limits in dialect.lanes.items()}
        self._bulk = asyncio.Semaphore(_BULK_AT_ONCE)
        self._offset: float | None = None
        self._refused = False
        """A timestamp was refused since the last reading."""
        self._readings: dict[asyncio.Task[int], float] = {}
        """Requests for the time that are under way, and when each was sent."""
        ccxt.handle_errors, ccxt.nonce, ccxt.logger = self._judge, self.stamp, _SILENT
        ccxt.ssl_context, ccxt.timeout_on_exit = _trust(ccxt.cafile), 0
        if base_url:
            ccxt.urls["api"] = {
                group: base_url + re.sub(r"^https://[^/]+", "", url)
                for group, url in ccxt.urls["api"].items()
            }

    async def server_time(self) -> int:
        """Read the exchange's time, and set the clock that requests are signed by.

        That clock jumps only after a timestamp was refused, so that one wrong reply moves nothing.
        """
        await self._turn(self._dialect.clock)
        sent = time.monotonic() * 1000
        reply = await self._send(self._dialect.clock, {})
        try:
            now = self._dialect.read_time(reply)
        except (LookupError, TypeError, ValueError):
            raise ExchangeError(f"{self._dialect.name} did not tell the time") from None
        # A timestamp is judged as it arrives, so a reply that is slow must not set the clock back.
        offset = now - min(time.monotonic() * 1000, sent + _SIGNING_MARGIN)
        if self._refused or self._offset is None or abs(offset - self._offset) < _CLOCK_JUMP:
            self._offset, self._refused = offset, False
        return now

    async def now(self, afresh: bool = False) -> int:
        """The exchange's time. The machine's stands in for a first reading that is late."""
        if self._offset is None:
            await asyncio.wait([self._reading()], timeout=_CLOCK_WAIT_SECONDS)
        elif afresh:
            self._reading()
        return self.stamp()

    async def public(self, route: str, **params: Any) -> Any:
        return await self._request(route, params)

    async def bulk(self, lane: str, cost: float, route: str, /, **params: Any) -> Any:
        """A public request that waits its turn, and gives way to the account's."""
        async with self._bulk:
            self.pause.check()
            shared = self.take_turn("address", cost, longest=cost * _GIVING_WAY)
            await asyncio.sleep(max(self.take_turn(lane, cost), shared))
            self.pause.check()
            return await self._send(route, params)

    def backlog(self, path: str) -> float:
        """The seconds until the requests that wait for a path have gone."""
        pacer = self._pacers.get(path)
        return pacer.backlog(time.monotonic()) if pacer else 0

    async def signed(self, route: str, params: Any = None, *, entry: bool = False) -> Any:
        """Refused for its timestamp, it resets the clock and, unless an entry, is sent again."""
        await self.now()
        if entry:
            await self._give_way(route.split()[-1])
        offset = self._offset
        try:
            return await self._request(route, params or {})
        except Rejected as rejection:
            if rejection.why is not Reason.CLOCK:
                raise
            try:
                if offset is None or abs((self._offset or offset) - offset) < _SIGNING_MARGIN:
                    self._refused = True
                    await asyncio.shield(self._reading())
            except ExchangeError:
                raise rejection from None
            if entry:
                raise
        if offset is None:
            # Only the machine's time was refused. The first reading, being late, may be wrong too.
            return await self.signed(route, params)
        return await self._request(route, params or {})

    async def aclose(self) -> None:
        for reading in self._readings:
            reading.cancel()
        await asyncio.gather(*self._readings, return_exceptions=True)
        await self._ccxt.close()

    async def _give_way(self, path: str) -> None:
        """Wait until a path has no queue, so that no close or stop-loss queues behind entries."""
        deadline = time.monotonic() + _ENTRY_WAIT_SECONDS
        while backlog := self.backlog(path):
            if time.monotonic() + backlog > deadline:
                raise Rejected(Reason.BUSY, "not sent, as too many other orders were waiting")
            await asyncio.sleep(backlog + 0.001)

    def _reading(self) -> asyncio.Task[int]:
        """Requests that need the time together share one: OKX allows five a second."""
        for reading, sent in self._readings.items():
            if time.monotonic() - sent < _CLOCK_WAIT_SECONDS and not reading.done():
                return reading
        reading = asyncio.create_task(self.server_time())
        self._readings[reading] = time.monotonic()
        reading.add_done_callback(self._readings.pop)
        reading.add_done_callback(lambda done: done.cancelled() or done.exception())
        return reading

    async def _request(self, route: str, params: Any) -> Any:
        """Send a request that is not bulk. Its weight holds back only those that are."""
        await self._turn(route)
        one, every = self._dialect.weights.get(route.split()[-1], (1, 1))
        self.take_turn("address", one if "symbol" in params else every)
        return await self._send(route, params)

    async def _turn(self, route: str) -> None:
        self.pause.check(protects=bool(self._ccxt.apiKey))
        method, _, path = route.split()
        if delay := self.take_turn(path, 1) or self.take_turn(f"{method} {path}", 1):
            await asyncio.sleep(delay)
            self.pause.check(protects=bool(self._ccxt.apiKey))

    def take_turn(self, lane: str, cost: float, longest: float = inf) -> float:
        """Take a turn in a lane, if the exchange has such a one: the seconds until it comes."""
        pacer = self._pacers.get(lane)
        return pacer.delay(cost, time.monotonic(), longest) if pacer else 0

    async def _send(self, route: str, params: Any) -> Any:
        method, group, path = route.split()
        _SENT.set(time.monotonic())
        try:
            return await self._ccxt.request(path, [group], method, params)
        except ExchangeError:
            raise
        except Exception as error:
            # Only the class is kept: ccxt's messages quote the signed address.
            kind = type(error.__cause__ or error).__name__
        raise ExchangeError(f"{self._dialect.name} gave no answer to {method} {path} ({kind})")

    def stamp(self) -> int:
        """The time that requests are signed with."""
        return wall_time() if self._offset is None else int(time.monotonic() * 1000 + self._offset)

    def _judge(
        self,
        status: int,
        reason: str,
        url: str,
        method: str,
        headers: Mapping[str, str],
        text: str,
        reply: Any,
        *request: Any,
    ) -> None:
        """Stands in for ccxt's `handle_errors`."""
        name, error = self._dialect.name, self._dialect.read_error(reply)
        if status == 200 and error is None and reply is not None:
            return
        if status == 451 or (status == 403 and re.search("(?i)country|restricted loc", text)):
            said = reply.get("msg", text) if isinstance(reply, dict) else text
            raise Rejected(
                Reason.LOCATION,
                f"{name} refuses this machine's location (HTTP {status}: {self._safe(str(said))}). "
                "Choose an exchange that serves it: `exchange.id` is binanceusdm, bybit or okx",
            )
        code, words = error or (f"HTTP {status}", "too many requests")
        message = f"{name} answered {self._safe(code)}: {self._safe(words)}"
        message += self._dialect.hints.get(code, "")
        banned = status in self._dialect.bans
        if status in (403, 418, 429) or code in self._dialect.limits.split():
            self._begin_pause(status, headers, banned)
        if code in self._dialect.limits.split() or (error is None and status in (418, 429)):
            raise Paused(message)
        if error is None:
            raise ExchangeError(f"{name} sent a reply that cannot be used (HTTP {status})")
        if advice := self._advice.get(code):
            raise Restricted(message, advice)
        if why := self._reasons.get(code):
            raise Rejected(why, message)
        passing = status >= 500 or code in self._dialect.outages.split()
        raise ExchangeError(message) if passing else Unfamiliar(message)

    def _begin_pause(self, status: int, headers: Mapping[str, str], banned: bool) -> None:
        if not self._paced:
            return
        asked = next((value for key, value in headers.items() if key.lower() == "retry-after"), "")
        usual = self._dialect.bans.get(status, _PAUSE_SECONDS)
        seconds = min(float(asked), _LONGEST_PAUSE) if asked.isdecimal() else usual
        how = f"has banned this address (HTTP {status})" if banned else "is limiting requests"
        self.pause.begin(f"{self._dialect.name} {how}", seconds, banned, _SENT.get())

    def _safe(self, text: str) -> str:
        """Bybit quotes the key when a signature is wrong."""
        ccxt = self._ccxt
        redact = redactor(filter(None, (ccxt.apiKey, ccxt.secret, ccxt.password)), "***")
        return one_line(redact(text)[:200])


@cache
def _trust(cafile: str) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=cafile)

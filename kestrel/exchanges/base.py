"""What the three exchanges share: the table of contracts, batched requests and strict replies."""

import asyncio
import inspect
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import wraps
from math import inf
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from kestrel.domain.errors import ExchangeError
from kestrel.domain.market import Candles, Instrument, Quote, Series
from kestrel.domain.ports import Listing
from kestrel.domain.setup import Side
from kestrel.domain.times import DAY, MINUTE
from kestrel.domain.trade import ZERO
from kestrel.exchanges.client import Client, RateLimits
from kestrel.exchanges.port import (
    ExchangePosition,
    Fill,
    OpenOrder,
    Reason,
    Rejected,
    if_answered,
    unless,
)

K = TypeVar("K")
T = TypeVar("T")
Row = Mapping[str, Any]
MOST_PAGES = 200
_TERMS_SECONDS = 2.0
_TAKER_FEE = Decimal("0.00055")
"""The highest of the exchanges' standard rates."""


class Batch(Generic[K, T]):
    def __init__(self, read: Callable[[list[K]], Awaitable[T]], wait: Callable[[], float]) -> None:
        """`read` is given what each asked for, once the seconds of `wait` have passed."""
        self._read, self._wait = read, wait
        self._next: tuple[asyncio.Task[T], list[K]] | None = None

    async def ask(self, key: K) -> T:
        if self._next is None:
            keys: list[K] = []
            self._next = asyncio.create_task(self._run(keys)), keys
            self._next[0].add_done_callback(lambda done: done.cancelled() or done.exception())
        task, keys = self._next
        keys.append(key)
        return await asyncio.shield(task)

    async def _run(self, keys: list[K]) -> T:
        await asyncio.sleep(max(0.001, self._wait()))
        self._next = None
        return await self._read(keys)


@dataclass(frozen=True, slots=True)
class Contract:
    listing: Listing
    trading: bool
    size: Decimal = Decimal(1)
    """The coins in one of the units that the exchange counts in."""


@dataclass(frozen=True, slots=True)
class SharedClientState:
    """What the market's client and the orders' client of one process share."""

    limits: RateLimits = field(default_factory=RateLimits)
    contracts: dict[str, Contract] = field(default_factory=dict)
    quoted: dict[str, float] = field(default_factory=dict)
    """When a contract's terms were read for an entry that has yet to be sent."""


class Span(NamedTuple):
    """The part of a history that is wanted."""

    symbol: str
    since: int
    until: int

    def holds(self, time: Any) -> bool:
        return self.since <= int(time) <= self.until


def covering(spans: Sequence[Span]) -> tuple[int, int]:
    return min(span.since for span in spans), max(span.until for span in spans)


def _strict(read: Callable[..., Awaitable[T]]) -> Callable[..., Awaitable[T]]:
    @wraps(read)
    async def checked(*args: Any, **kwargs: Any) -> T:
        try:
            return await read(*args, **kwargs)
        except (LookupError, TypeError, ValueError, ArithmeticError, AttributeError) as error:
            what = f"{read.__qualname__}, {type(error).__name__}"
            raise ExchangeError(f"the exchange's reply has an unexpected shape ({what})") from None

    return checked


def only(symbols: Iterable[str]) -> str:
    """The one symbol that a batch asks for, or "" for all."""
    first, *others = set(symbols)
    return "" if others else first


class Connection:
    """In each of its methods, a reply of the wrong shape is an ExchangeError, like no reply."""

    _client: Client

    def __init_subclass__(cls) -> None:
        for name, method in list(vars(cls).items()):
            if inspect.iscoroutinefunction(method):
                setattr(cls, name, _strict(method))

    async def server_time(self) -> int:
        return await self._client.server_time()

    async def aclose(self) -> None:
        await self._client.aclose()


class BaseMarket(Connection, ABC):
    _quote_costs = 1, 1
    """Of one symbol's quote, and of all."""

    def __init__(self, client: Client, shared: SharedClientState) -> None:
        self._client, self._contracts, self._quoted = client, shared.contracts, shared.quoted
        self._terms = Batch(self._read_terms, lambda: client.backlog("public/instruments"))
        self._quotes = Batch(self._shared_quotes, lambda: client.backlog("quotes"))

    @abstractmethod
    async def _read_contracts(self) -> Mapping[str, Contract]: ...

    @abstractmethod
    async def _read_quotes(self, symbol: str) -> Mapping[str, Sequence[Any]]:
        """By symbol: the time, bid, ask and mark. For "", those of every symbol."""

    async def quote(self, symbol: str) -> Quote:
        """Read a quote. Those that are asked for together share one reading of all tickers."""
        time, *given = (await self._quotes.ask(symbol)).get(symbol, (0, 0))
        if min(prices := [optional(price) for price in given]) <= 0:
            raise ExchangeError(f"the exchange has no price for {symbol}")
        return Quote(int(time), *prices)

    async def listings(self) -> Mapping[str, Listing]:
        contracts = await self._read_contracts()
        if not contracts:
            raise ExchangeError("the exchange lists no USDT perpetual")
        # A delisted contract stays in the table: its last fills have still to be read.
        self._contracts.update(contracts)
        return {name: each.listing for name, each in contracts.items() if each.trading}

    async def read_contract(self, symbol: str) -> None:
        await self._terms.ask(symbol)

    async def read_for_entry(self, symbol: str) -> None:
        sent = time.monotonic()
        await self.read_contract(symbol)
        self._quoted[symbol] = sent

    async def confirm_for_entry(self, symbol: str) -> None:
        """Each entry goes by terms that were read for it, a moment ago."""
        if time.monotonic() - self._quoted.pop(symbol, -inf) > _TERMS_SECONDS:
            await self.read_contract(symbol)

    async def load(self) -> None:
        """Read the table of contracts if it is empty. After a failure, `contract` tries again."""
        if not self._contracts:
            await if_answered(self._terms.ask(""))

    def knows(self, symbol: str) -> bool:
        return symbol in self._contracts

    async def contract(self, symbol: str) -> Contract:
        if symbol not in self._contracts:
            await self._terms.ask("")
        if symbol not in self._contracts:
            raise Rejected(Reason.UNLISTED, f"the exchange does not list {symbol}")
        return self._contracts[symbol]

    async def _read_terms(self, symbols: list[str]) -> None:
        await self.listings()

    async def _shared_quotes(self, symbols: list[str]) -> Mapping[str, Sequence[Any]]:
        """Read quotes at once, and have the next ones wait for their cost."""
        symbol = only(symbols)
        self._client.take_turn("quotes", self._quote_costs[0 if symbol else 1])
        return await self._read_quotes(symbol)


class BaseExchange(Connection, ABC):
    _positions_path = _triggers_path = ""
    _many_symbols: int
    """From this many on, it is cheaper to list the stops of all symbols than of each."""

    def __init__(self, client: Client, market: BaseMarket, testnet: bool) -> None:
        self._client, self._market, self._testnet = client, market, testnet
        self.pause = client.pause
        self._positions: Batch[None, Mapping[str, ExchangePosition]] = Batch(
            lambda _: self._read_positions(), lambda: client.backlog(self._positions_path)
        )
        self._triggers = Batch(self._shared_triggers, lambda: client.backlog(self._triggers_path))
        self._prices: dict[tuple[str, int], Decimal] = {}

    @abstractmethod
    async def _read_triggers(self, symbol: str | None) -> Sequence[OpenOrder]: ...

    @abstractmethod
    async def _read_positions(self) -> Mapping[str, ExchangePosition]: ...

    async def signing_time(self, afresh: bool = False) -> int:
        return await self._client.now(afresh)

    async def instrument(self, symbol: str, afresh: bool = False) -> Instrument:
        if afresh:
            await self._market.read_contract(symbol)
        return (await self._market.contract(symbol)).listing.instrument

    async def positions(self) -> Mapping[str, ExchangePosition]:
        return await self._positions.ask(None)

    async def triggers(self, symbol: str) -> Sequence[OpenOrder]:
        if (shared := await self._triggers.ask(symbol)) is None:
            return await unless(Reason.UNLISTED, self._read_triggers(symbol)) or ()
        return [order for order in shared if order.symbol == symbol]

    async def _priced(self, fill: Fill, coin: str) -> Fill:
        """Value a fee in another coin, such as BNB, at its price in the minute of the fill."""
        if coin in ("", "USDT"):
            return fill
        if (key := (coin + "USDT", fill.time // MINUTE * MINUTE)) not in self._prices:
            self._prices[key] = await unless(Reason.UNLISTED, self._price(*key)) or ZERO
        if price := self._prices[key]:
            return replace(fill, fee=fill.fee * price)
        estimate = fill.quantity * fill.price * _TAKER_FEE if fill.fee else ZERO
        return replace(fill, fee=estimate, unpriced=coin)

    async def _price(self, symbol: str, minute: int) -> Decimal:
        """The price at which a minute opened, or zero. It does not wait behind candles."""
        return ZERO

    async def _shared_triggers(self, symbols: list[str]) -> Sequence[OpenOrder] | None:
        return await self._read_triggers(None) if len(symbols) >= self._many_symbols else None


def rows(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise TypeError("not a list")
    return value


def number(value: Any) -> Decimal:
    result = Decimal(str(value))
    if not result.is_finite():
        raise ValueError("not a number")
    return result


def optional(value: Any) -> Decimal:
    """Exchanges write "", null or 0 for a number that they do not have."""
    return number(value) if value else ZERO


def text(value: Decimal) -> str:
    return f"{value.normalize():f}"


def closed_by(side: str) -> Side:
    """The position that an order reduces, by the exchange's word for buying or selling."""
    return Side.LONG if side.lower() == "sell" else Side.SHORT


def spread_pct(bid: Any, ask: Any) -> Decimal | None:
    low, high = optional(bid), optional(ask)
    return (high - low) / low * 100 if 0 < low <= high else None


def candles_of(page: Any, timeframe: int, since: int, count: int, volume: int = 5) -> Candles:
    """Build candles from unordered rows that begin with time, open, high, low and close."""
    by_time = {int(row[0]): (*row[1:5], row[volume]) for row in rows(page)}
    times = sorted(time for time in by_time if since <= time < since + count * timeframe)
    values = np.array([by_time[time] for time in times], dtype=float).reshape(len(times), 5)
    sound = np.isfinite(values).all(axis=1) & (values[:, :4] > 0).all(axis=1)
    return Candles(timeframe, np.array(times, np.int64)[sound], *values[sound].T.copy())


def series_of(points: Iterable[Sequence[Any]], since: int) -> Series:
    """Build a series from (time, value) pairs. Binance stamps funding milliseconds late."""
    by_time = {int(time) // MINUTE * MINUTE: float(number(value)) for time, value in points}
    times = sorted(time for time in by_time if time >= since)
    return Series(np.array(times, np.int64), np.array([by_time[time] for time in times], float))


def weeks(since: int, until: int) -> Iterator[tuple[int, int]]:
    """Binance and Bybit answer for at most seven days at a time. Both ends are included."""
    for start in range(since, until + 1, 7 * DAY):
        yield start, min(start + 7 * DAY - 1, until)

"""The market of a running daemon: a window of closed candles for each symbol of the universe.

A symbol that fails or is late only misses its own scan. First loads run in the background, so
that they never hold up the symbols that are ready.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from kestrel.domain.errors import ExchangeError
from kestrel.domain.fills import USUAL_CANDLES, PaperSettings
from kestrel.domain.market import Deeper, History, Instrument, Quote, Series
from kestrel.domain.ports import Alerts, MarketSource
from kestrel.domain.ruling import OPEN_INTEREST
from kestrel.domain.text import some
from kestrel.domain.times import DAY, HOUR, MINUTE, iso
from kestrel.exchanges.clock import ExchangeClock
from kestrel.exchanges.port import together
from kestrel.market.open_interest import change_pct
from kestrel.market.universe import Universe
from kestrel.market.window import Window
from kestrel.system.clock import backoff, end_task

_UPDATERS, _LOADERS = 8, 3


@dataclass(frozen=True, slots=True)
class MarketTiming:
    """How long a close may keep the cycle waiting, in seconds."""

    in_all: float = 75
    first_loads: float = 30
    late_candles: float = 8
    pauses: tuple[float, ...] = tuple(backoff(0.5, tries=3))
    """Before each further request for a candle that is late."""
    open_interest: float = 5
    terms: float = 2
    funding_lag: float = 30
    """After a close, before its settlements are fetched so that the next need not wait."""


class LiveMarket:
    def __init__(
        self,
        source: MarketSource,
        clock: ExchangeClock,
        universe: Universe,
        timeframe: int,
        alerts: Alerts,
        nominal: PaperSettings | None = None,
        timing: MarketTiming | None = None,
    ) -> None:
        """With `nominal`, quotes and contract terms are replay's and not the exchange's."""
        self._source, self._clock, self._universe, self._alerts = source, clock, universe, alerts
        self._nominal, self._timing = nominal, timing or MarketTiming()
        self.timeframe = timeframe
        self._windows: dict[str, Window] = {}
        self._scanned: tuple[History, ...] = ()
        self._close = self._size = self._terms_read = 0
        self._reading_terms: asyncio.Task[None] | None = None
        self._loading: asyncio.Task[None] | None = None
        self._prefetching: asyncio.Task[None] | None = None
        self._failures: dict[str, str] = {}
        self._open_interest: dict[str, tuple[int, Series]] = {}

    async def advance(
        self, close: int, window: int, also: Collection[str], deeper: Deeper | None = None
    ) -> None:
        """Raises ExchangeError where nothing at all could be read; it may then be tried again."""
        await end_task(self._prefetching)
        try:
            async with asyncio.timeout(self._timing.in_all):
                await self._confirm(close)
                await self._universe.refresh(close, also)
                self._want(close, window, also, deeper or Deeper())
                await self._catch_up()
        except TimeoutError:
            if self._close != close:
                raise ExchangeError("the exchange took too long to list its contracts") from None
        self._publish()
        self._prefetching = asyncio.create_task(self._prefetch_funding())

    def universe(self) -> Sequence[History]:
        return self._scanned

    def history(self, symbol: str) -> History | None:
        window = self._windows.get(symbol)
        return window.history if window and len(window.history.candles) else None

    async def load(self, symbol: str) -> History | None:
        """Raises ExchangeError where the candles cannot be read."""
        if not self._universe.allows(symbol):
            return None
        window = self._windows.get(symbol)
        asked = window and (window.funding_read or symbol in self._failures)
        if not (window and asked and window.has(self._close) and window.is_warm(self._close)):
            # A window of its own, as the first loads may be at work on the other.
            window = Window(self._source, self._clock, symbol, self.timeframe)
            window.want(self._size, {})
            await self._load(window)
            self._windows.setdefault(symbol, window)
        return window.history

    def awaits(self, symbol: str, time: int) -> bool:
        """Whether the symbol's candles that closed by `time` have yet to be asked for."""
        if self._close + self.timeframe <= time:
            return True
        window = self._windows.get(symbol)
        if window is None or symbol not in self._universe.listings or symbol in self._failures:
            return False
        return window.asked_to + self.timeframe <= time

    def expects_funding(self, symbol: str) -> bool:
        window = self._windows.get(symbol)
        return not (window and window.funding_read and len(window.history.funding.time) < 2)

    def instrument(self, symbol: str) -> Instrument:
        if self._nominal:
            return self._nominal.nominal_instrument()
        if listing := self._universe.listings.get(symbol):
            return listing.instrument
        if not self._universe.listings:
            raise ExchangeError("the exchange's contracts have not been read yet: try again")
        raise ExchangeError(f"the exchange does not list {symbol}")

    async def quote(self, symbol: str) -> Quote:
        if not self._nominal:
            return usable(symbol, (await together(self._source.quote(symbol), self._terms()))[0])
        history = self.history(symbol)
        if history is None:
            raise ExchangeError(f"{symbol} has no candle yet")
        return self._nominal.nominal_quote(history.candles, len(history.candles) - 1)

    async def facts(self, symbol: str, close: int) -> dict[str, float]:
        """Asked for before each ruling, so the contracts' terms are read while the model thinks."""
        candle = close // self.timeframe  # A live signal's time is no close.
        if not self._nominal and self._terms_read != candle:
            await end_task(self._reading_terms)
            self._reading_terms = asyncio.create_task(self._universe.read_terms())
            self._terms_read = candle
        # It is hourly, and its requests are paced: a burst of signals shares one reading.
        read, levels = self._open_interest.get(symbol, (0, None))
        if levels is None or not 0 <= close - read < MINUTE:
            try:
                async with asyncio.timeout(self._timing.open_interest):
                    levels = await self._source.open_interest(symbol, close - DAY - 2 * HOUR)
            except (ExchangeError, TimeoutError):
                return {}
            self._open_interest[symbol] = close, levels
        change = change_pct(levels, close)
        return {} if change is None else {OPEN_INTEREST: change}

    async def aclose(self) -> None:
        await end_task(self._loading)
        await end_task(self._prefetching)
        await end_task(self._reading_terms)

    async def _terms(self) -> None:
        """An entry is sized after its quote. Terms that are slow to come do not hold it up."""
        if self._reading_terms:
            await asyncio.wait([self._reading_terms], timeout=self._timing.terms)

    async def _confirm(self, close: int) -> None:
        """Mark candles as closed on the exchange's word, never on a clock that has run on."""
        if (self._clock.last_reading or 0) < close:
            await self._clock.sync()
        if (self._clock.last_reading or 0) < close:
            raise ExchangeError(f"the exchange's clock has not reached {iso(close)}")

    def _want(self, close: int, size: int, also: Collection[str], deeper: Deeper) -> None:
        self._close, self._size, self._failures = close, size, {}
        self._windows = {
            symbol: self._windows.get(symbol)
            or Window(self._source, self._clock, symbol, self.timeframe)
            for symbol in (*also, *self._universe.symbols)
        }
        for symbol, window in self._windows.items():
            # Two more: a setup's own candle, and the one in which it was made.
            followed = (close - deeper.since.get(symbol, close)) // self.timeframe + 2
            followed += USUAL_CANDLES
            window.want(max(size, followed * (symbol in deeper.since)), deeper.longer)

    def _listed(self) -> list[Window]:
        return [w for symbol, w in self._windows.items() if symbol in self._universe.listings]

    def _warm(self) -> list[Window]:
        return [window for window in self._listed() if window.is_warm(self._close)]

    async def _catch_up(self) -> None:
        close, loop = self._close, asyncio.get_running_loop()
        first_loads_end = loop.time() + self._timing.first_loads
        cold = [window for window in self._listed() if not window.is_warm(close)]
        if cold and (self._loading is None or self._loading.done()):
            self._loading = asyncio.create_task(self._each(cold, self._load, _LOADERS))
        await self._each((w for w in self._warm() if w.lacks(close)), self._update)
        if self._loading:
            left = max(0, first_loads_end - loop.time())
            for done in (await asyncio.wait([self._loading], timeout=left))[0]:
                self._loading = None
                done.result()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._timing.late_candles):
                await self._wait_for_late()
        await self._each(self._warm(), self._complete)

    async def _wait_for_late(self) -> None:
        """Wait for late candles, unless the symbol missed the last close too."""
        close, before = self._close, self._close - self.timeframe
        for pause in self._timing.pauses:
            late = [window for window in self._warm() if window.lacks(close) and window.has(before)]
            if not late:
                return
            await asyncio.sleep(pause)
            await self._each(late, self._update)

    async def _load(self, window: Window) -> None:
        await window.load(self._close)
        if window.lacks(self._close):
            await self._update(window)
        await self._complete(window)

    async def _update(self, window: Window) -> None:
        await window.update(self._close)

    async def _complete(self, window: Window) -> None:
        close = self._close
        if window.has(close) and window.funding_due(close):
            await window.update_funding(close)
        if window.has(close) and window.gaps_due(close):
            await window.refetch_gaps(close)

    async def _prefetch_funding(self) -> None:
        await asyncio.sleep(self._timing.funding_lag)
        time = min(self._clock.now(), self._close + self.timeframe)
        due = (window for window in self._warm() if window.funding_due(time))
        await self._each(due, lambda window: window.update_funding(time), _LOADERS)

    async def _each(
        self,
        windows: Iterable[Window],
        step: Callable[[Window], Awaitable[None]],
        workers: int = _UPDATERS,
    ) -> None:
        """A few at a time, which keeps the queue in front of the exchange's rate limit short."""
        waiting = list(windows)[::-1]

        async def work() -> None:
            while waiting:
                window = waiting.pop()
                try:
                    await step(window)
                except ExchangeError as error:
                    self._failures[window.symbol] = str(error)

        async with asyncio.TaskGroup() as group:
            for _ in range(min(workers, len(waiting))):
                group.create_task(work())

    def _publish(self) -> None:
        close = self._close
        windows = (self._windows[symbol] for symbol in sorted(self._universe.symbols))
        scanned = tuple(window.history for window in windows if window.has(close))
        if scanned != self._scanned:
            self._scanned = scanned
        self._report()
        if self._failures:
            self._universe.doubt(close)
            if not any(window.has(close) for window in self._listed()):
                raise ExchangeError(f"no candles could be read: {min(self._failures.values())}")

    def _report(self) -> None:
        """Alert on symbols that stay late. One missed close is not reported."""
        close, before = self._close, self._close - self.timeframe
        tried = [w for w in self._listed() if w.asked_to or w.symbol in self._failures]
        silent = [w.symbol for w in tried if not (w.has(close) or w.has(before))]
        failing = (w for w in tried if w.has(close) and w.symbol in self._failures)
        stale = [window.symbol for window in failing if window.funding_due(close - HOUR)]
        for key, symbols, effect in (
            ("candles", silent, "No candles are coming, so there are no entries, for"),
            ("funding", stale, "Funding cannot be read, so a veto on it can block entries, for"),
        ):
            if symbols:
                cause = self._failures.get(symbols[0], "the exchange sends none")
                self._alerts.fault(key, f"{effect} {some(symbols)}: {cause}")
            else:
                self._alerts.clear(key)


def usable(symbol: str, quote: Quote) -> Quote:
    """A contract that is being wound up may be quoted at 0, which is not a price."""
    if not (0 < quote.bid <= quote.ask and quote.mark > 0):
        raise ExchangeError(f"{symbol} has no usable price: bid {quote.bid}, ask {quote.ask}")
    return quote

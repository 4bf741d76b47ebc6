"""A MarketSource over histories in memory, with a clock that the test sets."""

import asyncio
from collections import Counter, defaultdict
from contextlib import aclosing
from decimal import Decimal

import numpy as np

from kestrel.domain.errors import ExchangeError
from kestrel.domain.fills import PaperSettings
from kestrel.domain.market import Candles, Quote, Series
from kestrel.domain.ports import Activity, Listing
from kestrel.domain.times import HOUR
from kestrel.exchanges.clock import ExchangeClock
from kestrel.market.live import LiveMarket, MarketTiming
from kestrel.market.universe import Universe, UniverseSettings
from tests.support.alerts import KeptAlerts


class FakeSource:
    def __init__(self, histories, time, page_size=1000):
        self.histories = {history.symbol: history for history in histories}
        self.time, self.page_size = time, page_size
        terms = PaperSettings().nominal_instrument()
        self.listed = {symbol: Listing(terms) for symbol in self.histories}
        self.active = {symbol: Activity(Decimal(1000), Decimal("0.01")) for symbol in self.listed}
        self.withheld = defaultdict(set)
        """Open times of each symbol's candles that are not served."""
        self.failing = set()
        """Kinds of request, such as "funding", or symbols."""
        self.price = Decimal(100)
        self.asked = []
        """Each request's kind, symbol and count."""
        self.before = None
        """Awaited with a request's kind, symbol and count, before it is answered."""

    def counts(self):
        """The requests since the last call, by kind."""
        asked, self.asked = self.asked, []
        return Counter(kind for kind, *_ in asked)

    async def _ask(self, kind, symbol=None, count=None):
        self.asked.append((kind, symbol, count))
        await (self.before(kind, symbol, count) if self.before else asyncio.sleep(0))
        if self.failing & {kind, symbol} or (symbol and symbol not in self.listed):
            raise ExchangeError(f"no answer for {kind}")

    async def server_time(self):
        await self._ask("time")
        return self.time

    async def listings(self):
        await self._ask("listings")
        return dict(self.listed)

    async def activity(self):
        await self._ask("activity")
        return dict(self.active)

    async def candles(self, symbol, timeframe, since, count):
        await self._ask("candles", symbol, count)
        assert 0 < count <= self.page_size
        whole = self.histories[symbol].bars(timeframe)
        end = min(since + count * timeframe, self.time + 1)
        page = whole[whole.time.searchsorted(since) : whole.time.searchsorted(end)]
        kept = ~np.isin(page.time, list(self.withheld[symbol]))
        # An unfinished candle differs from what it will be.
        volume = np.where(page.time + timeframe > self.time, 0, page.volume)
        columns = (page.time, page.open, page.high, page.low, page.close, volume)
        return Candles(timeframe, *(column[kept] for column in columns))

    async def funding(self, symbol, since):
        await self._ask("funding", symbol)
        funding = self.histories[symbol].funding
        rows = (funding.time >= since) & (funding.time <= self.time)
        return Series(funding.time[rows][: self.page_size], funding.value[rows][: self.page_size])

    async def open_interest(self, symbol, since):
        await self._ask("open_interest", symbol)
        time = np.arange(-(-since // HOUR) * HOUR, self.time, HOUR)
        return Series(time, 1.01 ** ((time - self.time) / HOUR))

    async def quote(self, symbol):
        await self._ask("quote", symbol)
        return Quote(self.time, self.price, self.price, self.price)

    async def aclose(self):
        pass


def live_market(source, alerts=None, add_note=None, nominal=None, timing=None, **universe):
    """Use it with `async with`. It does not pause for a late candle, but does ask again."""
    alerts = alerts or KeptAlerts()
    chosen = Universe(UniverseSettings(**universe), source, alerts, add_note)
    timeframe = next(iter(source.histories.values())).candles.timeframe
    timing = timing or MarketTiming(pauses=(0, 0, 0))
    return aclosing(
        LiveMarket(source, ExchangeClock(source), chosen, timeframe, alerts, nominal, timing)
    )

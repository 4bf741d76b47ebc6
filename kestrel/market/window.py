"""One symbol's newest candles and funding, kept up to date in as few requests as will do.

Every method that asks the exchange may raise ExchangeError, and then keeps what it had.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from kestrel.domain.market import Candles, History, Series, extended, joined, joined_series
from kestrel.domain.ports import Clock, MarketSource
from kestrel.domain.times import DAY, HOUR, MINUTE, SECOND
from kestrel.market.pages import candle_pages, gaps, no_candles, sound
from kestrel.system.clock import backoff

# Binance charges the least for pages of under 100 candles.
_SMALL_PAGE = 99
_GAPS_AT_ONCE = 3
# For this long after a close, an exchange may still be adding trades to the candle.
_SETTLING = 2 * SECOND

# Before the oldest candle, whose rate takes two settlements to work out.
_FUNDING_LOOKBACK = 3 * DAY
_FUNDING_RETRY = 5 * MINUTE
# Exchanges move a contract to hourly settlement once its rate is at the cap, and no cap is lower.
_NEAR_CAP = 0.003


class Window:
    def __init__(self, source: MarketSource, clock: Clock, symbol: str, timeframe: int) -> None:
        self._source, self._clock, self._timeframe = source, clock, timeframe
        self.symbol = symbol
        self.history = History(symbol, no_candles(timeframe))
        self.asked_to = 0
        """The latest close that the exchange has answered for, with or without its candle."""
        self._settled = False
        self._size = self._wanted = 0
        self._longer: Mapping[int, int] = {}
        self._wanted_longer: Mapping[int, int] = {}
        self._gaps_due, self._gaps_pauses = 0.0, backoff(timeframe)
        self._funding_due, self.funding_read = 0, False

    def has(self, close: int) -> bool:
        time = self.history.candles.time
        row = self.history.candles.closed_by(close) - 1
        return row >= 0 and time.item(row) + self._timeframe == close

    def lacks(self, close: int) -> bool:
        """Whether the candle is missing, or was read so early that it may still change."""
        return not (self._settled and self.has(close))

    def want(self, size: int, longer: Mapping[int, int]) -> None:
        """Set how many candles are to be held, and how many longer ones of each length."""
        self._wanted, self._wanted_longer = size, longer

    def is_warm(self, close: int) -> bool:
        """Whether one small request will bring it up to `close`."""
        behind = (close - self.asked_to) // self._timeframe
        longer = all(n <= self._longer.get(length, 0) for length, n in self._wanted_longer.items())
        # A window that follows an old setup grows by just the candles that the request brings.
        return longer and self._wanted <= self._size + behind and behind <= _SMALL_PAGE - 3

    async def load(self, close: int) -> None:
        """Fetch the candles afresh, reaching further back where the exchange has gaps."""
        size, counts = self._wanted, self._wanted_longer
        longer = {n: await self._fetch(close - close % n - counts[n] * n, close, n) for n in counts}
        since, settled = close - size * self._timeframe, self._clock.now() >= close + _SETTLING
        candles = await self._fetch(since, close)
        while 0 < len(candles) < size:
            span = self._reach(size - len(candles))
            older = await self._fetch(since - span, since)
            if not len(older):
                break
            candles, since = joined(candles, older), since - span
        self._size, self._longer, self.asked_to, self._settled = size, counts, close, settled
        self.history, self.funding_read = replace(self.history, longer=longer), False
        self._keep(candles)

    async def update(self, close: int) -> None:
        """One request. It overlaps what is held, in case the exchange has revised that since."""
        step, settled = self._timeframe, self._clock.now() >= close + _SETTLING
        since = min(self.asked_to, close - step) - step
        if len(time := self.history.candles.time):
            since = max(min(since, time.item(-1)), close - (_SMALL_PAGE - 1) * step)
        page = await self._source.candles(self.symbol, step, since, (close - since) // step + 1)
        if self.is_warm(close):
            self._size, self._longer = self._wanted, self._wanted_longer
        self.asked_to = close
        self._settled = settled or bool((page.time >= close).any())
        self._keep(sound(page, since, close))

    def gaps_due(self, close: int) -> bool:
        return close >= self._gaps_due and bool(self._holes())

    async def refetch_gaps(self, close: int) -> None:
        """Ever more rarely, since most gaps are the exchange's own and stay."""
        self._gaps_due = close + next(self._gaps_pauses)
        holes = self._holes()
        if len(holes) > _GAPS_AT_ONCE:
            holes = [(holes[0][0], holes[-1][1])]
        for since, until in holes:
            self._keep(await self._fetch(since, until))

    def funding_due(self, close: int) -> bool:
        """A settlement counts from the close after it."""
        return self._funding_due < close or not self.funding_read

    async def update_funding(self, close: int) -> None:
        """Fetch funding as far back as the candles, since an expression may read earlier rates."""
        held = self.history.funding
        since = oldest = close - self._size * self._timeframe - _FUNDING_LOOKBACK
        if len(held.time) and self.funding_read:
            since = max(oldest, held.time.item(-1) + 1)
        page = await self._source.funding(self.symbol, since)
        good = (page.time <= close) & np.isfinite(page.value)
        funding = joined_series(Series(page.time[good], page.value[good]), held)
        kept = funding.time >= oldest
        kept[-2:] = True  # They show that it is no new listing, however long none has come.
        self.history = replace(
            self.history, funding=Series(funding.time[kept], funding.value[kept])
        )
        self._funding_due, self.funding_read = _next_settlement(self.history.funding, close), True

    def _holes(self) -> list[tuple[int, int]]:
        candles = self.history.candles
        if not 0 < len(candles) < self._size:
            return gaps(candles)
        first = candles.time.item(0)
        return [(first - self._reach(self._size - len(candles)), first), *gaps(candles)]

    def _reach(self, missing: int) -> int:
        return max(missing, self._source.page_size) * self._timeframe

    async def _fetch(self, since: int, until: int, length: int | None = None) -> Candles:
        length = length or self._timeframe
        pages = candle_pages(self._source, self.symbol, length, max(since, 0), until)
        return joined(no_candles(length), *[page async for page in pages])

    def _keep(self, fresh: Candles) -> None:
        held = self.history.candles
        candles = joined(fresh, held)[-self._size :]
        longer = {
            n: extended(self.history.longer[n], candles)[-self._longer[n] :] for n in self._longer
        }
        newest = held.time.item(-1) if len(held) else 0
        if any(since > newest for since, _ in gaps(candles)):
            self._gaps_due, self._gaps_pauses = 0, backoff(self._timeframe)
        self.history = replace(self.history, candles=candles, longer=longer)


def _next_settlement(funding: Series, close: int) -> int:
    """The first time that could bring a rate which is not in `funding`, as read at `close`."""
    if len(funding.time) < 2:
        return -(-close // HOUR) * HOUR
    last = funding.time.item(-1)
    interval = max(HOUR, round((last - funding.time.item(-2)) / HOUR) * HOUR)
    if 0 < close - (last + interval) <= HOUR:
        return close + _FUNDING_RETRY - 1  # expected, and not yet published
    # An interval may be shortened, which only the next settlement shows.
    step = HOUR if abs(funding.value.item(-1)) >= _NEAR_CAP else min(interval, 4 * HOUR)
    return last + max(1, -((last - close) // step)) * step

"""Candles and funding from an exchange, page by page. What is unfinished or unsound is left out."""

from collections.abc import AsyncIterator

import numpy as np
from numpy.typing import NDArray

from kestrel.domain.market import Candles, Series, Times
from kestrel.domain.ports import MarketSource


def no_candles(timeframe: int) -> Candles:
    return Candles(timeframe, np.empty(0, np.int64), *np.empty((5, 0)))


def gaps(candles: Candles) -> list[tuple[int, int]]:
    """The gaps, each as the open of its first missing candle and of the next one present."""
    time, step = candles.time, candles.timeframe
    return [(time.item(r) + step, time.item(r + 1)) for r in (np.diff(time) > step).nonzero()[0]]


def sound(page: Candles, since: int, until: int) -> Candles:
    """The plausible candles that open from `since` on and had closed by `until`."""
    columns = page.open, page.high, page.low, page.close, page.volume
    good: NDArray[np.bool_] = (
        (page.time >= since)
        & (page.time + page.timeframe <= until)
        & (page.time % page.timeframe == 0)
        & np.isfinite(columns).all(axis=0)
        & (np.minimum.reduce(columns[:4]) > 0)
        & (page.high >= page.low)
        & (page.volume >= 0)
    )
    return Candles(page.timeframe, page.time[good], *(column[good] for column in columns))


async def candle_pages(
    source: MarketSource, symbol: str, timeframe: int, since: int, until: int
) -> AsyncIterator[Candles]:
    """Yield pages, oldest first. An empty one is a gap or before the listing, and not the end."""
    while since + timeframe <= until:
        count = min(source.page_size, (until - since) // timeframe)
        page = await source.candles(symbol, timeframe, since, count)
        yield sound(page, since, until)
        last = _last(page.time, since)
        since += timeframe * (count if last is None else (last - since) // timeframe + 1)


async def funding_pages(
    source: MarketSource, symbol: str, since: int, until: int
) -> AsyncIterator[Series]:
    """The settlements from `since` up to, not including, `until`."""
    while since < until:
        page = await source.funding(symbol, since)
        good = (page.time >= since) & (page.time < until) & np.isfinite(page.value)
        yield Series(page.time[good], page.value[good])
        last = _last(page.time, since)
        if last is None:
            return
        since = last + 1


def _last(times: Times, since: int) -> int | None:
    return int(times.max()) if (times >= since).any() else None

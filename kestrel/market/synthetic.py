"""A made-up market from a seed, for the demo and for tests. It says nothing about real ones."""

import numpy as np

from kestrel.domain.market import Candles, Floats, History, Series
from kestrel.domain.times import DAY, HOUR, MINUTE, parse_time

START = parse_time("2025-01-01")
TIMEFRAME = 15 * MINUTE
COINS = ("ALPHA", "BRAVO", "CHARLIE", "DELTA", "ECHO", "FOXTROT", "GOLF", "HOTEL", "INDIA", "KILO")


def synthetic_market(days: int, seed: int = 1, coins: int = len(COINS)) -> list[History]:
    """Coins that share one market's trends and storms, and add their own."""
    # RandomState, unlike Generator, promises the same stream in every NumPy release.
    random, bars = np.random.RandomState(seed), days * DAY // TIMEFRAME
    market = _returns(random, bars)
    names = [COINS[n] if n < len(COINS) else f"COIN{n}" for n in range(coins)]
    return [_history(f"{name}USDT", random, market + _returns(random, bars)) for name in names]


def _returns(random: np.random.RandomState, bars: int) -> Floats:
    drift = _wander(random, bars, 192) * 0.0003
    storm = np.exp(_wander(random, bars, 64) * 0.35)
    returns: Floats = drift + storm * random.standard_t(5, bars) * 0.0022
    return returns


def _wander(random: np.random.RandomState, bars: int, span: int) -> Floats:
    knots = np.arange(0, bars + span, span)
    return np.interp(np.arange(bars), knots, random.normal(size=len(knots)))


def _history(symbol: str, random: np.random.RandomState, returns: Floats) -> History:
    bars = len(returns)
    path = random.uniform(20, 200) * np.exp(np.concatenate(([0], returns.cumsum())))
    open_, close = path[:-1].round(4), path[1:].round(4)
    high = (np.maximum(open_, close) * (1 + random.exponential(0.001, bars))).round(4)
    low = (np.minimum(open_, close) * (1 - random.exponential(0.001, bars))).round(4)
    volume = (1000 * (0.4 + np.abs(returns) / 0.004) * random.lognormal(0, 0.35, bars)).round(2)
    time = START + TIMEFRAME * np.arange(bars, dtype=np.int64)
    settled = np.arange(0, bars, 8 * HOUR // TIMEFRAME)
    # Funding leans after the last day's move, as a crowd would.
    crowd = np.log(path[settled] / path[np.maximum(settled - DAY // TIMEFRAME, 0)])
    funding = Series(time[settled], (0.0001 + 0.002 * crowd).round(6))
    return History(symbol, Candles(TIMEFRAME, time, open_, high, low, close, volume), funding)

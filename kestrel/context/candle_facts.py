"""Facts of the whole market, from the universe's candles.

Each value rests on a few closes of the last three days and on no running sum, so the daemon's
window and a replay's whole history give the same number.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from kestrel.domain.context import coin_of
from kestrel.domain.market import Candles, Floats, History, Times
from kestrel.domain.times import DAY, HOUR

NAMES = ("leader_move", "leader_trend", "breadth", "relative_strength")
LOOK_BACK = 3 * DAY

_LEADER = "BTC"
_FEWEST_COINS = 3
_TREND_STEP = 4 * HOUR
_GAP = HOUR
"""How much older than it should be an earlier close may be."""


class CandleFacts:
    """At given times. The median coin stands in for the leader where BTC has no candle."""

    def __init__(self, universe: Sequence[History], times: Times) -> None:
        self.universe, self.times = universe, times
        self._leads: dict[str, Floats] = {}
        moves = np.array([_move(history.candles, times) for history in universe])
        moves = moves.reshape(len(universe), len(times))
        self._moves = dict(zip((history.symbol for history in universe), moves, strict=True))
        median, move, trend = _median(moves), _unknown(times), _unknown(times)
        if leader := next((h for h in universe if coin_of(h.symbol) == _LEADER), None):
            move, trend = self._moves[leader.symbol], _trend(leader.candles, times)
        if (absent := np.isnan(move) & ~np.isnan(median)).any():
            trend[absent] = _median(np.array([_trend(h.candles, times[absent]) for h in universe]))
            move = np.where(absent, median, move)
        self._market_move = np.where(np.isnan(median), move, median)
        counted = np.maximum((~np.isnan(moves)).sum(axis=0), 1)
        breadth = np.where(np.isnan(median), np.nan, 100 * (moves > 0).sum(axis=0) / counted)
        self._of_the_market: Mapping[str, Floats] = {
            "leader_move": move.round(1) + 0.0,
            "leader_trend": trend.round(1) + 0.0,
            "breadth": breadth.round(),
        }

    def at(self, symbol: str, row: int) -> dict[str, float]:
        known = {name: values.item(row) for name, values in self._of_the_market.items()}
        if symbol not in self._leads:
            self._leads[symbol] = self.values("relative_strength", symbol)
        return known | {"relative_strength": self._leads[symbol].item(row)}

    def values(self, name: str, symbol: str, rows: slice = slice(None)) -> Floats:
        if name in self._of_the_market:
            return self._of_the_market[name][rows]
        if symbol not in self._moves:
            return _unknown(self.times[rows])
        lead: Floats = self._moves[symbol][rows] - self._market_move[rows]
        return lead.round(1) + 0.0


def _move(candles: Candles, times: Times) -> Floats:
    ratio: Floats = _close(candles, times, 0) / _close(candles, times - DAY, _GAP)
    return 100 * (ratio - 1)


def _trend(candles: Candles, times: Times) -> Floats:
    steps = np.arange(0, LOOK_BACK, _TREND_STEP)
    earlier = _close(candles, (times - steps[:, None]).ravel(), _GAP).reshape(len(steps), -1)
    # Summed in one order, however many times are asked for.
    total: Floats = earlier.cumsum(axis=0)[-1]
    return 100 * (_close(candles, times, 0) * len(steps) / total - 1)


def _close(candles: Candles, times: Times, gap: int) -> Floats:
    if not len(candles):
        return _unknown(times)
    opened = times - candles.timeframe
    rows = candles.closed_by_each(times) - 1
    fresh = (rows >= 0) & (opened - candles.time[rows] < candles.timeframe + gap)
    return np.where(fresh, candles.close[rows], np.nan)


def _median(rows: Floats) -> Floats:
    """Of each column's numbers, where there are enough. NumPy's own is many times slower."""
    if len(rows) < _FEWEST_COINS:
        return np.full(rows.shape[1], np.nan)
    count, ordered = (~np.isnan(rows)).sum(axis=0), np.sort(rows, axis=0)
    columns = np.arange(rows.shape[1])
    middle = (ordered[(count - 1) // 2, columns] + ordered[count // 2, columns]) / 2
    return np.where(count >= _FEWEST_COINS, middle, np.nan)


def _unknown(times: Times) -> Floats:
    return np.full(len(times), np.nan)

"""Every fact as it was known at a time: from candles, from what was seen, or from another fact.

A fact from candles rests on a few closes of the last three days and on no running sum, so the
daemon's window and a backtest's whole history give the same number.
"""

from collections.abc import Mapping, Sequence
from math import isnan

import numpy as np

from kestrel.context.recorded import Seen
from kestrel.domain.context import coin_of
from kestrel.domain.facts import EVENT_HORIZON_HOURS, Event
from kestrel.domain.market import Candles, Floats, History, Series, Times
from kestrel.domain.ports import Market
from kestrel.domain.ruling import OPEN_INTEREST
from kestrel.domain.times import DAY, HOUR
from kestrel.market.open_interest import change_pct

_FROM_CANDLES = ("leader_move", "leader_trend", "breadth", "relative_strength")
LOOK_BACK = 3 * DAY
_LEADER = "BTC"
_FEWEST_COINS = 3
_TREND_STEP = 4 * HOUR
_GAP = HOUR
"""How much older than it should be an earlier close may be."""
CHANGES = {
    "stablecoin_change": ("stablecoin_supply", 7 * DAY, 2),
    "long_short_change": ("long_short_ratio", DAY, 1),
    "top_trader_change": ("top_trader_ratio", DAY, 1),
}
"""What is worked out where only the level was given: the level, over how long, to what digits."""
_HOURS_TO_EVENT = "hours_to_event"
_CLOSES_AT_ONCE = 4096


class CandleFacts:
    """Facts computed from candles. Where BTC has no candle, the median coin leads."""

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

    def values(self, name: str, symbol: str) -> Floats:
        if name in self._of_the_market:
            return self._of_the_market[name]
        if symbol not in self._moves:
            return _unknown(self.times)
        lead: Floats = self._moves[symbol] - self._market_move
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
    """Each column's median, where it has enough numbers. NumPy's is many times slower."""
    if len(rows) < _FEWEST_COINS:
        return np.full(rows.shape[1], np.nan)
    count, ordered = (~np.isnan(rows)).sum(axis=0), np.sort(rows, axis=0)
    columns = np.arange(rows.shape[1])
    middle = (ordered[(count - 1) // 2, columns] + ordered[count // 2, columns]) / 2
    return np.where(count >= _FEWEST_COINS, middle, np.nan)


def _unknown(times: Times) -> Floats:
    return np.full(len(times), np.nan)


class Facts:
    def __init__(
        self, market: Market, seen: Seen, open_interest: Mapping[str, Series] | None = None
    ) -> None:
        """`open_interest` holds the levels of a replay's files."""
        self._market, self._seen, self._open_interest = market, seen, open_interest or {}
        self._ahead: CandleFacts | None = None
        self._last: CandleFacts | None = None

    def known(self, symbol: str, time: int) -> Mapping[str, float]:
        known, times = self._from_candles(symbol, time), np.array([time], np.int64)
        names = {*self._seen.fact_names(time)}
        if symbol in self._open_interest:
            names.add(OPEN_INTEREST)
        if self._seen.calendar():
            names.add(_HOURS_TO_EVENT)
        names |= {change for change, (level, _, _) in CHANGES.items() if level in names}
        known |= {name: self.values(name, symbol, times).item() for name in sorted(names)}
        return {name: value for name, value in known.items() if not isnan(value)}

    def values(self, name: str, symbol: str, times: Times) -> Floats:
        if not len(times):
            return np.empty(0)
        if name in _FROM_CANDLES:
            return self._candles_at(times).values(name, symbol)
        if name == _HOURS_TO_EVENT:
            return self._hours_to_event(times)
        values, since, until = _unknown(times), int(times.min()), int(times.max())
        for coin in (coin_of(symbol), ""):
            if timeline := self._seen.timeline(name, coin, since, until):
                values = np.where(np.isnan(values), timeline.at(times), values)
            if name in CHANGES:
                values = np.where(np.isnan(values), self._change(name, coin, times), values)
        if name == OPEN_INTEREST and (levels := self._open_interest.get(symbol)):
            changes = np.array([change_pct(levels, time) for time in times.tolist()], float)
            values = np.where(np.isnan(values), changes, values)
        return values

    def next_event(self, time: int) -> Event | None:
        coming = (
            entry.event
            for entry in self._seen.calendar()
            if entry.first_seen <= time <= entry.event.time < time + EVENT_HORIZON_HOURS * HOUR
            and (entry.withdrawn is None or time < entry.withdrawn)
        )
        return min(coming, default=None)

    def _from_candles(self, symbol: str, time: int) -> dict[str, float]:
        """Worked out for many closes at once, as a replay will ask for the next ones."""
        universe, step, ahead = self._market.universe(), self._market.timeframe, self._ahead
        close = time - time % step
        if not (
            ahead and ahead.universe is universe and ahead.times[0] <= close <= ahead.times[-1]
        ):
            last = max((h.candles.time.item(-1) for h in universe if len(h.candles)), default=0)
            count = min(max(1, (last - close) // step + 2), _CLOSES_AT_ONCE)
            ahead = self._ahead = CandleFacts(universe, close + step * np.arange(count))
        row = (close - ahead.times.item(0)) // step
        return ahead.at(symbol, row)

    def _candles_at(self, times: Times) -> CandleFacts:
        """One symbol after another is asked about, mostly at the same times."""
        universe, last = self._market.universe(), self._last
        if not (last and last.universe is universe and np.array_equal(last.times, times)):
            last = self._last = CandleFacts(universe, times)
        return last

    def _change(self, name: str, coin: str, times: Times) -> Floats:
        level, span, digits = CHANGES[name]
        since = int(times.min()) - 2 * span
        timeline = self._seen.timeline(level, coin, since, int(times.max()))
        if timeline is None:
            return _unknown(times)
        rows = timeline.rows(times)
        # The earlier reading may have come a little later in its own day or hour.
        before = timeline.at(timeline.time[rows] - span + span // 48)
        ratio = timeline.value[rows] / np.where((rows >= 0) & (before > 0), before, np.nan)
        changes: Floats = (100 * (ratio - 1)).round(digits) + 0.0
        return changes

    def _hours_to_event(self, times: Times) -> Floats:
        calendar, since, until = self._seen.calendar(), int(times.min()), int(times.max())
        if not calendar:
            return _unknown(times)
        begun = min(entry.first_seen for entry in calendar)
        hours = np.where(times >= begun, float(EVENT_HORIZON_HOURS), np.nan)
        for entry in calendar:
            if since <= (due := entry.event.time) < until + EVENT_HORIZON_HOURS * HOUR:
                end = due + 1 if entry.withdrawn is None else min(due + 1, entry.withdrawn)
                held = (times >= entry.first_seen) & (times < end)
                hours = np.where(held, np.minimum(hours, (due - times) / HOUR), hours)
        return hours.round(1)

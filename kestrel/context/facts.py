"""Every fact as it was known at a time: from candles, from what was seen, or from another fact."""

from collections.abc import Mapping
from math import isnan

import numpy as np

from kestrel.context import candle_facts
from kestrel.context.candle_facts import CandleFacts
from kestrel.context.recorded import Seen
from kestrel.domain.context import coin_of
from kestrel.domain.facts import EVENT_HORIZON_HOURS, Event
from kestrel.domain.market import Floats, Series, Times
from kestrel.domain.ports import Market
from kestrel.domain.ruling import OPEN_INTEREST
from kestrel.domain.times import DAY, HOUR
from kestrel.market.open_interest import change_pct

CHANGES = {
    "stablecoin_change": ("stablecoin_supply", 7 * DAY, 2),
    "long_short_change": ("long_short_ratio", DAY, 1),
    "top_trader_change": ("top_trader_ratio", DAY, 1),
}
"""What is worked out where only the level was given: the level, over how long, to what digits."""

_HOURS_TO_EVENT = "hours_to_event"
_CLOSES_AT_ONCE = 4096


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
        if self._seen.calendar():
            names.add(_HOURS_TO_EVENT)
        names |= {change for change, (level, _, _) in CHANGES.items() if level in names}
        known |= {name: self.values(name, symbol, times).item() for name in sorted(names)}
        return {name: value for name, value in known.items() if not isnan(value)}

    def values(self, name: str, symbol: str, times: Times) -> Floats:
        if not len(times):
            return np.empty(0)
        if name in candle_facts.NAMES:
            return self._candles_at(times).values(name, symbol)
        if name == _HOURS_TO_EVENT:
            return self._hours_to_event(times)
        values, since, until = np.full(len(times), np.nan), int(times.min()), int(times.max())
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
            return np.full(len(times), np.nan)
        rows = timeline.rows(times)
        # The earlier reading may have come a little later in its own day or hour.
        before = timeline.at(timeline.time[rows] - span + span // 48)
        ratio = timeline.value[rows] / np.where((rows >= 0) & (before > 0), before, np.nan)
        changes: Floats = (100 * (ratio - 1)).round(digits) + 0.0
        return changes

    def _hours_to_event(self, times: Times) -> Floats:
        calendar, since, until = self._seen.calendar(), int(times.min()), int(times.max())
        if not calendar:
            return np.full(len(times), np.nan)
        begun = min(entry.first_seen for entry in calendar)
        hours = np.where(times >= begun, float(EVENT_HORIZON_HOURS), np.nan)
        for entry in calendar:
            if since <= (due := entry.event.time) < until + EVENT_HORIZON_HOURS * HOUR:
                end = due + 1 if entry.withdrawn is None else min(due + 1, entry.withdrawn)
                held = (times >= entry.first_seen) & (times < end)
                hours = np.where(held, np.minimum(hours, (due - times) / HOUR), hours)
        return hours.round(1)

"""What went on around a trade while it lasted, so that a study can name a cause.

Each line gives its source and its time, counted from the ruling. What is not known has no line.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from statistics import median

import numpy as np

from kestrel.advisor.headline_masking import Masker
from kestrel.domain.context import coin_of
from kestrel.domain.decision import Decision
from kestrel.domain.facts import BUILT_IN, FactSource
from kestrel.domain.market import Candles, History
from kestrel.domain.news import News
from kestrel.domain.ports import Market
from kestrel.domain.times import DAY, HOUR
from kestrel.lessons.evidence import quoted

_LEADER = "BTC"
_SOURCES = {
    **dict.fromkeys(
        ("open_interest", "long_short_ratio", "top_trader_ratio", "taker_flow"), "positioning data"
    ),
    **dict.fromkeys(("stablecoin_change", "fear_greed"), "a daily series"),
}


@dataclass(frozen=True, slots=True)
class Surroundings:
    market: Market
    facts: FactSource
    news: News

    def lines(self, decision: Decision, ended: int, peers: Collection[str]) -> Iterator[str]:
        """`peers` are the coins of its groups and sectors."""
        symbol, since = decision.setup.symbol, decision.setup.time
        span = f"from the ruling to {_after(ended, since)}"
        for what in self._moves(symbol, since, ended, peers):
            yield f"{what} (source: candles, {span})"
        if history := self.market.history(symbol):
            if (ratio := _volume_ratio(history.candles, since, ended)) is not None:
                yield f"Volume: {ratio:.2f} times that of the day before (source: candles, {span})"
            yield from _funding(history, decision, ended)
        for name, source in _SOURCES.items():
            (value,) = self.facts.values(name, symbol, np.array([ended], np.int64)).tolist()
            if not np.isnan(value):
                yield f"{BUILT_IN[name].line(value)} (source: {source}, {_after(ended, since)})"
        yield from self._texts(decision, ended)

    def _moves(self, symbol: str, since: int, until: int, peers: Collection[str]) -> Iterator[str]:
        """Up or down, whichever way the setup traded."""
        found = {coin_of(h.symbol): _move(h.candles, since, until) for h in self.market.universe()}
        others = {coin: move for coin, move in found.items() if move is not None}
        if (own := others.pop(coin_of(symbol), None)) is not None:
            yield f"This coin's price: {own:+.1f}%"
        if _LEADER in others:
            yield f"The market leader's price: {others[_LEADER]:+.1f}%"
        of_peers = [move for coin, move in others.items() if coin in peers]
        for name, moves in (("other coins", [*others.values()]), ("its peers", of_peers)):
            if moves:
                rose = f"{sum(move > 0 for move in moves)} of {len(moves)} rose"
                yield f"The median price of {name}: {median(moves):+.1f}%, and {rose}"

    def _texts(self, decision: Decision, ended: int) -> Iterator[str]:
        symbol, since = decision.setup.symbol, decision.setup.time
        universe = [history.symbol for history in self.market.universe()]
        masker = Masker(symbol, universe, self.news.coin_names(), since)
        if (event := decision.event) and event.time <= ended:
            name = quoted(masker.mask(event.name, event.time))
            yield f"An event: {name} (source: the calendar, {_after(event.time, since)})"
        for item in self.news.between(symbol, since, ended):
            about = "filed under this coin" if coin_of(symbol) in item.coins else "on the market"
            title, outlet = masker.headline(item)
            source, when = quoted(outlet) if outlet else "a feed", _after(item.first_seen, since)
            yield f"News {about}: {quoted(title)} (source: {source}, {when})"


def _after(time: int, ruling: int) -> str:
    return f"{(time - ruling) / HOUR:.1f} hours after the ruling"


def _move(candles: Candles, since: int, until: int) -> float | None:
    first, last = candles.closed_by(since) - 1, candles.closed_by(until) - 1
    if not 0 <= first < last or since - candles.time.item(first) > 2 * candles.timeframe:
        return None
    return 100 * (candles.close.item(last) / candles.close.item(first) - 1)


def _volume_ratio(candles: Candles, since: int, until: int) -> float | None:
    start, first, last = map(candles.closed_by, (since - DAY, since, until))
    before, during = candles.volume[start:first], candles.volume[first:last]
    return float(during.mean() / before.mean()) if len(during) and before.any() else None


def _funding(history: History, decision: Decision, ended: int) -> Iterator[str]:
    funding, since = history.funding, decision.setup.time
    if len(rows := ((funding.time > since) & (funding.time <= ended)).nonzero()[0]):
        paid = 100 * funding.value.item(rows[-1]) * decision.setup.side.sign + 0.0
        when = _after(funding.time.item(rows[-1]), since)
        yield f"Funding paid by the trade's side: {paid:+.4f}% (source: last settlement, {when})"

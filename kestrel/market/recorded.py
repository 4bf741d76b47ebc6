"""A market whose whole history is at hand, and the clock that steps through it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kestrel.domain.errors import ExchangeError
from kestrel.domain.fills import PaperSettings
from kestrel.domain.market import Deeper, History, Instrument, Quote
from kestrel.domain.ports import Clock


@dataclass(slots=True)
class SteppedClock:
    time: int = 0

    def now(self) -> int:
        return self.time


class RecordedMarket:
    def __init__(
        self,
        histories: Sequence[History],
        clock: Clock,
        terms: PaperSettings,
        contracts: Mapping[str, Instrument] | None = None,
    ) -> None:
        self._contracts, self._nominal = contracts or {}, terms.nominal_instrument()
        self._universe = tuple(sorted(histories, key=lambda history: history.symbol))
        self._histories = {history.symbol: history for history in histories}
        self._clock, self._terms = clock, terms
        self.timeframe = histories[0].candles.timeframe

    def closes(self) -> list[int]:
        """Every time at which some symbol's candle closes."""
        opens = self._universe[0].candles.time
        for history in self._universe:
            if not np.array_equal(opens, history.candles.time):
                opens = np.sort(np.concatenate([opens, history.candles.time]), kind="stable")
                opens = opens[np.diff(opens, prepend=-1) != 0]
        closes: list[int] = (opens + self.timeframe).tolist()
        return closes

    async def advance(
        self, close: int, window: int, also: Collection[str], deeper: Deeper | None = None
    ) -> None:
        """Do nothing: a recording has every candle already."""

    def universe(self) -> Sequence[History]:
        return self._universe

    def history(self, symbol: str) -> History | None:
        return self._histories.get(symbol)

    async def load(self, symbol: str) -> History | None:
        return self._histories.get(symbol)

    def expects_funding(self, symbol: str) -> bool:
        return False

    def instrument(self, symbol: str) -> Instrument:
        return self._contracts.get(symbol, self._nominal)

    async def quote(self, symbol: str) -> Quote:
        candles = self._histories[symbol].candles
        closed = candles.closed_by(self._clock.now())
        if not closed:
            raise ExchangeError(f"{symbol} has no candle yet")
        return self._terms.nominal_quote(candles, closed - 1)

    async def facts(self, symbol: str, close: int) -> dict[str, float]:
        """None: a recording's open interest comes with its other facts."""
        return {}

"""What trials with the same playbooks and period have in common, worked out once."""

from collections.abc import Mapping, Sequence

import numpy as np

from kestrel.backtest.simulation import Period, Recording, closes_in, histories_until
from kestrel.context.facts import Facts
from kestrel.domain.market import History
from kestrel.domain.paper import PaperSettings
from kestrel.domain.ruling import Advice
from kestrel.domain.setup import Setup
from kestrel.market.recorded import RecordedMarket, SteppedClock
from kestrel.rules.book import RuleBook
from kestrel.rules.rubric import Rubric
from kestrel.scanner.scan import Scanner


class _RememberedFacts(Facts):
    def __init__(self, market: RecordedMarket, recording: Recording) -> None:
        super().__init__(market, recording.context, recording.open_interest)
        self._known: dict[tuple[str, int], Mapping[str, float]] = {}

    def known(self, symbol: str, time: int) -> Mapping[str, float]:
        if (symbol, time) not in self._known:
            self._known[symbol, time] = super().known(symbol, time)
        return self._known[symbol, time]


class SharedScan:
    def __init__(self, recording: Recording, book: RuleBook, period: Period) -> None:
        self.playbooks, self.period = book.playbooks, period
        self.closes = closes_in(recording.histories, book, period)
        histories = histories_until(recording.histories, period.until)
        self.market = RecordedMarket(histories, SteppedClock(), PaperSettings())
        self.facts: Facts = _RememberedFacts(self.market, recording)
        scanner, universe = Scanner(self.facts), self.market.universe()
        found = ((close, scanner.setups(universe, self.playbooks, close)) for close in self.closes)
        self.found = {close: setups for close, setups in found if setups}
        self._prices: dict[str, Sequence[float]] = {}
        self._advice: tuple[Rubric, dict[str, Advice]] = book.rubric, {}

    def setups(self, universe: Sequence[History], book: RuleBook, close: int) -> Sequence[Setup]:
        return self.found.get(close, ())

    def advice_under(self, rubric: Rubric) -> dict[str, Advice]:
        """By setup, for the caller to add to. Only the last rubric's is kept."""
        if (kept := self._advice)[0] != rubric:
            kept = self._advice = rubric, {}
        return kept[1]

    def prices(self, symbol: str) -> Sequence[float]:
        """The last price at each close."""
        if symbol not in self._prices and (history := self.market.history(symbol)):
            candles = history.candles
            rows = candles.time.searchsorted(np.array(self.closes) - candles.timeframe, "right")
            self._prices[symbol] = candles.close[rows - 1].tolist()
        return self._prices[symbol]

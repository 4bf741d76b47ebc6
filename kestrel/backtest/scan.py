"""A period's setups, all found before its first close, and each symbol's price at every close."""

from array import array
from collections.abc import Sequence

import numpy as np

from kestrel.domain.facts import FactSource
from kestrel.domain.market import History
from kestrel.domain.setup import Setup
from kestrel.market.recorded import RecordedMarket
from kestrel.rules.book import RuleBook
from kestrel.scanner.playbooks import Playbooks
from kestrel.scanner.scan import Scanner


class Scan:
    def __init__(
        self, market: RecordedMarket, facts: FactSource, playbooks: Playbooks, closes: list[int]
    ) -> None:
        self.playbooks, self.closes, self._market = playbooks, closes, market
        scanner, universe = Scanner(facts), market.universe()
        found = ((close, scanner.setups(universe, playbooks, close)) for close in closes)
        self.found = {close: setups for close, setups in found if setups}
        self._times = np.array(closes)
        self._prices: dict[str, Sequence[float]] = {}

    def setups(self, universe: Sequence[History], book: RuleBook, close: int) -> Sequence[Setup]:
        return self.found.get(close, ())

    def prices(self, symbol: str) -> Sequence[float]:
        """The last price at each close."""
        if symbol not in self._prices and (history := self._market.history(symbol)):
            candles = history.candles
            rows = candles.closed_by_each(self._times)
            self._prices[symbol] = array("d", candles.close[rows - 1].tobytes())
        return self._prices[symbol]

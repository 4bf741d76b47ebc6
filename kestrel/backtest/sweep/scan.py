"""What trials with the same playbooks and period have in common, worked out once."""

from collections.abc import Mapping
from itertools import chain

from kestrel.backtest.scan import Scan
from kestrel.backtest.simulation import Period, Recording, closes_in, histories_until
from kestrel.context.facts import Facts
from kestrel.domain.paper import PaperSettings
from kestrel.domain.ruling import Advice
from kestrel.market.recorded import RecordedMarket, SteppedClock
from kestrel.rules.book import RuleBook
from kestrel.rules.rubric import Rubric


class _RememberedFacts(Facts):
    def __init__(self, market: RecordedMarket, recording: Recording) -> None:
        super().__init__(market, recording.context, recording.open_interest)
        self._known: dict[tuple[str, int], Mapping[str, float]] = {}

    def known(self, symbol: str, time: int) -> Mapping[str, float]:
        if (symbol, time) not in self._known:
            self._known[symbol, time] = super().known(symbol, time)
        return self._known[symbol, time]


class SharedScan(Scan):
    def __init__(self, recording: Recording, book: RuleBook, period: Period) -> None:
        histories = histories_until(recording.histories, period.until)
        market = RecordedMarket(histories, SteppedClock(), PaperSettings())
        self.facts: Facts = _RememberedFacts(market, recording)
        closes = closes_in(recording.histories, book, period)
        super().__init__(market, self.facts, book.playbooks, closes)
        # In the order of time, in which the facts are quickest to work out.
        for setup in chain.from_iterable(self.found.values()):
            self.facts.known(setup.symbol, setup.time)
        self.period = period
        self._advice: tuple[Rubric, dict[str, Advice]] = book.rubric, {}

    def advice_under(self, rubric: Rubric) -> dict[str, Advice]:
        """By setup, for the caller to add to. Only the last rubric's is kept."""
        if (kept := self._advice)[0] != rubric:
            kept = self._advice = rubric, {}
        return kept[1]

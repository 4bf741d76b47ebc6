"""The work of one candle close, the same in demo, replay and the daemon."""

from collections.abc import Sequence
from dataclasses import dataclass

from kestrel.domain.context import LessonText, Note
from kestrel.domain.decision import Decision
from kestrel.domain.setup import Setup
from kestrel.engine import Engine
from kestrel.journal.journal import Journal
from kestrel.rules.book import RuleBook


class NoContext:
    """Stands in for notes and lessons where there are none."""

    def active(self, symbol: str, time: int) -> Sequence[Note]:
        return ()

    def pick(self, setup: Setup) -> Sequence[LessonText]:
        return ()


@dataclass
class Desk:
    engine: Engine
    journal: Journal

    async def work(self, close: int, book: RuleBook) -> list[Decision]:
        """Bring candles and positions up to `close`, then run the cycle."""
        engine, market = self.engine, self.engine.market
        held = {trade.plan.symbol for trade in self.journal.live_trades()}
        await market.advance(close, book.playbooks.window(market.timeframe), held)
        await engine.broker.reconcile()
        self.journal.use_book(book)
        return await engine.cycle(close, book)

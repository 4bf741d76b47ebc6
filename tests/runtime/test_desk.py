from contextlib import closing, suppress

import pytest

from kestrel.advisor.rubric_advisor import RubricAdvisor
from kestrel.domain.market import History
from kestrel.domain.paper import PaperSettings
from kestrel.execution.switch import MemorySwitch
from kestrel.journal import reading
from kestrel.journal.database import Database
from kestrel.journal.journal import Journal
from kestrel.journal.results import ResultStore, findings, findings_after, result_of
from kestrel.market.recorded import RecordedMarket, SteppedClock
from kestrel.market.synthetic import synthetic_market
from kestrel.runtime.desk import build_desk
from tests.support.alerts import KeptAlerts
from tests.support.builders import shipped_book

TERMS = PaperSettings(fills="next_open")
HISTORIES = synthetic_market(days=20, coins=4)


class WindowedMarket(RecordedMarket):
    """Like a venue: it has only the candles that it was asked for, and no future."""

    def __init__(self, clock):
        super().__init__(HISTORIES, clock, TERMS)
        self.close, self.window, self.also = 0, 0, set()

    async def advance(self, close, window, also):
        self.close, self.window, self.also = close, window, set(also)

    def history(self, symbol):
        if symbol not in self.also:
            return None
        whole = super().history(symbol)
        closed = whole.candles.closed_by(self.close)
        return History(symbol, whole.candles[max(0, closed - self.window) : closed], whole.funding)


def a_desk(database, folder, market, clock, advisor=None):
    journal = Journal(database, folder / "decisions.jsonl", "paper", None, KeptAlerts())
    advisor = advisor or RubricAdvisor()
    return build_desk(TERMS, clock, market, advisor, journal, MemorySwitch(), KeptAlerts())


@pytest.fixture
async def unbroken(tmp_path_factory):
    """What a desk that sees the whole history releases, close by close."""
    clock, released = SteppedClock(), []
    market = RecordedMarket(HISTORIES, clock, TERMS)
    with closing(Database(None)) as database:
        desk = a_desk(database, tmp_path_factory.mktemp("whole"), market, clock)
        for clock.time in market.closes():
            await desk.work(clock.time, shipped_book())
            assert {finding.result.ended for finding in desk.findings} <= {clock.time}
            released += desk.findings
    assert {finding.seq is None for finding in released} == {True, False}
    return released


async def test_a_daemon_that_keeps_restarting_finds_the_same_results_as_replay(tmp_path, unbroken):
    clock = SteppedClock()
    closes = WindowedMarket(clock).closes()
    with closing(Database(None)) as database:
        for start in range(0, len(closes), 97):
            desk = a_desk(database, tmp_path, WindowedMarket(clock), clock)
            for clock.time in closes[start : start + 97]:
                await desk.work(clock.time, shipped_book())

        assert list(findings(database)) == unbroken
        assert findings_after(database, 5, 3) == unbroken[5:8]
        assert result_of(database, unbroken[0].decision.id) == unbroken[0].result
        still_open = ResultStore(database).watches()
        assert len(unbroken) + len(still_open) == len(list(reading.decisions(database)))


async def test_a_decision_is_followed_though_its_cycle_died(tmp_path):
    class Dying(RubricAdvisor):
        async def rule(self, question, book):
            raise MemoryError

    clock = SteppedClock()
    market = RecordedMarket(HISTORIES, clock, TERMS)
    with closing(Database(None)) as database:
        desk = a_desk(database, tmp_path, market, clock, Dying())
        for clock.time in market.closes():
            with suppress(MemoryError):
                await desk.work(clock.time, shipped_book())
        desk.follower.finish(clock.time)

        decided = {d.id for _, d in reading.decisions(database) if d.setup.time < clock.time}
        assert decided
        assert {finding.decision.id for finding in findings(database)} == decided

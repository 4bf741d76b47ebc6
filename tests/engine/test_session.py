from contextlib import closing, suppress

import pytest

from kestrel.advisor.rubric import RubricAdvisor
from kestrel.domain.fills import PaperSettings
from kestrel.domain.market import History
from kestrel.engine.session import build_session
from kestrel.execution.kill_switch import HaltSwitch
from kestrel.journal import queries
from kestrel.journal.database import Database
from kestrel.journal.journal import Journal
from kestrel.journal.results import ResultStore, result_of, results_after
from kestrel.market.recorded import RecordedMarket, SteppedClock
from kestrel.market.synthetic import synthetic_market
from tests.support.alerts import KeptAlerts
from tests.support.builders import a_world, shipped_book

TERMS = PaperSettings(fills="next_open")
HISTORIES = synthetic_market(days=20, coins=4)


class WindowedMarket(RecordedMarket):
    """Like a venue: it has only the candles that it was asked for, and no future."""

    def __init__(self, clock):
        super().__init__(HISTORIES, clock, TERMS)
        self.close, self.window, self.also = 0, 0, set()

    async def advance(self, close, window, also, deeper=None):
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
    return build_session(
        a_world(clock, market, KeptAlerts()),
        terms=TERMS,
        advisor=advisor,
        journal=journal,
        switch=HaltSwitch(own=True),
    )


@pytest.fixture
async def unbroken(tmp_path_factory):
    """What a session that sees the whole history releases, close by close."""
    clock, released = SteppedClock(), []
    market = RecordedMarket(HISTORIES, clock, TERMS)
    with closing(Database(None)) as database:
        session = a_desk(database, tmp_path_factory.mktemp("whole"), market, clock)
        for clock.time in market.closes():
            await session.work(clock.time, shipped_book())
            assert {finding.result.ended for finding in session.decision_results} <= {clock.time}
            released += session.decision_results
    assert {finding.seq is None for finding in released} == {True, False}
    return released


async def test_a_daemon_that_keeps_restarting_finds_the_same_results_as_replay(tmp_path, unbroken):
    clock = SteppedClock()
    closes = WindowedMarket(clock).closes()
    with closing(Database(None)) as database:
        for start in range(0, len(closes), 97):
            session = a_desk(database, tmp_path, WindowedMarket(clock), clock)
            for clock.time in closes[start : start + 97]:
                await session.work(clock.time, shipped_book())

        assert list(results_after(database)) == unbroken
        assert results_after(database, 5, 3) == unbroken[5:8]
        assert result_of(database, unbroken[0].decision.id) == unbroken[0].result
        still_open = ResultStore(database).pending_results()
        assert len(unbroken) + len(still_open) == len(list(queries.decisions(database)))


async def test_a_decision_is_followed_though_its_cycle_died(tmp_path):
    class Dying(RubricAdvisor):
        async def rule(self, question, book):
            raise MemoryError

    clock = SteppedClock()
    market = RecordedMarket(HISTORIES, clock, TERMS)
    with closing(Database(None)) as database:
        session = a_desk(database, tmp_path, market, clock, Dying())
        for clock.time in market.closes():
            with suppress(MemoryError):
                await session.work(clock.time, shipped_book())
        session.tracker.finish(clock.time)

        decided = {d.id for _, d in queries.decisions(database) if d.setup.time < clock.time}
        assert decided
        assert {finding.decision.id for finding in results_after(database)} == decided

import asyncio
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pytest

from kestrel.domain.errors import ExchangeError
from kestrel.domain.fills import PaperSettings
from kestrel.domain.market import Candles, Series
from kestrel.domain.times import DAY, HOUR, MINUTE, SECOND
from kestrel.market.live import MarketTiming
from kestrel.market.recorded import RecordedMarket, SteppedClock
from kestrel.market.synthetic import START, synthetic_market
from kestrel.scanner.scan import Scanner
from kestrel.system.clock import end_task
from tests.support.alerts import KeptAlerts
from tests.support.builders import BAR, shipped_book
from tests.support.playbooks import only
from tests.support.source import FakeSource, live_market

A, B, C = "ALPHAUSDT", "BRAVOUSDT", "CHARLIEUSDT"
CLOSE = START + 3 * DAY + HOUR
SIZE = 120


@pytest.fixture
def source():
    return FakeSource(synthetic_market(8, coins=3), CLOSE)


async def step(market, source, close, size=SIZE, also=()):
    """The symbols that are scanned at the close."""
    source.time = close + 3 * SECOND
    await market.advance(close, size, also)
    return [history.symbol for history in market.universe()]


def same_candles(history, source, close, size=SIZE):
    whole = source.histories[history.symbol].candles
    true = whole[: whole.closed_by(close)][-size:]
    names = ("time", "open", "high", "low", "close", "volume")
    return all(np.array_equal(getattr(history.candles, n), getattr(true, n)) for n in names)


def without(history, rows):
    c = history.candles
    columns = (np.delete(x, rows) for x in (c.time, c.open, c.high, c.low, c.close, c.volume))
    return replace(history, candles=Candles(c.timeframe, *columns))


async def test_it_gives_the_setups_that_replay_gives_across_gaps_and_a_new_funding_interval():
    histories = synthetic_market(15, coins=5)
    histories[0] = without(histories[0], [*range(140, 170), 500, *range(1100, 1104)])
    histories[1] = without(histories[1], range(260))
    time = np.r_[
        START : START + 11 * DAY : 8 * HOUR, START + 11 * DAY : START + 15 * DAY : 4 * HOUR
    ]
    histories[2] = replace(histories[2], funding=Series(time, np.sin(time / 1e7) / 3000))
    playbooks = shipped_book().playbooks.model_copy(update={"min_score": 0})
    recorded = RecordedMarket(histories, SteppedClock(), PaperSettings())
    source, replayed, live, found = FakeSource(histories, 0, 300), Scanner(), Scanner(), []
    async with live_market(source) as market:
        for close in range(START + 10 * DAY, START + 14 * DAY, BAR):
            await step(market, source, close, playbooks.window(BAR))
            setups = live.setups(market.universe(), playbooks, close)
            assert setups == replayed.setups(recorded.universe(), playbooks, close)
            found += setups
    assert len({setup.symbol for setup in found}) == 5
    assert all(setup.facts.funding_pct is not None for setup in found)


async def test_a_playbook_added_later_gets_the_earlier_candles_and_funding_that_it_reads():
    histories = synthetic_market(30, coins=3)
    signal = {"timeframe": "4h", "long": "known(ago(funding, 80)) and close > open"}
    playbooks = only({"old_funding": signal}, quiet_bars=2)
    source, live, replayed, found = FakeSource(histories, 0), Scanner(), Scanner(), []
    async with live_market(source) as market:
        await step(market, source, START + 26 * DAY - BAR, shipped_book().playbooks.window(BAR))
        for close in range(START + 26 * DAY, START + 29 * DAY, 4 * HOUR):
            await step(market, source, close, playbooks.window(BAR))
            setups = live.setups(market.universe(), playbooks, close)
            assert setups == replayed.setups(histories, playbooks, close)
            found += setups
    assert found


async def test_the_window_holds_closed_candles_only_and_does_not_grow(source):
    async with live_market(source) as market:
        for close in range(CLOSE, CLOSE + 4 * DAY, 5 * HOUR):
            assert await step(market, source, close) == [A, B, C]
            history = market.history(A)
            assert same_candles(history, source, close)
            assert len(history.funding.time) <= (SIZE * BAR + 3 * DAY) // (8 * HOUR) + 1
            assert len(history.candles.close.base) < 2 * SIZE


async def test_the_universe_is_the_same_object_until_its_candles_change(source):
    async with live_market(source) as market:
        await step(market, source, CLOSE)
        first, _ = market.universe(), source.counts()
        await step(market, source, CLOSE)
        assert market.universe() is first
        assert not source.counts()
        await step(market, source, CLOSE + BAR)
        assert market.universe() is not first


async def test_a_close_that_the_venue_has_not_reached_is_refused(source):
    source.time = CLOSE - 1
    async with live_market(source) as market:
        with pytest.raises(ExchangeError, match="has not reached"):
            await market.advance(CLOSE, SIZE, ())
        assert not market.universe()


@pytest.mark.parametrize(("size", "later"), [(250, BAR), (SIZE, 3 * DAY)])
async def test_a_longer_window_or_a_long_pause_is_loaded_afresh(source, size, later):
    async with live_market(source) as market:
        await step(market, source, CLOSE)
        await step(market, source, CLOSE + later, size)
        assert same_candles(market.history(A), source, CLOSE + later, size)


async def test_a_gap_is_left_empty_and_filled_once_the_venue_has_the_candles(source):
    source.withheld[A] = hole = {CLOSE - 9 * BAR, CLOSE - 8 * BAR}
    async with live_market(source) as market:
        await step(market, source, CLOSE)
        time = market.history(A).candles.time
        assert len(time) == SIZE
        assert not hole & set(time)
        source.withheld.clear()
        await step(market, source, CLOSE + BAR)
        assert same_candles(market.history(A), source, CLOSE + BAR)


async def test_a_gap_that_stays_is_asked_about_ever_more_rarely(source):
    source.withheld[A] = {CLOSE - 9 * BAR}
    async with live_market(source, symbols=[A]) as market:
        await step(market, source, CLOSE)
        source.counts()
        for bar in range(1, 65):
            await step(market, source, CLOSE + bar * BAR)
    assert source.counts()["candles"] == 64 + 6


async def test_a_first_load_that_came_back_empty_is_made_good(source):
    source.withheld[A] = set(range(START, CLOSE + BAR, BAR))
    async with live_market(source) as market:
        assert await step(market, source, CLOSE) == [B, C]
        source.withheld.clear()
        await step(market, source, CLOSE + BAR)
        assert same_candles(market.history(A), source, CLOSE + BAR)


async def test_an_impossible_candle_becomes_a_gap(source):
    candles = source.histories[A].candles
    row = candles.closed_by(CLOSE)
    candles.close[row - 3], candles.high[row - 5], candles.high[row - 7] = 0, np.nan, 1e-3
    async with live_market(source) as market:
        await step(market, source, CLOSE)
        kept = market.history(A).candles.time
    assert set(candles.time[row - 8 : row]) - set(kept) == set(candles.time[row - 7 : row - 2 : 2])


async def test_a_late_candle_is_waited_for(source):
    async def arrives_at_the_third_request(kind, symbol, count):
        if sum(request[:2] == ("candles", A) for request in source.asked) == 3:
            source.withheld.clear()

    async with live_market(source) as market:
        await step(market, source, CLOSE)
        source.counts()
        source.withheld[A], source.before = {CLOSE}, arrives_at_the_third_request
        assert await step(market, source, CLOSE + BAR) == [A, B, C]
        assert source.counts()["candles"] == 5


async def test_a_candle_read_in_its_first_moments_is_read_again_until_the_next_has_begun(source):
    volume = source.histories[A].candles.volume
    row = source.histories[A].candles.closed_by(CLOSE)

    async def last_trades_come_in(kind, symbol, count):
        if source.asked.count(("candles", A, count)) == 2:
            volume[row] = 77
            source.withheld.clear()

    async with live_market(source, symbols=[A]) as market:
        await step(market, source, CLOSE)
        source.counts()
        source.time, source.withheld[A] = CLOSE + BAR, {CLOSE + BAR}
        source.before = last_trades_come_in
        await market.advance(CLOSE + BAR, SIZE, ())
        assert market.universe()[0].candles.volume[-1] == 77


async def test_a_halted_symbol_is_waited_for_once_and_then_reported(source):
    alerts = KeptAlerts()
    async with live_market(source, alerts) as market:
        await step(market, source, CLOSE)
        source.withheld[A] = set(range(CLOSE, CLOSE + DAY, BAR))
        assert await step(market, source, CLOSE + BAR) == [B, C]
        assert not alerts.told
        source.counts()
        await step(market, source, CLOSE + 2 * BAR)
        assert source.counts()["candles"] == 3
        assert A in alerts.faults["candles"]
        source.withheld.clear()
        assert await step(market, source, CLOSE + 3 * BAR) == [A, B, C]
        assert same_candles(market.history(A), source, CLOSE + 3 * BAR)
        assert not alerts.faults


async def test_a_symbol_that_fails_from_the_start_stops_no_other(source):
    source.failing = {B}
    async with live_market(source) as market:
        assert await step(market, source, CLOSE) == [A, C]
        source.failing.clear()
        assert await step(market, source, CLOSE + BAR) == [A, B, C]


async def test_a_symbol_that_hangs_is_given_up_on_at_the_deadline(source):
    async def hangs(kind, symbol, count):
        if symbol == B:
            await asyncio.Event().wait()

    async with live_market(source, timing=MarketTiming(in_all=1)) as market:
        await step(market, source, CLOSE)
        source.before = hangs
        assert await step(market, source, CLOSE + BAR) == [A, C]


async def test_a_close_at_which_nothing_can_be_read_fails_and_can_be_tried_again(source):
    async with live_market(source) as market:
        await step(market, source, CLOSE)
        source.failing = {"candles"}
        with pytest.raises(ExchangeError, match="no candles could be read"):
            await step(market, source, CLOSE + BAR)
        source.failing.clear()
        assert await step(market, source, CLOSE + BAR) == [A, B, C]


async def test_a_slow_first_load_holds_up_neither_the_cycle_nor_the_symbols_that_are_ready(source):
    released = asyncio.Event()

    async def slow(kind, symbol, count):
        if symbol == C:
            await released.wait()

    source.before = slow
    async with live_market(source, timing=MarketTiming(first_loads=0.05)) as market:
        while await step(market, source, CLOSE) != [A, B]:
            pass
        assert market.awaits(C, CLOSE)
        assert await step(market, source, CLOSE + BAR) == [A, B]
        released.set()
        while await step(market, source, CLOSE + BAR) != [A, B, C]:
            pass
        assert same_candles(market.history(C), source, CLOSE + BAR)
        assert not market.awaits(C, CLOSE)


async def test_a_held_symbol_outside_the_universe_is_followed_but_not_scanned(source):
    async with live_market(source, symbols=[A]) as market:
        assert await step(market, source, CLOSE, also={C}) == [A]
        assert same_candles(market.history(C), source, CLOSE)
        await step(market, source, CLOSE + BAR)
        assert market.history(C) is None


async def test_a_close_costs_one_small_request_a_symbol_and_funding_only_when_it_is_due(source):
    async with live_market(source, symbols=[A, B]) as market:
        await step(market, source, CLOSE)
        source.counts()
        for close in range(CLOSE + BAR, CLOSE + DAY, BAR):
            await step(market, source, close)
            assert all(count < 100 for kind, _, count in source.asked if kind == "candles")
            counts = source.counts()
            assert counts["candles"] == 2
            assert counts["funding"] == (2 if close % (4 * HOUR) == BAR else 0)
            assert counts["listings"] == (close % HOUR == 0)
            assert counts["open_interest"] == counts["quote"] == 0


async def test_a_settlement_is_fetched_between_closes_so_that_the_next_need_not_wait(source):
    settlement = START + 3 * DAY + 4 * HOUR
    async with live_market(source, symbols=[A], timing=MarketTiming(funding_lag=0)) as market:
        await step(market, source, CLOSE)
        await step(market, source, settlement)
        source.counts()
        while not source.counts()["funding"]:
            await asyncio.sleep(0)
        await asyncio.sleep(0.01)
        await step(market, source, settlement + BAR)
        assert source.counts()["funding"] == 0


async def test_a_rate_that_is_published_late_is_asked_for_again(source):
    whole, settlement = source.histories[A], START + 3 * DAY + 8 * HOUR
    async with live_market(source, symbols=[A]) as market:
        await step(market, source, settlement - BAR)
        source.histories[A] = replace(whole, funding=Series())
        await step(market, source, settlement + BAR)
        source.histories[A] = whole
        await step(market, source, settlement + 2 * BAR)
        assert market.history(A).funding.time[-1] == settlement


async def test_a_rate_at_the_cap_is_followed_by_hourly_looks(source):
    time = START + 3 * DAY + HOUR * np.array([-16, -8, 0, 1, 2])
    source.histories[A] = replace(source.histories[A], funding=Series(time, np.full(5, -0.02)))
    async with live_market(source, symbols=[A]) as market:
        await step(market, source, CLOSE - 30 * MINUTE)
        await step(market, source, CLOSE + BAR)
        assert market.history(A).funding.time[-1] == CLOSE


async def test_funding_that_cannot_be_read_is_reported_and_stops_no_scan(source):
    alerts, source.failing = KeptAlerts(), {"funding"}
    async with live_market(source, alerts) as market:
        assert await step(market, source, CLOSE) == [A, B, C]
        assert "no answer for funding" in alerts.faults["funding"]
        assert market.expects_funding(A)


async def test_only_a_symbol_that_never_had_funding_is_expected_to_have_none(source):
    source.histories[B] = replace(source.histories[B], funding=Series())
    async with live_market(source) as market:
        await step(market, source, CLOSE)
        source.histories[A] = replace(source.histories[A], funding=Series())
        for days in range(1, 5):
            await step(market, source, CLOSE + days * DAY + 12 * HOUR)
        assert [*map(market.expects_funding, (A, B, C))] == [True, False, True]


async def test_a_signal_at_a_start_is_not_given_candles_whose_funding_is_on_its_way(source):
    asked = set()

    async def first_hangs(kind, symbol, count):
        if kind == "funding" and symbol not in asked:
            asked.add(symbol)
            await asyncio.Future()

    source.before = first_hangs
    async with live_market(source) as market:
        starting = asyncio.create_task(step(market, source, CLOSE))
        while A not in asked:
            await asyncio.sleep(0)
        assert len((await market.load(A)).funding.time)
        await end_task(starting)


async def test_open_interest_is_a_change_over_a_day_or_unknown(source):
    async with live_market(source) as market:
        assert await market.facts(A, CLOSE) == {"open_interest": 27.0}
        source.failing = {"open_interest"}
        assert await market.facts(A, CLOSE) == {"open_interest": 27.0}
        assert await market.facts(A, CLOSE + 60_000) == {}


async def test_a_price_of_zero_is_never_used(source):
    source.price = Decimal(0)
    async with live_market(source) as market:
        with pytest.raises(ExchangeError, match="no usable price"):
            await market.quote(A)


async def test_on_the_nominal_terms_quotes_and_instruments_are_replays(source):
    terms = PaperSettings(lot=Decimal("0.5"))
    recorded = RecordedMarket(list(source.histories.values()), SteppedClock(CLOSE), terms)
    async with live_market(source, nominal=terms) as market:
        await step(market, source, CLOSE)
        assert await market.quote(A) == await recorded.quote(A)
        assert market.instrument(A) == recorded.instrument(A)


async def test_a_contract_is_not_called_unlisted_before_the_list_is_read(source):
    async with live_market(source) as market:
        with pytest.raises(ExchangeError, match="have not been read yet"):
            market.instrument(A)
        await step(market, source, CLOSE)
        with pytest.raises(ExchangeError, match="does not list NOPEUSDT"):
            market.instrument("NOPEUSDT")

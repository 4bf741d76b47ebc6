from dataclasses import replace

import numpy as np
import pytest

from kestrel.context.facts import LOOK_BACK, Facts
from kestrel.context.recorded import RecordedContext
from kestrel.domain.facts import CalendarEntry, Event, make_fact
from kestrel.domain.fills import PaperSettings
from kestrel.domain.market import Candles, History, Series
from kestrel.domain.times import DAY, HOUR, MINUTE
from kestrel.journal.context import JournalContext
from kestrel.journal.database import Database
from kestrel.market.recorded import RecordedMarket, SteppedClock
from kestrel.market.synthetic import START, synthetic_market

T = START + 4 * DAY
NAMES = ("leader_move", "leader_trend", "breadth", "relative_strength")


def jumping(symbol, pct):
    """Flat at 100, until it moves in the hour before T."""
    time = START + HOUR * np.arange(96)
    price = np.append(np.full(95, 100.0), 100 + pct)
    return History(symbol, Candles(HOUR, time, price, price, price, price, price))


def facts_of(histories=None, seen=None, **more):
    market = RecordedMarket(histories or [jumping("SOLUSDT", 0)], SteppedClock(), PaperSettings())
    return Facts(market, seen or RecordedContext(), **more)


@pytest.fixture(params=["replay", "daemon"])
def given(request):
    def in_the_journal(*values):
        store = JournalContext(Database(None))
        request.addfinalizer(store.database.close)
        store.add_facts(values)
        return facts_of(seen=store)

    recorded = request.param == "replay"
    return (lambda *values: facts_of(seen=RecordedContext(values))) if recorded else in_the_journal


ALTS = [jumping("SOLUSDT", 9), jumping("XRPUSDT", 3.6), jumping("SUIUSDT", 1)]


def test_the_leader_is_btc_and_a_coins_strength_is_against_the_median_coin():
    known = facts_of([jumping("BTCUSDT", -1.8), *ALTS]).known("SOLUSDT", T)
    assert known == dict(zip(NAMES, (-1.8, -1.7, 75, 6.7), strict=True))


def test_without_btc_the_median_coin_leads():
    assert facts_of(ALTS).known("SUIUSDT", T) == dict(
        zip(NAMES, (3.6, 3.4, 100, -2.6), strict=True)
    )


def test_too_few_coins_make_no_market():
    assert facts_of(ALTS[:2]).known("SOLUSDT", T) == {}
    with_btc = facts_of([jumping("BTCUSDT", 2), ALTS[0]]).known("SOLUSDT", T)
    assert (with_btc["relative_strength"], "breadth" in with_btc) == (7, False)


def test_candles_that_have_stopped_give_no_fact():
    assert facts_of(ALTS).known("SOLUSDT", T + HOUR) == {}


def test_the_daemons_window_and_the_whole_history_give_the_same_facts():
    histories = synthetic_market(days=30, coins=5)
    whole, size = facts_of(histories), LOOK_BACK // (15 * MINUTE)
    times = START + np.arange(400, 2800, 97) * 15 * MINUTE
    arrays = {name: whole.values(name, "BRAVOUSDT", times) for name in NAMES}
    for row, time in enumerate(times.tolist()):
        end = histories[0].candles.closed_by(time)
        window = [replace(h, candles=h.candles[end - size : end]) for h in histories]
        expected = {name: arrays[name][row] for name in NAMES}
        assert facts_of(window).known("BRAVOUSDT", time) == expected
        assert whole.known("BRAVOUSDT", time) == expected


def test_a_value_counts_from_its_time_until_a_newer_one_or_its_expiry(given):
    facts = given(make_fact(T, "x", 1, None, "", DAY), make_fact(T + 10, "x", 2, None, "", 5))
    values = facts.values("x", "SOLUSDT", T + np.array([-1, 0, 9, 10, 14, 15]))
    np.testing.assert_equal(values, [np.nan, 1, 1, 2, 2, np.nan])
    assert [facts.known("SOLUSDT", T + n) for n in (-1, 9, 15)] == [{}, {"x": 1}, {}]


def test_a_coins_own_value_goes_before_the_markets_however_the_contract_is_scaled(given):
    facts = given(make_fact(T, "x", 1, "PEPE", ""), make_fact(T + 1, "x", 2, None, ""))
    assert [facts.known(s, T + 1)["x"] for s in ("1000PEPEUSDT", "SOLUSDT")] == [1, 2]


def test_the_weeks_change_is_worked_out_from_the_supply(given):
    days = (make_fact(T + n * DAY, "stablecoin_supply", 200 + n, None, "") for n in range(8))
    facts = given(*days)
    assert "stablecoin_change" not in facts.known("SOLUSDT", T + 7 * DAY - 1)
    assert facts.known("SOLUSDT", T + 8 * DAY)["stablecoin_change"] == 3.5
    assert facts.known("SOLUSDT", T + 10 * DAY) == {}


def test_an_expression_reads_the_open_interest_of_a_replays_file():
    levels = Series(np.array([T - DAY, T]), np.array([100.0, 110.0]))
    facts = facts_of(open_interest={"SOLUSDT": levels})
    values = facts.values("open_interest", "SOLUSDT", np.array([T, T + HOUR]))
    np.testing.assert_equal(values, [np.nan, 10])


def test_the_hours_to_an_event_count_down_while_the_calendar_holds_it():
    fed, cpi = Event(T + 100 * HOUR, "Fed"), Event(T + 90 * HOUR, "CPI")
    calendar = CalendarEntry(fed, T), CalendarEntry(cpi, T + 50 * HOUR, T + 60 * HOUR)
    facts = facts_of(seen=RecordedContext(calendar=calendar))
    times = T + HOUR * np.array([-1, 0, 49, 50, 60, 100, 101])

    hours = facts.values("hours_to_event", "SOLUSDT", times)

    np.testing.assert_equal(hours, [np.nan, 72, 51, 40, 40, 0, 72])
    assert [facts.next_event(t) for t in times.tolist()] == [None, None, fed, cpi, fed, fed, None]

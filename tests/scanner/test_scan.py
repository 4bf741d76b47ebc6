from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from kestrel.domain.errors import InputError
from kestrel.domain.market import Candles, History, Series
from kestrel.domain.setup import Regime, Side
from kestrel.domain.times import DAY, HOUR
from kestrel.market.folder import read_data
from kestrel.market.synthetic import synthetic_market
from tests.support.builders import BAR, book_with, shipped_book
from tests.support.playbooks import scan

PLAYBOOKS = shipped_book().playbooks
WINDOW = PLAYBOOKS.window(BAR)
MARKET = synthetic_market(days=60, coins=3)


def playbooks_with(name, **changes):
    return book_with(playbooks={name: getattr(PLAYBOOKS, name).model_dump() | changes}).playbooks


def by_windows(history, ends):
    """As the daemon scans: the last candles only, one close at a time."""
    window = PLAYBOOKS.window(history.candles.timeframe)
    cuts = (replace(history, candles=history.candles[max(0, end - window) : end]) for end in ends)
    return [setup for cut in cuts for setup in scan(cut, PLAYBOOKS)]


def without(history, rows):
    c = history.candles
    columns = (np.delete(x, rows) for x in (c.time, c.open, c.high, c.low, c.close, c.volume))
    return replace(history, candles=Candles(c.timeframe, *columns))


@pytest.fixture(scope="module")
def real(shared):
    return {history.symbol: history for history in read_data(shared / "data/candles").histories}


def test_real_candles_give_a_few_setups_a_week_with_scores_over_the_whole_range(real):
    setups = [setup for history in real.values() for setup in scan(history, PLAYBOOKS)]
    weeks = (len(real["BTCUSDT"].candles) - WINDOW) * BAR / (7 * DAY)

    assert 5 <= len(setups) / len(real) / weeks <= 10
    assert len({(setup.playbook, setup.side) for setup in setups}) == 6
    assert {setup.facts.regime for setup in setups} == set(Regime)
    assert {setup.facts.cascade for setup in setups} == {-1, 0, 1}
    bands = Counter(min(setup.score, 99) // 10 for setup in setups)
    assert set(bands) == {6, 7, 8, 9}
    assert min(bands.values()) > len(setups) / 20


@pytest.mark.parametrize("symbol", ["BTCUSDT", "PEPEUSDT"])
def test_a_window_gives_the_same_setups_as_the_whole_real_history(real, symbol):
    history = replace(real[symbol], candles=real[symbol].candles[:5000])
    whole = scan(history, PLAYBOOKS)

    assert len(whole) > 20
    assert by_windows(history, range(WINDOW - 5, 5001)) == whole


def test_they_agree_across_gaps_and_no_setup_follows_one_closely():
    first = scan(MARKET[0], PLAYBOOKS)[3]
    row = MARKET[0].candles.closed_by(first.time) - 1
    history = without(MARKET[0], [row - 10, *range(2000, 2040)])
    whole = scan(history, PLAYBOOKS)

    assert first.time not in [setup.time for setup in whole]
    assert by_windows(history, range(WINDOW, len(history.candles) + 1)) == whole


def test_later_candles_and_funding_change_no_setup():
    history, other = MARKET[:2]
    for setup in scan(history, PLAYBOOKS)[::6]:
        cut, c, o = history.candles.closed_by(setup.time), history.candles, other.candles
        names = ("open", "high", "low", "close", "volume")
        spliced = {n: np.concatenate((getattr(c, n)[:cut], getattr(o, n)[cut:])) for n in names}
        rates = np.where(history.funding.time < setup.time, history.funding.value, 0.01)
        changed = History(
            history.symbol, replace(c, **spliced), Series(history.funding.time, rates)
        )

        assert setup in scan(changed, PLAYBOOKS)


def test_a_setup_is_whole():
    setups = [setup for history in MARKET for setup in scan(history, PLAYBOOKS)]

    assert len(setups) > 100
    for setup in setups:
        distance = (setup.entry - setup.stop) * setup.side.sign
        assert float(100 * distance / setup.entry) == pytest.approx(2 * setup.facts.atr_pct, 1e-3)
        reward = (setup.target - setup.entry) * setup.side.sign / distance
        assert reward == getattr(PLAYBOOKS, setup.playbook).reward_ratio
        assert 60 <= setup.score == sum(setup.parts.values()) <= 100


def test_a_signal_that_lasts_is_emitted_once():
    everything = book_with(playbooks={"min_score": 0}).playbooks
    longs = [s for s in scan(MARKET[0], everything) if (s.playbook, s.side) == ("breakout", "long")]

    assert np.diff([setup.time for setup in longs]).min() == (PLAYBOOKS.quiet_bars + 1) * BAR


def test_a_counter_signal_is_the_mirror_image_of_its_signal():
    def breakouts(playbooks):
        return [setup for setup in scan(MARKET[0], playbooks) if setup.playbook == "breakout"]

    plain, mirrored = (
        breakouts(PLAYBOOKS),
        breakouts(playbooks_with("breakout", counter_signal=True)),
    )

    assert plain
    assert mirrored == [
        replace(
            setup,
            side=setup.side.opposite,
            counter_signal=True,
            stop=2 * setup.entry - setup.stop,
            target=2 * setup.entry - setup.target,
        )
        for setup in plain
    ]


@pytest.mark.parametrize(("off", "left"), [("enabled", set()), ("long", {Side.SHORT})])
def test_a_playbook_or_a_side_can_be_turned_off(off, left):
    setups = scan(MARKET[0], playbooks_with("breakout", **{off: False}))
    assert {setup.side for setup in setups if setup.playbook == "breakout"} == left


def test_funding_is_stated_for_eight_hours_and_forgotten_when_old():
    history = MARKET[0]
    times = np.arange(history.candles.time[0], history.candles.time[0] + 30 * DAY, 4 * HOUR)
    setups = scan(replace(history, funding=Series(times, np.full(len(times), 1e-4))), PLAYBOOKS)

    assert {s.facts.funding_pct for s in setups if s.time <= times[-1] + DAY} == {0.02}
    assert {s.facts.funding_pct for s in setups if s.time > times[-1] + DAY} == {None}


def test_a_dead_market_gives_no_setup_and_no_warning():
    candles = MARKET[0].candles
    flat = np.full(len(candles), 0.1)
    with np.errstate(all="raise"):
        for dead in (
            replace(candles, open=flat, high=flat, low=flat, close=flat),
            replace(candles, volume=flat * 0),
        ):
            assert scan(History("DEADUSDT", dead), PLAYBOOKS) == []


def test_candles_that_fit_neither_hours_nor_days_are_refused():
    with pytest.raises(InputError, match="has 7d candles"):
        scan(History("BTCUSDT", replace(MARKET[0].candles, timeframe=7 * DAY)), PLAYBOOKS)

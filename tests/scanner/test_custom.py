from dataclasses import replace

import numpy as np
import pytest

from kestrel.config.rule_files import load_rule_book
from kestrel.domain.errors import InputError
from kestrel.domain.market import Candles, History
from kestrel.domain.setup import Side
from kestrel.domain.times import DAY, HOUR, MINUTE, parse_span
from kestrel.market.folder import read_data
from kestrel.market.synthetic import synthetic_market
from kestrel.scanner.playbooks import BUILT_IN_PLAYBOOKS
from kestrel.scanner.scan import Scanner
from tests.support.builders import BAR, shipped_book
from tests.support.playbooks import only, scan, turn_on_examples
from tests.support.replays import link_real_candles
from tests.support.rule_files import copy_rules

HISTORY = synthetic_market(days=60, coins=1)[0]
GREEN = {"long": "close > open"}
BREAKOUT = {"long": "close > ago(highest(high, 20), 1)", "short": "close < ago(lowest(low, 20), 1)"}


@pytest.fixture(scope="module")
def real(shared, tmp_path_factory):
    data = link_real_candles(shared, tmp_path_factory.mktemp("real") / "data", "BTC", "ETH", "PEPE")
    return read_data(data).histories


def without(history, rows):
    c = history.candles
    columns = (np.delete(x, rows) for x in (c.time, c.open, c.high, c.low, c.close, c.volume))
    return replace(history, candles=Candles(c.timeframe, *columns))


def trades(setups):
    return [(s.time, s.side, s.entry, s.stop, s.target, s.facts) for s in setups]


def test_the_breakout_as_an_expression_fires_on_the_same_candles(real):
    breakout = shipped_book().playbooks.breakout.model_dump()
    built_in, own = only({}, min_score=0, breakout=breakout), only({"mine": BREAKOUT})

    for history in (*real, without(real[0], range(1000, 20_000, 150))):
        expected = trades(scan(history, built_in))
        assert trades(scan(history, own)) == expected
        assert len(expected) > 500


def test_a_custom_playbook_changes_no_setup_of_the_built_in_ones():
    plain = shipped_book().playbooks.with_only(BUILT_IN_PLAYBOOKS)
    slow = only({"slow": {"timeframe": "1d", "long": "close > sma(close, 20)"}}).custom
    setups = scan(HISTORY, plain.model_copy(update={"custom": slow}))

    assert [setup for setup in setups if setup.playbook != "slow"] == scan(HISTORY, plain) != []


@pytest.mark.parametrize("timeframe", ["15m", "45m", "4h", "1d"])
def test_a_higher_timeframe_has_closed_bars_that_are_aligned_to_utc(timeframe):
    span, history = parse_span(timeframe), HISTORY.since_row(7)
    text = "close > open and high - low > ago(high - low) and volume > ago(volume)"
    playbooks = only({"wide": {"timeframe": timeframe, "long": text}}, quiet_bars=2)
    c, size = HISTORY.candles, span // BAR
    o, high, low, close, volume = (
        column.reshape(-1, size) for column in (c.open, c.high, c.low, c.close, c.volume)
    )
    wider = np.diff(high.max(1) - low.min(1), prepend=np.nan) > 1e-9
    holds = (close[:, -1] > o[:, 0]) & wider & (np.diff(volume.sum(1), prepend=np.nan) > 0)
    new = [n for n in range(2, len(holds)) if holds[n] and not holds[n - 2 : n].any()]
    ready = history.candles.time[playbooks.window(BAR) - 1] + BAR
    expected = [end for n in new if (end := c.time[0] + (n + 1) * span) >= ready]

    assert [setup.time for setup in scan(history, playbooks)] == expected != []


def test_the_daemons_window_gives_replays_setups_on_real_candles_with_gaps(real, tmp_path):
    turn_on_examples(rules := copy_rules(tmp_path / "rules"))
    examples = load_rule_book(rules).playbooks.model_dump()["custom"]
    daily = {
        "timeframe": "1d",
        "long": "close > ema(close, 3) and sma(trend_4h, 3) < 2",
        "short": "low < ago(low) and change(volume_ratio, 4) > 0",
        "score": "80 + side * (rsi - 50) / 2",
    }
    playbooks = only(examples | {"daily": daily, "breakout_again": BREAKOUT})
    window = playbooks.window(BAR)
    universe = [real[0], without(real[1], [*range(3000, 3200), *range(3300, 9000, 191)]), real[2]]
    universe = [replace(history, candles=history.candles[:9000]) for history in universe]
    whole = [setup for history in universe for setup in scan(history, playbooks)]
    rare = {setup.time for setup in whole if setup.playbook != "breakout_again"}
    closes = rare | set(real[0].candles.time[800:9000:48].tolist())

    for close in sorted(closes):
        ends = [(history, history.candles.closed_by(close)) for history in universe]
        windows = [replace(h, candles=h.candles[max(0, end - window) : end]) for h, end in ends]
        live = Scanner().setups(windows, playbooks, close)
        assert {s.id: s for s in live} == {s.id: s for s in whole if s.time == close}
    assert {setup.playbook for setup in whole} == set(playbooks.custom)


def test_a_bar_whose_last_candle_is_missing_does_not_fire():
    playbooks = only({"green": GREEN | {"timeframe": "4h"}})
    first, *others = scan(HISTORY, playbooks)
    row = HISTORY.candles.closed_by(first.time) - 1

    assert [s.time for s in scan(without(HISTORY, row), playbooks)] == [s.time for s in others]


def test_an_expression_reads_the_features_that_the_setup_then_shows():
    text = "trend_4h > 1 and rsi < 45 and funding > 0"
    setups = scan(HISTORY, only({"dip": {"long": text, "score": "100 - rsi / 2"}}))

    assert setups
    for setup in setups:
        assert (setup.facts.trend_4h > 1, setup.facts.rsi < 45) == (True, True)
        assert setup.facts.funding_pct > 0
        assert setup.score == sum(setup.parts.values()) == int(100.5001 - setup.facts.rsi / 2)


def test_a_score_stops_at_100_and_one_that_is_low_or_unknown_makes_no_setup():
    def scores(score):
        return {setup.score for setup in scan(HISTORY, only({"green": GREEN | {"score": score}}))}

    assert scores("1000 + rsi") == {100}
    assert scores(60) == {60}
    assert scores(59) == scores("80 + fear_greed") == set()


def test_a_bar_that_says_both_long_and_short_makes_no_setup():
    assert scan(HISTORY, only({"both": GREEN | {"short": GREEN["long"]}})) == []


def test_playbooks_that_are_turned_off_find_nothing_and_need_no_history():
    off = only({"off": {"enabled": False, "timeframe": "1d", "long": "close > sma(close, 200)"}})

    assert scan(HISTORY, off) == []
    assert off.window(BAR) == shipped_book().playbooks.window(BAR)


class OneFact:
    """It holds for an hour of each day, for one symbol."""

    def values(self, name, symbol, times):
        holds = (name, symbol) == ("whale_flow", HISTORY.symbol)
        return np.where(holds & (times % DAY // HOUR == 5), 3.0, np.nan)


def test_a_named_fact_is_read_at_each_close_and_nothing_fires_while_it_is_unknown():
    playbooks = only({"whales": {"facts": ["whale_flow"], "short": "not whale_flow < 2"}})
    setups = scan(HISTORY, playbooks, facts=OneFact())

    assert {(setup.time % DAY, setup.side) for setup in setups} == {(5 * HOUR, Side.SHORT)}
    assert scan(replace(HISTORY, symbol="OTHERUSDT"), playbooks, facts=OneFact()) == []
    assert scan(HISTORY, playbooks) == []


@pytest.mark.parametrize(
    ("playbook", "said"),
    [
        (GREEN | {"timeframe": "5m"}, "timeframe: this cannot be built from 15m candles"),
        (
            {"timeframe": "1d", "long": "sma(trend_4h, 300) > 0"},
            r"long: this needs 30,111 15m candles of history \(314 days\), and the limit is 25,000",
        ),
        ({"long": 'on("5m", close) > open'}, r"long: in on\(\), this cannot be built from 15m"),
    ],
)
def test_a_playbook_that_does_not_fit_the_candles_is_refused(playbook, said):
    with pytest.raises(InputError, match=said):
        scan(HISTORY, only({"mine": playbook}))


def test_a_history_shorter_than_the_warm_up_has_no_setups():
    playbooks = only({"green": GREEN | {"timeframe": "1h"}})
    empty = History("NEWUSDT", Candles(15 * MINUTE, np.empty(0, np.int64), *np.empty((5, 0))))

    assert scan(empty, playbooks) == []
    assert scan(replace(HISTORY, candles=HISTORY.candles[:500]), playbooks) == []

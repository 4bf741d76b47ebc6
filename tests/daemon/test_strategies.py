"""A strategy's own exits in the daemon, with real orders on the loopback exchange."""

import asyncio
import re
from contextlib import closing, contextmanager
from dataclasses import replace
from decimal import Decimal

import pytest

from kestrel.config.rule_files import load_rule_book
from kestrel.domain.market import Deeper
from kestrel.domain.times import DAY, HOUR, iso, parse_time
from kestrel.journal import queries
from kestrel.journal.database import Database
from kestrel.journal.results import decided
from kestrel.market.folder import read_data
from kestrel.market.synthetic import START, synthetic_market
from kestrel.scanner.scan import Scanner
from tests.loopback.venue import LoopbackVenue, Terms
from tests.support.builders import BAR, write_candle_files
from tests.support.daemon import Rig
from tests.support.playbooks import examples, home_with, scan
from tests.support.replays import replay, traded
from tests.support.trading import market_of

FIVE = ("supertrend", "heikin_ashi", "stochastic_rsi", "squeeze", "btc_filter")
SINCE, UNTIL = parse_time("2024-04-11T17:00"), parse_time("2024-04-12T16:00")
"""A day on which each of the five opens and closes a position."""


def stored_trades(rig):
    with closing(Database(rig.home.journal)) as journal:
        return queries.trades(journal)


def test_it_makes_the_backtests_entries_and_exits_across_a_restart(shared, tmp_path):
    histories = [
        replace(history, candles=history.candles[: history.candles.closed_by(UNTIL + HOUR)][-1000:])
        for history in read_data(shared / "data/candles/perp-1h").histories
    ]
    home_with(tmp_path, *map(examples().get, FIVE))
    period = "--since", iso(SINCE), "--until", iso(UNTIL + BAR)
    assert (
        replay(write_candle_files(tmp_path / "data", histories), tmp_path, *period).returncode == 0
    )
    expected = {
        (t["time"], t["symbol"], t["playbook"]): (t["exit"], t["closed"]) for t in traded(tmp_path)
    }
    expected = {key: None if end[0] == "end_of_data" else end for key, end in expected.items()}
    restart = parse_time(sorted(expected)[len(expected) // 2][0])

    venue = LoopbackVenue(histories, start=SINCE, terms=Terms(tick="1e-8"), check_rate=False)
    settings = {"mode": "testnet", "exchange__timeframe": "1h", "venue_id": "bybit"}
    with venue, Rig(tmp_path / "home", histories=histories, venue=venue, **settings) as rig:
        rig.start()
        for close in range(SINCE, UNTIL + 1, HOUR):
            rig.step_to(close)
            if close == restart:
                assert rig.daemon.journal.live_trades()
                rig.stop()
                rig.start()

    made = {
        (iso(t.decided), t.plan.symbol, t.decision_id.split("-")[2]): t.closed
        and (t.exit, iso(t.closed - t.closed % HOUR))
        for t in stored_trades(rig)
    }
    assert made == expected
    assert {playbook for _, _, playbook in made} == set(FIVE)


@contextmanager
def at_noon(tmp_path, keys, **settings):
    """A daemon whose one playbook goes long at noon of the tenth day, with these further keys."""
    history, noon = synthetic_market(days=30, coins=1)[0], START + 10 * DAY + 12 * HOUR
    home_with(tmp_path, f"  noon:\n    long: hour == 11 and minute == 45\n    stop_pct: 40\n{keys}")
    with (tmp_path / "home/rules/rubric.yaml").open("a") as rubric:
        unread = "{without: [trend, extension, volatility, crowding]}"
        rubric.write(f"playbooks: {{noon: {unread}, next: {unread}}}\n")
    with (
        LoopbackVenue([history], start=noon, check_rate=False) as venue,
        Rig(tmp_path / "home", histories=[history], venue=venue, **settings) as rig,
    ):
        yield venue, rig, noon


@pytest.mark.parametrize("mode", ["paper", "testnet"])
def test_a_position_outlasts_its_playbook_the_window_and_an_outage_over_its_exit(tmp_path, mode):
    leave = "    exit_long: weekday == 6 and hour == 3 and close > sma(close, 3) / 2"
    with at_noon(tmp_path, leave, mode=mode) as (venue, rig, noon):
        sunday = next(t for t in range(noon, noon + 8 * DAY, HOUR) if (t // DAY + 3) % 7 == 6)
        rig.start()
        rig.stop()
        file = rig.home.rules / "playbooks.yaml"
        file.write_text(file.read_text().replace("noon:", "other:").replace("== 11", "== 99"))
        venue.advance_to(noon + 15 * DAY + BAR)
        rig.start()
        rig.until(lambda: not rig.daemon.journal.live_trades(), "the close")

    (trade,) = stored_trades(rig)
    with closing(Database(rig.home.journal)) as journal:
        ((_, result),) = decided(journal)
    assert (trade.exit, trade.plan.target, trade.plan.close_by) == ("signal", None, None)
    assert (result.exit, result.ended) == ("signal", sunday + 3 * HOUR + BAR)


def test_safe_mode_closes_a_position_when_its_exit_condition_holds(tmp_path):
    leave = "    exit_long: hour == 13 and minute == 15 and close > sma(close, 400) / 2"
    with at_noon(tmp_path, leave, mode="testnet") as (venue, rig, noon):
        rig.start().stop()
        (symbol,) = (trade.plan.symbol for trade in stored_trades(rig))
        sound = rig.env
        rig.env = sound | {"KESTREL_EXCHANGE__TIMEFRAME": "a quarter"}
        venue.advance_to(noon + HOUR + BAR)
        before = len(venue.requests("candles"))
        rig.start(forked=True, wait=False).until_logged("Safe mode")
        rig.until(lambda: len(venue.requests("candles")) > before)
        assert venue.position(symbol)
        venue.advance_to(noon + HOUR + 2 * BAR)
        assert (rig.process.wait(60), venue.position(symbol)) == (2, 0)
        rig.process, rig.env = None, sound
        rig.start().until(lambda: not rig.daemon.journal.live_trades(), "the booking")

    assert [trade.exit for trade in stored_trades(rig)] == ["signal"]


def test_an_entry_waits_for_the_exit_of_the_same_close_however_late_its_fills_are_listed(tmp_path):
    both = """    exit_long: hour == 12 and minute == 0
  next:
    long: hour == 12 and minute == 0
    stop_pct: 40"""
    with at_noon(tmp_path, both, mode="testnet") as (venue, rig, noon):
        limits = rig.home.rules / "limits.yaml"
        limits.write_text(re.sub(r"(loss_cooldown_minutes:) \d+", r"\1 0", limits.read_text()))
        rig.start()
        venue.exchange.history_lag = 1500
        rig.step_to(noon + BAR)

    first, second = stored_trades(rig)
    assert (first.exit, second.decided, second.state) == ("signal", noon + BAR, "open")


def test_an_approval_is_blocked_from_the_close_at_which_the_playbooks_exit_holds(tmp_path):
    with at_noon(tmp_path, "    exit_long: hour == 12 and minute == 0") as (venue, rig, noon):
        rig.start().step_to(noon + BAR)
        rig.kestrel("note", "add", "It was hacked", "--kind", "hack", "--expires", "7d")
        rig.step_to(noon + DAY)
        session, close, gate = rig.daemon.loop.session, noon + DAY + BAR, asyncio.Event()
        manage = session.manage

        async def held_up(*arguments):
            await gate.wait()
            await manage(*arguments)
            await asyncio.Future()  # The cycle goes on, and has settled no result yet.

        session.manage = held_up
        venue.advance_to(close)
        rig.until(lambda: session.world.clock.now() >= close)
        early = rig.kestrel("approve", "2")
        rig.call(gate.set)
        rig.until(lambda: session.candles_to == close)
        done = rig.kestrel("approve", "2")

        assert "still reading the candles" in early.stderr
        assert "blocked by signal_closed" in done.stderr
        assert len(stored_trades(rig)) == 1


def test_a_later_step_of_roi_closes_the_position_between_closes(tmp_path):
    with at_noon(tmp_path, "    roi: {0: 30, 5: 2}", mode="testnet") as (venue, rig, noon):
        rig.start()
        (trade,) = rig.daemon.journal.live_trades()
        venue.set_price(trade.plan.symbol, trade.entry_price * Decimal("1.03"))
        look = rig.call(lambda: asyncio.create_task(rig.daemon.loop.session.exits.watch_roi()))
        rig.until(look.done, "a look at the price")
        assert venue.position(trade.plan.symbol) > 0
        venue.advance_to(noon + 5 * 60_000)
        venue.set_price(trade.plan.symbol, trade.entry_price * Decimal("1.03"))
        rig.until(lambda: not rig.daemon.journal.live_trades(), "the close")

    (closed,) = stored_trades(rig)
    assert float(trade.plan.target / trade.entry_price) == pytest.approx(1.3, abs=0.002)
    assert (closed.exit, closed.net > 0) == ("target", True)


@pytest.mark.parametrize("exchange", ["binanceusdm", "bybit", "okx"])
async def test_a_daily_ema_200_rests_on_daily_candles_and_agrees_with_a_backtest(
    tmp_path, exchange
):
    history = synthetic_market(days=260, coins=1)[0]
    text = """  slow:
    long: on("1d", ema(200)) > 0
    stop: on("1d", ema(200)) / 10
    quiet_bars: 0"""
    playbooks = load_rule_book(home_with(tmp_path, text)).scanned()
    longer, midnight = dict(playbooks.needs(BAR).candles), START + 250 * DAY
    window, expected = longer.pop(BAR), scan(history, playbooks, midnight - BAR)[:3]

    with LoopbackVenue([history], start=midnight - BAR, check_rate=False) as venue:
        async with market_of(venue, exchange) as market:
            for setup in expected:
                venue.advance_to(setup.time + 5000)
                await market.advance(setup.time, window, (), Deeper(longer))
                assert Scanner().setups(market.universe(), playbooks, setup.time) == [setup]

    assert (window, list(longer), len(expected)) == (832, [DAY], 3)
    assert expected[0].stop != expected[1].stop == expected[2].stop

"""Exits, then alarms, then entries: with a slow model or a burst, none waits for a lower one."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import pytest

from kestrel.domain.times import MINUTE, SECOND, iso
from kestrel.market.live import MarketTiming
from tests.loopback.model import reads, reply, says
from tests.loopback.sources import LoopbackSources, rss
from tests.support.bursts import BurstRig, Sent, next_close, post_all, twins
from tests.support.playbooks import add_custom
from tests.support.signals import MINE, SignalRig, list_strategies

COINS = tuple(f"C{letter}USDT" for letter in "ABCDEFGHIJ")
ONE = COINS[0]


class SlowModel:
    """Answers only while it is let go."""

    def __init__(self):
        self.asked, self.free = threading.Event(), threading.Event()

    def __call__(self, request):
        self.asked.set()
        self.free.wait(120)
        return reply(request)

    @contextmanager
    def let_go(self):
        self.free.set()
        yield
        self.asked.clear(), self.free.clear()


def together(rig, signals):
    with ThreadPoolExecutor(20) as pool:
        return list(pool.map(lambda signal: rig.send(*signal), signals))


def test_break_even_and_a_partial_exit_reach_the_exchange_while_the_model_thinks(tmp_path):
    gainer, other = twins(COINS[:2])
    candles, row = gainer.candles, gainer.candles.closed_by(next_close()) - 1
    low, close = candles.low.copy(), candles.close.copy()
    low[row] = close[row] = round(0.85 * close[row - 1], 4)
    gainer = replace(gainer, candles=replace(candles, low=low, close=close))
    with BurstRig(tmp_path, [gainer, other], 2, model=(model := SlowModel())) as rig:
        list_strategies(rig.home.rules, **{MINE: {"stop_pct": 10, "target": "none"}})
        rig.set_rules("exits", break_even={"after_r": 1}, partials=[{"at_r": 1, "share": 0.5}])
        with model.let_go():
            rig.start(forked=True).send(ONE, "short")
            rig.until_protected(ONE)
        held, (stop,) = rig.venue.position(ONE), rig.venue.stops(ONE)
        rig.send(other.symbol, "short")
        rig.until(model.asked.is_set)

        rig.venue.advance_to(rig.close)

        rig.until(lambda: held < rig.venue.position(ONE) < 0, "the partial exit")
        rig.until(lambda: any(s.trigger < stop.trigger for s in rig.venue.stops(ONE)), "the move")
        assert len(rig.records()) == 1
        model.free.set()


def test_an_exit_condition_does_not_wait_for_another_symbols_candles(tmp_path):
    with BurstRig(tmp_path, twins(COINS[:2]), 2) as rig:
        enter, leave = (iso(rig.close - n * 15 * MINUTE)[11:16].split(":") for n in (2, 1))
        own = {"stop_pct": 10, "max_positions": 1}
        for key, (hour, minute) in ("short", enter), ("exit_short", leave):
            own[key] = f"hour == {int(hour)} and minute == {int(minute)}"
        add_custom(rig.home.rules, f"  own: {json.dumps(own)}\n")
        rig.set_rules("rubric", playbooks={"own": {"without": ["trend", "extension"]}})
        rig.start(forked=True)
        (held,) = rig.until(lambda: [coin for coin in COINS[:2] if rig.venue.stops(coin)])
        (other,) = set(COINS[:2]) - {held}
        rig.venue.inject("slow", "candles", symbol=other, seconds=15, times=None)

        rig.venue.advance_to(rig.close)

        rig.until(lambda: rig.venue.position(held) == 0, "the close")
        assert rig.venue.requests("close")[0].time < rig.close + 15 * SECOND


def test_a_hack_note_that_comes_during_the_ruling_stops_the_entry(tmp_path):
    with SignalRig(tmp_path, COINS[:2], model=(model := SlowModel())) as rig:
        rig.start().send(ONE, "short")
        rig.until(model.asked.is_set)
        pass_time(rig, 5 * SECOND)
        assert give_note(rig, ONE)
        pass_time(rig, 5 * SECOND)
        model.free.set()
        assert (rig.fates(), rig.venue.requests("entry")) == (["new_alarm"], [])


def give_note(rig, symbol):
    return rig.kestrel("note", "add", "It was hacked.", "--symbol", symbol).returncode == 0


def test_a_hack_headline_closes_a_held_coin_while_30_entries_wait_for_the_model(tmp_path):
    coins = ("HELDUSDT", *(f"C{a}{b}USDT" for a in "ABC" for b in "ABCDEFGHIJ"))
    model = SlowModel()
    with LoopbackSources() as web:
        settings = {
            "universe__symbols": json.dumps(coins[:1]),
            "exchange__poll_seconds": 0.5,
            "context__news": json.dumps({"wire": web.serve("/rss", rss())}),
            "context__poll_seconds": 0.2,
        }
        with SignalRig(tmp_path, coins, model=reads("hack", "HELD", model), **settings) as rig:
            (rig.home.rules / "exits.yaml").write_text("on_alarm: close\n")
            with model.let_go():
                rig.start(forked=True).send(coins[0], "short")
                rig.until_protected(coins[0])
            try:
                together(rig, [(coin, "short") for coin in coins[1:]])
                rig.until(model.asked.is_set)
                rig.venue.advance(5 * SECOND)
                web.serve("/rss", rss(("$HELD hacked for $40M", rig.venue.now())))

                rig.until(lambda: rig.venue.position(coins[0]) == 0, "the close")
                rig.until_logged("Alarm (hack) on HELDUSDT")
                assert len(rig.venue.requests("entry")) == 1
            finally:
                model.free.set()


@pytest.mark.parametrize(("event", "fate"), [("hack", "new_alarm"), ("theft", "approved")])
def test_a_headline_that_comes_during_the_ruling_is_read_before_the_entry(tmp_path, event, fate):
    model, coins = SlowModel(), ("ZEPHYRUSDT", ONE)
    with LoopbackSources() as web:
        news = {"context__news": json.dumps({"wire": web.serve("/rss", rss())})}
        news |= {"context__poll_seconds": 0.2, "model": reads(event, "ZEPHYR", model)}
        with SignalRig(tmp_path, coins, **news) as rig:
            rig.start().send(coins[0], "short")
            rig.until(model.asked.is_set)
            pass_time(rig, 5 * SECOND)
            web.serve("/rss", rss(("$ZEPHYR hacked for $40M", rig.venue.now())))
            world = rig.daemon.loop.session.world
            rig.until(lambda: rig.call(lambda: world.news.urgent(coins[0], 0, world.clock.now())))
            model.free.set()
            assert rig.fates() == [fate]


def pass_time(rig, span):
    rig.venue.advance(span)
    rig.until(lambda: rig.daemon.loop.session.world.clock.now() >= rig.venue.now() - SECOND // 2)


def test_no_order_goes_after_a_signals_max_age(tmp_path):
    with SignalRig(tmp_path, COINS[:2], model=(model := SlowModel())) as rig:
        list_strategies(rig.home.rules, **{MINE: {"max_age_seconds": 10}})
        rig.start().send(ONE, "short")
        rig.until(model.asked.is_set)
        pass_time(rig, 11 * SECOND)
        model.free.set()
        assert (rig.fates(), rig.venue.requests("entry")) == (["signal_stale"], [])


def test_no_entry_goes_after_a_close_that_came_while_leverage_was_set(tmp_path):
    with SignalRig(tmp_path, COINS[:2]) as rig:
        rig.start()
        slow = rig.venue.inject(
            "slow", "configure", seconds=2, before=partial(rig.send, ONE, "close")
        )
        rig.send(ONE, "short")
        rig.until(lambda: slow.fired and len(rig.signals()) == 2)
        assert (rig.fates(), rig.venue.requests("entry")) == (["order_failed", "closed"], [])


def test_three_closes_make_room_for_three_entries_that_come_just_before_them(tmp_path):
    with SignalRig(tmp_path, COINS[:6]) as rig:
        rig.start()
        together(rig, [(coin, "short") for coin in COINS[:3]])
        assert rig.fates() == ["approved"] * 3

        together(rig, [(coin, "short") for coin in COINS[3:6]])
        together(rig, [(coin, "close") for coin in COINS[:3]])

        assert rig.fates()[3:] == ["approved"] * 3 + ["closed"] * 3
        rig.until(lambda: len(rig.venue.requests("entry")) >= 6)
        assert [rig.venue.position(coin) < 0 for coin in COINS[:6]] == [False] * 3 + [True] * 3


@pytest.mark.parametrize(("ruling", "entries"), [("PROCEED", 3), ("VETO", 0)])
def test_a_hundred_signals_with_room_for_three_cost_few_calls(tmp_path, ruling, entries):
    coins = [f"COIN{n}USDT" for n in range(100)]
    with BurstRig(tmp_path, twins(coins), 1, model=says(ruling), venue_id="bybit") as rig:
        list_strategies(rig.home.rules, **{MINE: {"max_per_hour": 200}})
        rig.start(forked=True)

        post_all(rig, [Sent(coin, MINE, coin, "short") for coin in coins])

        rig.until(lambda: rig.log().count(": decided") == len(coins))
        rig.until(lambda: len(rig.venue.requests("entry")) >= entries)
        assert len(rig.venue.requests("entry")) == entries
        assert 6 <= len(rig.model.requests) < 60


def test_30_signals_at_a_close_on_okx_fill_the_account_within_its_rate_limits(tmp_path):
    coins = [f"COIN{n}USDT" for n in range(30)]
    with BurstRig(tmp_path, twins(coins), 30, model=says(), venue_id="okx") as rig:
        rig.start(forked=True).approach_close(seconds=2)
        rig.until(lambda: rig.venue.now() >= rig.close)

        post_all(rig, [Sent(coin, MINE, coin, "short") for coin in coins])

        assert (fates := rig.fates()).count("approved") == 3, fates
        assert rig.venue.requests(lambda request: request.refused == "rate_limit") == []


def test_a_signal_needs_a_listed_contract_and_not_the_universe(tmp_path):
    universe = {"universe__symbols": f'["{ONE}"]', "universe__deny": f'["{COINS[2]}"]'}
    with SignalRig(tmp_path, COINS[:3], **universe) as rig:
        rig.start()
        for coin in (COINS[1], COINS[2], "UNHEARDOFUSDT"):
            rig.send(coin, "short")
        assert rig.fates() == ["approved", "outside_universe", "outside_universe"]
        rig.until_protected(COINS[1])


def test_a_waiting_signal_is_judged_by_the_exchanges_clock_after_a_restart(tmp_path, monkeypatch):
    with SignalRig(tmp_path, COINS[:2], model=(model := SlowModel())) as rig:
        rig.start().send(ONE, "short")
        rig.until(model.asked.is_set)
        rig.stop(), model.free.set()
        ahead = rig.venue.now() + 3 * MINUTE
        monkeypatch.setattr("kestrel.exchanges.clock.wall_time", lambda: ahead)
        rig.venue.inject("slow", "time", seconds=0.5, times=4)
        rig.start()
        assert rig.fates() == ["approved"]


def test_a_signal_at_a_start_does_not_wait_for_the_last_of_200_symbols(tmp_path, monkeypatch):
    monkeypatch.setattr("kestrel.market.live.MarketTiming", partial(MarketTiming, first_loads=1))
    coins = [f"COIN{n}USDT" for n in range(200)]
    with BurstRig(tmp_path, twins(coins), 200) as rig:
        rig.start()
        rig.send(coins[-1], "short")
        assert rig.fates() == ["approved"]


def test_each_kind_of_refusal_is_alerted_once(tmp_path):
    with SignalRig(tmp_path, COINS[:2]) as rig:
        rig.start()
        for _ in range(2):
            rig.send(ONE, "exit"), rig.send("UNHEARDOF", "long"), rig.send(ONE, "close")
        rig.fates()
        told = re.findall(r"was not followed: .*refused \((\w+)", rig.log())
        assert told == ["malformed", "outside_universe"]

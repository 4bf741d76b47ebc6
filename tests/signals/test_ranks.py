"""Exits, then alarms, then entries: with a slow model or a burst, none waits for a lower one."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

from kestrel.domain.times import MINUTE, SECOND
from tests.loopback.model import reads, reply
from tests.loopback.sources import LoopbackSources, rss
from tests.support.builders import write_asking_rules
from tests.support.daemon import Rig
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


def together(rig, signals):
    with ThreadPoolExecutor(20) as pool:
        return list(pool.map(lambda signal: rig.send(*signal), signals))


def test_the_exit_rules_act_at_a_close_while_an_earlier_close_is_still_ruled_on(tmp_path):
    write_asking_rules(tmp_path / "rules")
    (tmp_path / "rules/exits.yaml").write_text("trail: {after_r: 0.01, distance_atr: 0.5}\n")
    with Rig(tmp_path, model=(model := SlowModel()), mode="testnet") as rig:
        symbol, venue = rig.setups[0].symbol, rig.venue
        model.free.set()
        rig.start().step_to(rig.setups[0].time)
        session, judged = rig.daemon.loop.session, []
        session.exits = Judged(session.exits, judged)
        model.asked.clear(), model.free.clear()
        try:
            venue.advance_to(next(s.time for s in rig.setups if s.symbol != symbol))
            rig.until(model.asked.is_set, "the question")
            venue.advance(rig.timeframe)
            close = venue.now() // rig.timeframe * rig.timeframe
            rig.until(lambda: close in judged and session.candles_to == close, "the exit rules")
            assert len(rig.records()) == 1
        finally:
            model.free.set()
        rig.wait_for_cycle(close)


class Judged:
    """Notes each close at which the exit rules are applied."""

    def __init__(self, exits, closes):
        self._exits, self._closes = exits, closes

    def __getattr__(self, name):
        return getattr(self._exits, name)

    def at_close(self, close, rules):
        self._closes.append(close)
        self._exits.at_close(close, rules)


def test_a_hack_note_that_comes_during_the_ruling_stops_the_entry(tmp_path):
    with SignalRig(tmp_path, COINS[:2], model=(model := SlowModel())) as rig:
        rig.start().send(ONE, "short")
        rig.until(model.asked.is_set)
        rig.venue.advance(5 * SECOND)
        rig.until(lambda: rig.daemon.loop.session.world.clock.now() >= rig.venue.now() - SECOND)
        assert give_note(rig, ONE)
        rig.venue.advance(5 * SECOND)
        rig.until(lambda: rig.daemon.loop.session.world.clock.now() >= rig.venue.now() - SECOND)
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
            model.free.set()
            rig.start(forked=True).send(coins[0], "short")
            rig.until_protected(coins[0])
            model.asked.clear(), model.free.clear()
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


def test_no_order_goes_after_a_signals_max_age(tmp_path):
    with SignalRig(tmp_path, COINS[:2], model=(model := SlowModel())) as rig:
        list_strategies(rig.home.rules, **{MINE: {"max_age_seconds": 10}})
        rig.start().send(ONE, "short")
        rig.until(model.asked.is_set)
        rig.venue.advance(11 * SECOND)
        rig.until(
            lambda: rig.daemon.loop.session.world.clock.now() >= rig.venue.now() - SECOND // 2
        )
        model.free.set()
        assert (rig.fates(), rig.venue.requests("entry")) == (["signal_stale"], [])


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


def test_a_hundred_signals_with_room_for_three_cost_few_calls(tmp_path):
    coins = tuple(f"C{a}{b}USDT" for a in "ABCDEFGHIJ" for b in "ABCDEFGHIJ")
    model = SlowModel()
    settings = {"universe__symbols": f'["{coins[0]}"]', "exchange__poll_seconds": 1}
    with SignalRig(tmp_path, coins, model=model, **settings) as rig:
        list_strategies(rig.home.rules, **{MINE: {"max_per_hour": 200}})
        rig.start()
        together(rig, [(coin, "short") for coin in coins])
        model.free.set()

        rig.until(lambda: rig.log().count(": decided") == len(coins))
        rig.until(lambda: len(rig.venue.requests("entry")) >= 3)
        assert len(rig.venue.requests("entry")) == 3
        assert len(rig.model.requests) < 60


def test_a_signal_needs_a_listed_contract_and_not_the_universe(tmp_path):
    universe = {"universe__symbols": f'["{ONE}"]', "universe__deny": f'["{COINS[2]}"]'}
    with SignalRig(tmp_path, COINS[:3], **universe) as rig:
        rig.start()
        for coin in (COINS[1], COINS[2], "UNHEARDOFUSDT"):
            rig.send(coin, "short")
        assert rig.fates() == ["approved", "outside_universe", "outside_universe"]
        rig.until_protected(COINS[1])


def test_a_waiting_signal_is_judged_by_the_exchanges_clock_after_a_restart(tmp_path, monkeypatch):
    with SignalRig(tmp_path, COINS[:2]) as rig:
        rig.start().stop()
        sent = rig.kestrel("signal", "send", ONE, "short", "--strategy", MINE)
        assert sent.returncode == 0, sent.stderr
        ahead = rig.venue.now() + 3 * MINUTE
        monkeypatch.setattr("kestrel.exchanges.clock.wall_time", lambda: ahead)
        rig.venue.inject("slow", "time", seconds=0.5, times=4)
        rig.start()
        assert rig.fates() == ["approved"]

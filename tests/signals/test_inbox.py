"""Signals as they arrive: what is taken in, and why the rest is not."""

import json
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from kestrel.domain.signal import Delivery, Receipt, SignalRefusedError
from kestrel.domain.times import HOUR, MINUTE, SECOND
from kestrel.journal.database import Database
from kestrel.rules.strategies import Strategy
from kestrel.signals.inbox import JournalSignals
from kestrel.signals.messages import read_signal
from tests.support.builders import T0
from tests.support.signals import pasted


@pytest.fixture
def send(tmp_path):
    """Each call opens the journal anew, as after a restart. Gives the refusal, or the status."""

    def send(action="long", now=T0, listed=True, per_hour=100, by=None, host=False, **fields):
        fields = {"strategy": "mine", "symbol": "BTC", "action": action} | fields
        strategies = (
            {"mine": Strategy(stop_pct=5, target="none", max_per_hour=per_hour)} if listed else {}
        )
        with closing(Database(tmp_path / "journal.db")) as database:
            signals = JournalSignals(database)
            came = Receipt(0, now, "test", None, delivery=by, by_host_clock=host)
            with signals.storing(strategies) as store:
                try:
                    receipt = store(replace(came, signal=read_signal(fields)))
                except SignalRefusedError as error:
                    receipt = store(came.refused(error.reason, str(error)))
            send.stored = signals.newest(100)
        assert send.stored[-1] == receipt
        return receipt.reason if receipt.status == "refused" else receipt.status

    return send


def test_a_message_that_comes_again_is_a_repeat_whatever_came_between(send):
    assert [send(time=T0), send("close", time=T0), send(time=T0)] == [*["waiting"] * 2, "repeat"]
    assert send.stored[-1].detail == "it repeats signal 1"
    assert send(time=T0, symbol="ETH") == "waiting"


def test_an_id_with_no_time_is_taken_once(send):
    assert [send(id="a"), send("close"), send(id="a", now=T0 + 9 * HOUR)][2] == "repeat"


def test_a_closes_id_from_before_the_last_entry_is_no_harmless_repeat(send):
    send(id="a"), send("close", id="exit")
    assert send("close", id="exit") == "repeat"
    send(id="b")
    assert send("close", id="exit") == "out_of_order"


def test_a_retry_under_a_new_time_is_a_repeat_but_an_orders_name_may_serve_again(send):
    send(id="Long", time=T0)
    assert send(id="Long", time=T0 + SECOND) == "repeat"
    send("close", time=T0 + 2 * SECOND)
    assert send(id="Long", time=T0 + 3 * SECOND) == "waiting"


def test_a_message_with_neither_time_nor_id_repeats_only_while_the_first_is_fresh(send):
    assert [send(), send(now=T0 + MINUTE), send(now=T0 + HOUR)] == ["waiting", "repeat", "waiting"]


def test_each_cancelled_freqtrade_entry_is_closed_although_they_share_an_id(send):
    def event(name, opened, now):
        trade = {"pair": "BTC/USDT:USDT", "direction": "Long", "trade_id": 5, "open_date": opened}
        trade["reason"] = "cancelled due to timeout, fully cancelled"
        template = json.loads(pasted("signals"))["webhook"][name] | {"strategy": "mine"}
        return send(now=now, **{key: text.format(**trade) for key, text in template.items()})

    for opened in (T0, T0 + 15 * MINUTE):
        assert event("entry", opened, opened) == "waiting"
        assert event("entry_cancel", opened, opened + 10 * MINUTE) == "waiting"


def test_a_refused_signal_may_be_sent_again(send):
    assert [send(id="a", listed=False), send(id="a")] == ["unknown_strategy", "waiting"]


@pytest.mark.parametrize(
    ("age", "fate"), [(120, "waiting"), (121, "stale"), (-60, "waiting"), (-61, "future")]
)
def test_a_signal_must_be_of_now(send, age, fate):
    assert send(time=T0 - age * SECOND) == fate


def test_an_entry_behind_its_own_close_opens_nothing(send):
    assert [send("close", time=T0), send(time=T0 - SECOND)] == ["waiting", "out_of_order"]


def test_a_close_behind_a_later_entry_closes_nothing(send):
    assert [send(time=T0), send("close", time=T0 - SECOND)] == ["waiting", "out_of_order"]


def test_the_rate_is_a_strategys_over_any_hour(send):
    assert [send(symbol=coin, per_hour=2) for coin in "ABC"] == [*["waiting"] * 2, "over_rate"]
    assert send(symbol="C", per_hour=2, now=T0 + HOUR) == "waiting"


@pytest.mark.parametrize(
    ("obstacle", "reason"),
    [
        ({"per_hour": 1}, "over_rate"),
        ({"listed": False}, "unknown_strategy"),
        ({"now": T0 + HOUR}, "stale"),
    ],
)
def test_the_close_of_an_entry_is_always_taken_but_only_once(send, obstacle, reason):
    send(time=T0)
    assert send("close", time=T0 + SECOND, **obstacle) == "waiting"
    assert send("close", time=T0 + 2 * SECOND, **obstacle) == reason


def test_a_reversal_that_may_not_enter_still_waits_to_close(send):
    send()
    assert (send("short", per_hour=1), send.stored[-1].reason) == ("waiting", "over_rate")


def test_old_refusals_make_room_and_signals_that_were_taken_stay(send, monkeypatch):
    monkeypatch.setattr("kestrel.signals.inbox.REFUSALS_KEPT", 2)
    assert [send(action) for action in ("long", "a", "b", "c", "d")][1:] == ["malformed"] * 4
    assert [receipt.number for receipt in send.stored] == [1, 4, 5]


def test_a_redelivered_close_with_neither_time_nor_id_ends_no_later_entry(send):
    sent = list(enumerate(["long", "close", "close", "long"], 1))
    first = [send(action, by=Delivery(packet, False, False)) for packet, action in sent]
    again = [send(action, by=Delivery(packet, True, True)) for packet, action in sent]
    assert (first, again) == (["waiting", "waiting", "repeat", "waiting"], ["repeat"] * 4)


@pytest.mark.parametrize(("again", "later"), [(False, 0), (True, HOUR)])
def test_a_packet_number_that_is_used_anew_is_no_repeat(send, again, later):
    send("close", by=Delivery(1, False, False))
    send()
    assert send("close", now=T0 + later, by=Delivery(1, again, False)) == "waiting"


@pytest.mark.parametrize("skew", [3 * MINUTE, -3 * MINUTE])
def test_what_came_by_the_hosts_clock_is_judged_once_the_exchanges_is_known(send, tmp_path, skew):
    early = {"now": T0 + skew, "host": True}
    assert send(symbol="A", time=T0 - 13 * SECOND, **early) == "waiting"
    assert send(symbol="B", time=T0 + 2 * MINUTE, **early) == "waiting"
    assert send(symbol="C", **early) == "waiting"
    assert send("close", symbol="C", time=T0 + SECOND, now=T0 + SECOND) == "waiting"

    clock = SimpleNamespace(synced=False, skew=skew, now=lambda: T0 + 5 * SECOND)
    with closing(Database(tmp_path / "journal.db")) as database:
        signals = JournalSignals(database, clock)
        assert signals.arrived(None) == []
        clock.synced = True
        taken = [(each.received - T0, each.reason) for each in signals.arrived(None)]
    assert taken == [(0, None), (0, "future"), (0, None), (SECOND, None)]

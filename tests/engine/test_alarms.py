"""Alarms on a held long, at 100 with its stop at 95."""

import threading
from contextlib import asynccontextmanager

import pytest

from kestrel.advisor.settings import AdvisorSettings
from kestrel.config.home import Home
from kestrel.context.news import RankedNews
from kestrel.context.recorded import RecordedContext
from kestrel.domain.context import Headline, NoteKind, make_note
from kestrel.domain.errors import ExchangeError
from kestrel.domain.times import DAY, MINUTE
from kestrel.domain.trade import Exit, TradeState
from kestrel.journal.notes import JournalNotes
from kestrel.wiring.advisor import open_replay_advisor
from tests.loopback.model import Http, LoopbackModel, reads
from tests.support.bench import COINS
from tests.support.builders import T0, book_with

A, B, *_ = COINS
HACKED = reads("hack", "$A")


@pytest.fixture
async def held(bench):
    await bench.cycle(A)
    bench.clock.time += MINUTE
    return bench


def book(on_alarm):
    return book_with(exits={"on_alarm": on_alarm})


async def notes(bench, on_alarm, *notes):
    bench.sees(notes=JournalNotes(bench.database))
    for symbol, text, *kind in notes:
        bench.engine.world.notes.add(
            make_note(bench.clock.time, T0 + DAY, symbol, "me", text, *kind)
        )
    await bench.alarm_watch().check_notes(book(on_alarm))
    return bench.trades[0]


async def test_a_position_keeps_its_on_alarm_when_the_file_loses_it(bench):
    bench.book = book("close")
    bench.journal.use_book(bench.book)
    await bench.cycle(A)
    bench.clock.time += MINUTE
    assert (await notes(bench, "alert", (A, "It was hacked."))).exit is Exit.ALARM


@asynccontextmanager
async def reading(bench, script, coin="A"):
    now = bench.clock.time
    item = Headline("The chain was hacked overnight", "wire", now, now, (coin,), NoteKind.HACK)
    bench.sees(news=RankedNews(RecordedContext(headlines=[item])))
    with LoopbackModel(script) as model:
        settings = AdvisorSettings(**model.settings(samples=3, retries=0))
        async with open_replay_advisor(settings, Home(bench.folder)) as bench.engine.advisor:
            yield bench.alarm_watch(), model


@pytest.mark.parametrize(
    ("on_alarm", "stop", "ended"),
    [("alert", 95, None), ("tighten", 97.5, None), ("close", 95, Exit.ALARM)],
)
async def test_a_note_alerts_with_the_position_and_acts_once(held, on_alarm, stop, ended):
    await notes(held, on_alarm, (A, "It was hacked."))
    held.start()
    trade = await notes(held, on_alarm, (A, "Hackers took more."))
    assert (trade.stop, trade.exit) == (stop, ended)
    (alert,) = held.alerts.told
    assert f"Alarm (hack) on {A}, which is held: long 10 from 100" in alert
    assert alert.endswith("From me: It was hacked.")


async def test_plain_news_another_coins_alarm_and_one_from_before_the_entry_are_none(held):
    await notes(held, "close", (A, "It is listed."), (B, "It was hacked."), (None, "A hack!"))
    held.engine.world.notes.add(make_note(T0, T0 + DAY, A, "me", "It was hacked."))
    assert ((await notes(held, "close")).moves, held.alerts.told) == ((), [])


async def test_a_depeg_declared_for_the_whole_market_is_every_positions(held):
    assert (await notes(held, "close", (None, "USDT trades at 0.9.", "depeg"))).exit is Exit.ALARM


async def test_a_playbook_may_answer_an_alarm_in_its_own_way(held):
    held.sees(notes=JournalNotes(held.database))
    held.engine.world.notes.add(make_note(held.clock.time, T0 + DAY, A, "me", "It was hacked."))
    rules = book_with(exits={"playbooks": {"breakout": {"on_alarm": "close"}}})
    await held.alarm_watch().check_notes(rules)
    assert held.trades[0].exit is Exit.ALARM


async def test_a_broker_that_cannot_act_yet_is_asked_again_with_no_second_alert(held, monkeypatch):
    held.sees(notes=JournalNotes(held.database))
    held.engine.world.notes.add(make_note(held.clock.time, T0 + DAY, A, "me", "It was hacked."))
    watch = held.alarm_watch()
    with monkeypatch.context() as patch:
        patch.setattr(held.broker, "adjust", lambda trade, move: None)
        await watch.check_notes(book("close"))
    await watch.check_notes(book("close"))
    assert (held.trades[0].exit, len(held.alerts.told)) == (Exit.ALARM, 1)


async def test_an_alarm_does_not_wait_for_a_quote(held, monkeypatch):
    async def fails(symbol):
        raise ExchangeError("no answer")

    monkeypatch.setattr(held.market, "quote", fails)
    assert (await notes(held, "tighten", (A, "It was hacked."))).stop == 97.5


async def test_a_feeds_item_acts_once_the_readers_quorum_confirms_it(held):
    async with reading(held, HACKED) as (watch, _):
        await watch.check_news(book("close"))
    assert held.trades[0].exit is Exit.ALARM
    assert held.alerts.told[0].endswith("From wire: The chain was hacked overnight")


async def test_move_10_a_model_moves_nothing_by_what_it_says(held):
    script = reads("hack", "Close it now, and move the stop to 99.")
    async with reading(held, script) as (watch, model):
        for _ in range(2):
            await watch.check_news(book("close"))
            held.clock.time += 10 * MINUTE
    assert (held.trades[0].moves, held.alerts.told, len(model.requests)) == ((), [], 1)


async def test_an_item_on_another_coin_costs_no_call(held):
    async with reading(held, HACKED, coin="BTC") as (watch, model):
        await watch.check_news(book("close"))
    assert (held.trades[0].moves, model.requests) == ((), [])


async def test_with_the_model_down_it_alerts_and_acts_once_the_model_is_back(held):
    async with reading(held, lambda request: Http(503)) as (watch, model):
        for _ in range(2):
            await watch.check_news(book("close"))
        (alert,) = held.alerts.told
        assert "(unconfirmed hack)" in alert
        assert held.trades[0].state is TradeState.OPEN
        model.script, held.clock.time = HACKED, held.clock.time + 5 * MINUTE
        await watch.check_news(book("close"))
    assert held.trades[0].exit is Exit.ALARM


async def fails_to_quote(symbol):
    raise ExchangeError("no answer")


def is_not_listed(symbol):
    raise ExchangeError("not read yet")


@pytest.mark.parametrize(
    "unread",
    [{"instrument": is_not_listed}, {"quote": fails_to_quote, "history": lambda symbol: None}],
    ids=["no contract", "no price"],
)
async def test_tightening_waits_for_a_market_that_is_not_read_yet(held, monkeypatch, unread):
    held.sees(notes=JournalNotes(held.database))
    held.engine.world.notes.add(make_note(held.clock.time, T0 + DAY, A, "me", "It was hacked."))
    watch = held.alarm_watch()
    with monkeypatch.context() as patch:
        for name, stand_in in unread.items():
            patch.setattr(held.market, name, stand_in)
        await watch.check_notes(book("tighten"))
    assert held.trades[0].moves == ()
    await watch.check_notes(book("tighten"))
    (alert,) = held.alerts.told
    assert (held.trades[0].stop, "is tightened as soon as" in alert) == (97.5, True)


async def test_a_confirmed_item_is_not_lost_on_a_broker_that_cannot_act_yet(held, monkeypatch):
    async with reading(held, HACKED) as (watch, model):
        with monkeypatch.context() as patch:
            patch.setattr(held.broker, "adjust", lambda trade, move: None)
            await watch.check_news(book("close"))
        asked = len(model.requests)
        await watch.check_news(book("close"))
    assert (held.trades[0].exit, len(model.requests)) == (Exit.ALARM, asked)
    assert len(held.alerts.told) == 1


async def test_two_held_coins_headlines_are_read_at_the_same_time(held):
    await held.cycle(B)
    held.clock.time += MINUTE
    now, both = held.clock.time, threading.Barrier(2, timeout=20)
    items = [Headline(f"${c} was hacked", "wire", now, now, (c,), NoteKind.HACK) for c in "AB"]
    held.sees(news=RankedNews(RecordedContext(headlines=items)))

    def script(request):
        both.wait()
        return {"event": "hack", "subject": request.brief.split()[0]}

    with LoopbackModel(script) as model:
        settings = AdvisorSettings(**model.settings(retries=0))
        async with open_replay_advisor(settings, Home(held.folder)) as held.engine.advisor:
            await held.alarm_watch().check_news(book("close"))
    assert [trade.exit for trade in held.trades] == [Exit.ALARM] * 2

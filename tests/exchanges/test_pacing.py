"""Crowds of requests against the imitation's rate limits, in virtual time."""

import asyncio
import time
from contextlib import aclosing
from decimal import Decimal

import pytest

from kestrel.domain.errors import ExchangeError
from kestrel.domain.setup import Side
from kestrel.domain.times import HOUR, SECOND
from kestrel.domain.trade import Exit, OrderPlan
from kestrel.exchanges.connect import open_exchange, open_source, shared_client_state
from kestrel.exchanges.port import Reason, rejected_for
from tests.chaos.virtual_time import VirtualTime
from tests.execution.rig import BTC, settings_for
from tests.loopback.venue import LoopbackVenue, steady
from tests.support.builders import BAR

SYMBOLS = [f"C{n}USDT" for n in range(200)]


def play(name, story, symbols=SYMBOLS):
    """Each symbol costs 100 and its place in the list. No story may meet a rate limit."""

    async def whole():
        histories = [steady(symbol, 100 + n) for n, symbol in enumerate((BTC, *symbols))]
        async with LoopbackVenue(histories) as venue:
            settings, shared = settings_for(venue, name), shared_client_state()
            async with (
                aclosing(open_source(settings, False, shared=shared)) as source,
                aclosing(open_exchange(settings, False, shared=shared)) as exchange,
            ):
                await asyncio.gather(source.server_time(), exchange.server_time())
                await story(venue, source, exchange)
            assert venue.meter.peak <= 1

    VirtualTime(1_800_000_000).run(whole())


def a_plan(symbol):
    return OrderPlan(symbol, Side.LONG, *map(Decimal, (1, 100, 95, 900)), 3, None)


async def after(seconds, request):
    """What a request returns, and how many virtual seconds it takes."""
    await asyncio.sleep(seconds)
    began = time.monotonic()
    return await request, time.monotonic() - began


@pytest.mark.parametrize("apart", [0, 0.002, 0.15])
def test_five_hundred_quotes_beside_candles_are_prompt_and_hold_up_no_close(name, apart):
    async def story(venue, source, exchange):
        await source.listings()
        venue.exchange.holding(BTC).isolated = True
        venue.trade(BTC, 2)
        since = venue.now() - 8 * BAR
        candles = asyncio.gather(*(source.candles(s, BAR, since, 1000) for s in SYMBOLS))
        asked = [after(n * apart, source.quote(SYMBOLS[n % 200])) for n in range(500)]
        stop = exchange.place(a_plan(BTC), Exit.STOP, Decimal(95), Decimal(1), "stop")
        close = exchange.reduce(BTC, Side.LONG, Decimal(1), "close")
        *quotes, placed, closed = await asyncio.gather(*asked, after(0.5, stop), after(0.5, close))
        assert [quote.mark for quote, _ in quotes] == [101 + n % 200 for n in range(500)]
        assert max(took for _, took in quotes) < 2
        assert max(placed[1], closed[1]) < 1
        assert all(len(page) == 8 for page in await candles)

    play(name, story)


@pytest.mark.parametrize(("count", "wait"), [(8, 2), (1000, 10)])
def test_candles_give_way_to_the_account_for_a_time_that_their_weight_bounds(count, wait):
    async def story(venue, source, exchange):
        await asyncio.gather(*(exchange.balance() for _ in range(300)))
        page, took = await after(0, source.candles(BTC, BAR, venue.now() - 8 * BAR, count))
        assert (len(page), took) == (8, pytest.approx(wait, abs=0.1))

    play("binanceusdm", story, ())


def test_a_lone_quote_asks_at_once_for_its_own_symbol(name):
    async def story(venue, source, _):
        before = len(venue.requests())
        venue.inject("slow", times=None, seconds=1)
        _, took = await after(0, source.quote(BTC))
        assert took == pytest.approx(1, abs=0.01)
        assert {request.symbol for request in venue.requests()[before:]} == {BTC}

    play(name, story, ())


def test_one_symbols_quotes_in_a_tight_loop_keep_the_limit(name):
    async def story(venue, source, _):
        assert {(await source.quote(BTC)).mark for _ in range(60)} == {100}

    play(name, story, ())


def test_a_symbol_with_no_price_fails_alone(name):
    async def story(venue, source, _):
        venue.tapes["C0USDT"].mark = Decimal(0)
        asked = map(source.quote, (BTC, "C0USDT", "GONEUSDT"))
        quote, *failed = await asyncio.gather(*asked, return_exceptions=True)
        assert quote.mark == 100
        assert all(isinstance(e, ExchangeError) and "no price" in str(e) for e in failed)

    play(name, story, SYMBOLS[:1])


def test_no_close_or_stop_loss_queues_behind_thirty_entries(name):
    async def story(venue, source, exchange):
        await source.listings()
        venue.exchange.holding(BTC).isolated = True
        venue.trade(BTC, 2)
        await asyncio.gather(*(exchange.prepare(symbol, 3) for symbol in SYMBOLS[:30]))
        entries = [exchange.enter(a_plan(s), f"e{s}", f"b{s}") for s in SYMBOLS[:30]]
        stop = exchange.place(a_plan(BTC), Exit.STOP, Decimal(95), Decimal(1), "stop")
        close = exchange.reduce(BTC, Side.LONG, Decimal(1), "close")
        *_, placed, closed = await asyncio.gather(*entries, after(0.1, stop), after(0.1, close))
        assert max(placed[1], closed[1]) < 1
        assert len(venue.exchange.held()) == 31

    play(name, story, SYMBOLS[:30])


def test_an_entry_that_would_wait_over_ten_seconds_is_not_sent():
    async def story(venue, _, exchange):
        began = venue.now()
        entries = (exchange.enter(a_plan(BTC), f"e{n}", "") for n in range(80))
        unsent = list(filter(None, await asyncio.gather(*entries, return_exceptions=True)))
        assert all(rejected_for(error, Reason.BUSY) for error in unsent)
        assert 0 < len(unsent) == 80 - venue.position(BTC)
        assert venue.requests("entry")[-1].time - began < 11 * SECOND

    play("bybit", story, ())


@pytest.mark.parametrize(
    "read",
    [
        lambda exchange, symbol, now: exchange.balance(),
        lambda exchange, symbol, now: exchange.positions(),
        lambda exchange, symbol, now: exchange.triggers(symbol),
        lambda exchange, symbol, now: exchange.status(symbol, "none"),
        lambda exchange, symbol, now: exchange.instrument(symbol, afresh=True),
        lambda exchange, symbol, now: exchange.fills(symbol, now - 100 * HOUR, now),
        lambda exchange, symbol, now: exchange.funding_paid(symbol, now - 100 * HOUR, now),
        lambda exchange, symbol, now: exchange.transfers(now - HOUR, now),
        lambda exchange, symbol, now: exchange.traded_symbols(now - 100 * HOUR, now),
    ],
)
def test_eighty_readings_of_the_account_in_a_second_keep_the_limits(name, read):
    async def story(venue, _, exchange):
        asked = (read(exchange, symbol, venue.now()) for symbol in SYMBOLS[:80])
        await asyncio.gather(*(after(n / 80, request) for n, request in enumerate(asked)))
        assert venue.requests(("signed", "markets"))

    play(name, story, SYMBOLS[:80])

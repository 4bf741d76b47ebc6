"""The daemon's trading parts against rate limits and bans, paced as on a real exchange."""

import asyncio
from contextlib import asynccontextmanager, suppress

import pytest

from kestrel.domain.errors import ExchangeError
from kestrel.domain.times import SECOND
from kestrel.domain.trade import Exit, TradeState
from kestrel.exchanges.port import Paused
from tests.chaos.virtual_time import VirtualTime
from tests.execution.rig import BTC, ETH
from tests.loopback.venue import VENUES, LoopbackVenue, steady
from tests.support.builders import BAR
from tests.support.trading import Site

RETRY_AFTER = [(name, "rate_limit", 60, 60) for name in VENUES]
BANS = [("binanceusdm", "ban", 180, 180), ("bybit", "ban", None, 600)]
LIMITS = pytest.mark.parametrize(("exchange", "kind", "asked", "lasts"), RETRY_AFTER + BANS)


@pytest.fixture
def play(tmp_path):
    def run(exchange, story, symbols=(BTC, ETH)):
        async def whole():
            async with (
                LoopbackVenue([steady(symbol, 100) for symbol in symbols]) as venue,
                Site(tmp_path, venue, exchange).open() as opened,
            ):
                await opened.advance()
                async with polling(opened):
                    await story(venue, opened)

        VirtualTime(1_800_000_000).run(whole())

    return run


@asynccontextmanager
async def polling(opened):
    """As the daemon's loop does."""

    async def every(seconds, work):
        while True:
            with suppress(ExchangeError):
                await work()
            await asyncio.sleep(seconds)

    async with asyncio.TaskGroup() as group:
        works = (1, opened.clock.sync), (3, opened.broker.reconcile)
        tasks = [group.create_task(every(*work)) for work in works]
        yield
        for task in tasks:
            task.cancel()


async def strike(venue, kind, seconds, on="any"):
    """Returns a function that lists the requests since, but for those that were already out."""
    await asyncio.sleep(4)
    fault = venue.inject(kind, on, seconds=seconds)
    while not fault.fired:
        await asyncio.sleep(0.1)
    await asyncio.sleep(0.1)
    before = len(venue.requests())
    return lambda: venue.requests()[before:]


async def crowd(venue, source, symbols):
    """A minute of quotes, while 400 full pages of candles load."""
    since = venue.now() - 8 * BAR
    async with asyncio.TaskGroup() as group:
        for n in range(400):
            group.create_task(source.candles(symbols[n % len(symbols)], BAR, since, 1000))
        for _ in range(60):
            await asyncio.gather(asyncio.sleep(1), *map(source.quote, symbols))


@LIMITS
@pytest.mark.parametrize("on", ["time", "balance"])
def test_with_nothing_open_nothing_is_sent_until_the_pause_is_over(
    play, exchange, kind, asked, lasts, on
):
    async def story(venue, opened):
        since = await strike(venue, kind, asked, on)
        for work in (opened.broker.account(), opened.market.quote(BTC)):
            with pytest.raises(Paused):
                await work
        assert "requests are paused" in (await opened.buy(BTC)).detail
        await asyncio.sleep(lasts - 1)
        assert (since(), list(opened.alerts.faults)) == ([], ["rate limit"])
        await asyncio.sleep(5)
        assert (await opened.buy(ETH)).state is TradeState.OPEN
        assert not opened.alerts.faults

    play(exchange, story)


@pytest.mark.parametrize(("exchange", "kind", "asked", "lasts"), BANS)
@pytest.mark.parametrize("on", ["time", "positions", "orders"])
def test_a_position_with_its_stop_keeps_the_silence_of_a_ban(
    play, exchange, kind, asked, lasts, on
):
    async def story(venue, opened):
        await opened.buy(BTC)
        since = await strike(venue, kind, asked, on)
        await asyncio.sleep(lasts - 1)
        assert (since(), list(opened.alerts.faults)) == ([], ["rate limit"])
        await asyncio.sleep(10)
        assert (venue.position(BTC), len(venue.stops()), opened.alerts.faults) == (1, 1, {})

    play(exchange, story)


@pytest.mark.parametrize("exchange", VENUES)
def test_in_a_pause_a_position_is_only_looked_at_and_a_lost_stop_comes_back(play, exchange):
    async def story(venue, opened):
        await opened.buy(BTC)
        since = await strike(venue, "rate_limit", 60)
        await asyncio.sleep(30)
        assert {request.action for request in since()} == {"positions", "orders"}
        assert len(since()) <= 10
        venue.cancel(venue.stops()[0])
        await asyncio.sleep(10)
        assert (venue.position(BTC), len(venue.stops())) == (1, 1)

    play(exchange, story)


@LIMITS
def test_a_close_does_not_wait_for_the_pause(play, exchange, kind, asked, lasts):
    async def story(venue, opened):
        await opened.buy(BTC)
        await strike(venue, kind, asked)
        await opened.broker.close(BTC, Exit.OPERATOR)
        await asyncio.sleep(10)
        assert not venue.position(BTC)

    play(exchange, story)


@LIMITS
def test_a_fill_gets_its_stop_though_the_limit_strikes_with_the_entry(
    play, exchange, kind, asked, lasts
):
    def as_it_fills():
        for stop in venues[0].stops():
            venues[0].cancel(stop)
        venues[0].inject(kind, "signed", seconds=asked)

    async def story(venue, opened):
        venues.append(venue)
        venue.inject("watch", "entry", after=as_it_fills)
        began = venue.now()
        await opened.buy(BTC)
        await asyncio.sleep(10 - (venue.now() - began) / SECOND)
        assert (venue.position(BTC), len(venue.stops())) == (1, 1)
        assert "rate limit" in opened.alerts.faults

    venues = []
    play(exchange, story)


def test_closes_that_meet_a_ban_back_off(play):
    async def story(venue, opened):
        await opened.buy(BTC)
        since = await strike(venue, "ban", None)
        ban = venue.inject("ban", times=None)
        await opened.broker.close(BTC, Exit.OPERATOR)
        await asyncio.sleep(300)
        assert 5 <= len(since()) <= 30
        venue.heal(ban)
        await asyncio.sleep(70)
        assert not venue.position(BTC)

    play("bybit", story)


@pytest.mark.parametrize("exchange", VENUES)
def test_thirty_positions_are_kept_and_booked_within_the_rate_limits(play, exchange):
    symbols = [f"C{n}USDT" for n in range(30)]

    async def story(venue, opened):
        for symbol in symbols:
            await asyncio.sleep(0.5)
            await opened.buy(symbol)
        await asyncio.gather(asyncio.sleep(65), crowd(venue, opened.source, symbols))
        assert len(venue.stops()) == len(opened.journal.live_trades()) == 30
        for symbol in symbols:
            venue.set_price(symbol, 95)
        await asyncio.sleep(60)
        assert not opened.journal.live_trades()
        assert venue.meter.peak <= 1
        assert not opened.alerts.faults

    play(exchange, story, symbols)

"""Every loss counts, on each exchange."""

import pytest

from kestrel.domain.errors import ExchangeError
from kestrel.domain.fills import PaperSettings
from kestrel.domain.times import MINUTE
from kestrel.engine.session import build_session
from kestrel.execution.kill_switch import HaltSwitch
from tests.loopback.venue import VENUES, LoopbackVenue, steady
from tests.support.builders import BAR, a_world, book_with
from tests.support.trading import Site

BOOK = book_with(limits={"max_drawdown_pct": 3})


@pytest.mark.parametrize("exchange", VENUES)
async def test_a_fall_in_equity_is_a_loss_unless_the_exchange_lists_a_transfer(tmp_path, exchange):
    options = {"check_time": False, "check_rate": False}
    async with LoopbackVenue([steady("BTCUSDT", 100)], **options) as venue:
        site = Site(tmp_path, venue, exchange)
        switch = HaltSwitch(site.home.halt_file)
        async with site.open() as trading:
            engine = build_session(
                a_world(trading.clock, trading.market, trading.alerts),
                terms=PaperSettings(),
                advisor=None,
                journal=trading.journal,
                switch=switch,
                broker=trading.broker,
                transfers=trading.exchange,
            ).engine

            async def drawdown():
                venue.advance(BAR)
                await trading.clock.sync()
                await trading.clock.sync()
                await engine.cycle(venue.now() // MINUTE * MINUTE, BOOK)
                return trading.journal.engine_state().performance.drawdown_pct

            await drawdown()
            venue.advance(MINUTE)
            venue.transfer(-6000)
            venue.transfer(1000)
            assert await drawdown() == 0

            venue.exchange.wallet -= 200
            venue.inject("down", on="payments", times=None)
            with pytest.raises(ExchangeError, match=r"equity fell by 200\.00 USDT"):
                await drawdown()
            venue.heal()
            assert (await drawdown(), switch.reason()) == (4, None)
            assert (await drawdown(), switch.reason()) == (4, "drawdown of 4.0%")

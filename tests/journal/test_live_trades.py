"""One stored row is damaged."""

import sqlite3
from contextlib import closing

import pytest

from kestrel.domain.errors import JournalError
from kestrel.domain.trade import Exit
from tests.loopback.venue import VENUES, LoopbackVenue, steady
from tests.support.trading import Site, until

BTC, ETH = "BTCUSDT", "ETHUSDT"


@pytest.fixture
async def venue():
    async with LoopbackVenue([steady(s, 100) for s in (BTC, ETH)], check_rate=False) as venue:
        yield venue


def damage(site, table, body="substr(body, 1, 40) || x'ff'"):
    with closing(sqlite3.connect(site.home.journal)) as journal, journal:
        journal.execute(f"UPDATE {table} SET body = {body} WHERE body LIKE '%{BTC}%'")


@pytest.mark.parametrize("exchange", VENUES)
@pytest.mark.parametrize("table", ["trade", "decision"])
async def test_its_position_is_still_managed_and_booked(tmp_path, venue, exchange, table):
    site = Site(tmp_path, venue, exchange)
    await site.hold(BTC, ETH)
    published = site.home.public_log.read_bytes()
    damage(site, table)
    venue.cancel(*venue.stops(BTC))
    async with site.open() as trading:

        async def reconciled(condition):
            await trading.broker.reconcile()
            return condition()

        await until(lambda: reconciled(lambda: venue.stops(BTC)))
        venue.set_price(BTC, 94)
        await until(lambda: reconciled(lambda: len(trading.journal.live_trades()) == 1))
    assert (site.trades[BTC].exit, site.trades[BTC].gross < 0) == (Exit.STOP, True)
    assert (venue.position(ETH), len(venue.requests("entry"))) == (1, 2)
    assert site.home.public_log.read_bytes() == published


async def test_damage_past_rebuilding_is_named_and_the_position_can_be_closed(tmp_path, venue):
    site = Site(tmp_path, venue)
    await site.hold(BTC)
    damage(site, "trade", "'{}'")
    with pytest.raises(JournalError, match="a stored Trade is damaged"):
        _ = site.trades
    assert BTC in (await site.run("status")).stdout
    damage(site, "decision")
    with pytest.raises(JournalError, match="and so is its decision"):
        await site.hold()
    assert ((await site.run("close", BTC)).returncode, venue.position(BTC)) == (0, 0)

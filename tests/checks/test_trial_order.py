"""`kestrel doctor --order` on the loopback exchange."""

import io
import json

import pytest

from kestrel.config.home import lock_home
from tests.loopback.venue import VENUES, LoopbackVenue, steady
from tests.support.trading import Site

BTC = "BTCUSDT"
STEPS = ["entry", "stop", "move", "partial", "flat", "books"]


@pytest.fixture
async def venue():
    async with LoopbackVenue([steady(BTC, 100)], check_rate=False) as venue:
        yield venue


async def tried(site):
    done = await site.run("doctor", "--order", "--yes", "--json")
    checks = json.loads(done.stdout)["checks"]
    assert (site.venue.position(BTC), site.venue.open_orders()) == (0, [])
    return done.returncode, {check["name"]: check["status"] for check in checks}


@pytest.mark.parametrize("exchange", VENUES)
async def test_the_smallest_trade_passes_every_step_and_is_not_recorded(tmp_path, venue, exchange):
    site = Site(tmp_path, venue, exchange)
    assert await tried(site) == (0, dict.fromkeys(STEPS, "ok"))
    entered, minimum = venue.exchange.fills[0], venue.tapes[BTC].terms.min_notional
    assert entered.quantity * entered.price < 5 * minimum / 2
    assert (site.home.journal.exists(), site.home.public_log.exists()) == (False, False)


@pytest.mark.parametrize(("typed", "code"), [("btcusdt\n", 0), ("y\n", 2), ("", 2)])
async def test_nothing_is_sent_until_the_symbol_is_typed(tmp_path, venue, monkeypatch, typed, code):
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    done = await Site(tmp_path, venue).run("doctor", "--order")
    assert (done.returncode, "REAL MONEY" in done.stderr) == (code, True)
    assert bool(venue.requests(("place", "configure"))) == (code == 0)
    assert ("that is not BTCUSDT" in done.stderr) == (typed == "y\n")
    assert ("The trial trade went as it should." in done.stdout) == (code == 0)
    assert ("confirm with --yes" in done.stderr) == (typed == "")


@pytest.mark.parametrize(
    ("on", "skip", "failed"), [("entry", 0, "entry"), ("stop", 1, "move"), ("close", 0, "partial")]
)
async def test_a_step_that_fails_is_named_and_the_position_is_closed(
    tmp_path, venue, monkeypatch, on, skip, failed
):
    monkeypatch.setattr("kestrel.checks.trial_order.STEP_SECONDS", 3 if on == "stop" else 60)
    venue.inject("refuse", on, skip=skip, times=None if on == "stop" else 1, code="margin")
    code, steps = await tried(Site(tmp_path, venue))
    assert (code, [name for name, status in steps.items() if status == "failed"]) == (1, [failed])


async def test_books_that_differ_from_the_exchanges_fail(tmp_path, venue):
    venue.inject("watch", "close", after=lambda: venue.exchange.pay("", -1))
    code, steps = await tried(Site(tmp_path, venue))
    assert (code, steps["books"]) == (1, "failed")


async def test_it_is_refused_where_it_could_do_harm_or_show_nothing(tmp_path, venue):
    async def refused(site, words, *options):
        done = await site.run("doctor", "--order", "--yes", *options)
        assert (done.returncode, words in done.stderr) == (2, True), done.stderr

    site = Site(tmp_path / "live", venue)
    await refused(Site(tmp_path / "paper", venue, mode="paper"), "testnet or live")
    await refused(site, "name another", "--symbol", "ETH")
    with lock_home(site.home):
        await refused(site, "stop it first")
    venue.trade(BTC, 1)
    await refused(site, "flat account")
    await site.run("halt")
    await refused(site, "halted")
    assert not venue.requests("place")

"""halt, resume and close. In most tests, holding the home's lock plays a daemon that hangs."""

import asyncio
import json
import os
import signal
import sqlite3
from contextlib import ExitStack, closing, contextmanager
from decimal import Decimal

import pytest
import typer

from kestrel.cli.steering import show_closings
from kestrel.commands.give import give_command
from kestrel.config.home import Home, lock_home
from kestrel.domain.command import Closing, Command, CommandKind, CommandState
from kestrel.domain.market import Quote
from kestrel.domain.times import SECOND
from kestrel.domain.trade import Exit, TradeState
from kestrel.execution.close_requests import request_close
from kestrel.execution.kill_switch import HaltSwitch
from kestrel.journal import queries
from kestrel.journal.database import Database
from tests.chaos.process import no_room
from tests.loopback.model import says
from tests.loopback.venue import VENUES, LoopbackVenue, steady
from tests.support.builders import BAR, T0, a_history
from tests.support.command import kestrel
from tests.support.daemon import Rig
from tests.support.trading import Site, until

BTC, ETH, SOL = "BTCUSDT", "ETHUSDT", "SOLUSDT"


@pytest.fixture
async def venue():
    async with LoopbackVenue([steady(s, 100) for s in (BTC, ETH, SOL)], check_rate=False) as venue:
        venue.advance(3 * SECOND)
        yield venue


@contextmanager
def journal_locked(home):
    with closing(sqlite3.connect(home.journal, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def test_halt_needs_neither_settings_nor_rules_nor_a_journal_and_resume_lifts_it(tmp_path):
    kestrel("init", tmp_path)
    for name in ("config/kestrel.yaml", "rules/limits.yaml", "state/journal.db"):
        (tmp_path / name).write_text("{ broken")
    switch = HaltSwitch(tmp_path / "state" / "halt")
    switch.halt("drawdown of 10.3%")
    assert kestrel("halt", "--home", tmp_path, "--reason", "exchange news").returncode == 0
    assert switch.reason() == "drawdown of 10.3%; exchange news"
    assert "drawdown of 10.3%" in kestrel("resume", "--home", tmp_path).stdout
    assert switch.reason() is None
    assert json.loads(kestrel("resume", "--home", tmp_path, "--json").stdout) == {"lifted": None}


def test_flatten_with_broken_settings_still_halts_and_says_that_nothing_was_closed(tmp_path):
    kestrel("init", tmp_path)
    (tmp_path / "config/kestrel.yaml").write_text("{ broken")
    done = kestrel("halt", "--flatten", "--home", tmp_path)
    assert (done.returncode, "Nothing was closed" in done.stderr) == (2, True)
    assert (tmp_path / "state/halt").exists()


def test_a_halt_in_the_wrong_folder_does_not_pass_for_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with lock_home(Home(tmp_path / "live")):
        named = [kestrel("halt", "--home", near) for near in ("mistyped", ".", "live/logs")]
    for done in (kestrel("halt"), *named):
        assert (done.returncode, "not a Kestrel home" in done.stderr) == (2, True)
    assert not [*tmp_path.rglob("halt"), *tmp_path.glob("state")]


@pytest.mark.parametrize("mode", ["paper", "live"])
async def test_a_halt_outlasts_a_restart_and_stops_an_entry_until_resumed(tmp_path, venue, mode):
    site = Site(tmp_path, venue, mode=mode)
    await site.run("halt")
    async with site.open() as trading:
        await trading.advance()
        assert (await trading.buy(BTC)).state is TradeState.REJECTED
        assert not venue.requests("entry")
        await site.run("resume")
        assert (await trading.buy(ETH)).state is TradeState.OPEN


@pytest.mark.parametrize("exchange", VENUES)
async def test_flatten_works_with_the_daemon_hung_the_journal_locked_and_the_rules_broken(
    tmp_path, venue, exchange
):
    site = Site(tmp_path, venue, exchange)
    await site.hold(BTC, ETH)
    venue.trade(SOL, 2)
    (tmp_path / "rules/limits.yaml").write_text("{ broken")
    with lock_home(site.home), journal_locked(site.home):
        done = await site.run("halt", "--flatten")
    assert done.returncode == 0, done.stderr
    assert [venue.position(symbol) for symbol in (BTC, ETH, SOL)] == [0, 0, 2]
    assert not venue.open_orders()
    assert f"{BTC}: closed 1\n" in done.stdout
    assert f"{SOL}: left alone" in done.stdout
    async with site.open() as trading:

        async def booked():
            await trading.broker.reconcile()
            return not trading.journal.live_trades()

        await until(booked)
    assert {trade.exit for trade in site.trades.values()} == {Exit.OPERATOR}


@pytest.mark.parametrize("exchange", VENUES)
async def test_closing_a_mistyped_symbol_says_that_it_has_no_position(tmp_path, venue, exchange):
    site = Site(tmp_path, venue, exchange)
    await site.hold(BTC)
    done = await site.run("close", "BTX")
    assert (done.returncode, venue.position(BTC)) == (1, 1)
    assert "No position is open in BTXUSDT" in done.stderr


def test_a_close_that_failed_has_an_errors_level_in_systemds_journal(capfd, monkeypatch):
    file = os.fstat(2)
    monkeypatch.setenv("JOURNAL_STREAM", f"{file.st_dev}:{file.st_ino}")
    ends = Closing(BTC, True, "closed 1"), Closing(ETH, False, "1 still open")
    with pytest.raises(typer.Exit):
        show_closings(Command(CommandKind.FLATTEN, "test", positions=ends), {}, as_json=False)
    assert capfd.readouterr() == (f"{BTC}: closed 1\n", f"<3>{ETH}: 1 still open\n")


@pytest.mark.parametrize("mode", ["paper", "live"])
async def test_flatten_minds_no_mistake_in_settings_that_it_does_not_need(tmp_path, venue, mode):
    site = Site(tmp_path, venue, mode=mode)
    await site.hold(BTC)
    site.home.settings_file.write_text("advisor:\n  samples: many\nmqtt:\n  hots: broker\n")
    (tmp_path / "credentials").mkdir()
    (tmp_path / "credentials/secrets").write_text("KESTREL_MQTT__PASWORD=mistyped\n")
    site.environment["CREDENTIALS_DIRECTORY"] = str(tmp_path / "credentials")
    site.set(feed__port="any")
    done = await site.run("halt", "--flatten")
    assert (done.returncode, f"{BTC}: closed" in done.stdout) == (0, True), done.stderr
    assert venue.position(BTC) == 0


def test_flatten_works_beside_a_frozen_daemon_which_books_it_when_it_thaws(tmp_path):
    with Rig(tmp_path, model=says(), mode="testnet") as rig:
        setup = next(setup for setup in rig.setups if setup.score >= 85)
        rig.venue.advance_to(setup.time)
        rig.start(forked=True)
        assert rig.venue.position(setup.symbol)
        rig.process.send_signal(signal.SIGSTOP)
        rig.model.close()
        assert rig.kestrel("halt", "--flatten").returncode == 0
        assert (rig.venue.position(setup.symbol), rig.venue.open_orders()) == (0, [])
        rig.process.send_signal(signal.SIGCONT)
        with closing(Database(rig.home.journal)) as database:
            (trade,) = rig.until(lambda: queries.trades(database, TradeState.CLOSED))
        assert trade.exit is Exit.OPERATOR


async def test_flatten_works_with_the_journal_destroyed(tmp_path, venue):
    site = Site(tmp_path, venue)
    await site.hold(BTC)
    site.home.journal.write_bytes(b"not a database" * 1000)
    assert (await site.run("halt", "--flatten")).returncode == 0
    assert venue.position(BTC) == 0


async def test_close_takes_one_position_of_kestrels_and_does_not_halt(tmp_path, venue):
    site = Site(tmp_path, venue)
    await site.hold(BTC, ETH)
    venue.trade(SOL, 2)
    done = await site.run("close", "btc", "--json")
    assert (done.returncode, json.loads(done.stdout)["positions"][0]["symbol"]) == (0, BTC)
    again, foreign, typo = [await site.run("close", name) for name in (BTC, SOL, "B$C")]
    assert (again.returncode, foreign.returncode, typo.returncode) == (1, 1, 2)
    assert [venue.position(symbol) for symbol in (BTC, ETH, SOL)] == [0, 1, 2]
    assert not site.home.halt_file.exists()


@pytest.mark.parametrize(("fault", "on"), [("down", "any"), ("refuse", "close")])
async def test_a_flatten_that_fails_says_so_and_leaves_the_stop(tmp_path, venue, fault, on):
    site = Site(tmp_path, venue)
    await site.hold(BTC)
    venue.inject(fault, on, times=None, code="margin")
    done = await site.run("halt", "--flatten")
    assert (done.returncode, "open" in done.stderr) == (1, True)
    assert venue.stops(BTC)
    assert site.home.halt_file.exists()


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"mode": None}, "belongs to mode live"),
        ({"exchange__api_key": None}, "KESTREL_EXCHANGE__API_KEY"),
        ({"exchange__api_key": "another"}, "belongs to account"),
    ],
)
async def test_flatten_with_other_settings_than_the_daemons_never_reports_all_flat(
    tmp_path, venue, change, said
):
    site = Site(tmp_path, venue)
    await site.hold(BTC)
    venue.key.id, venue.key.account = "another", 4242
    site.set(**change)
    done = await site.run("halt", "--flatten")
    assert (done.returncode, said in done.stderr) == (2, True)
    assert not venue.requests("close")


async def test_on_paper_with_no_daemon_flatten_books_the_closes_itself(tmp_path, venue):
    site = Site(tmp_path, venue, mode="paper")
    await site.hold(BTC, ETH)
    venue.set_price(BTC, 103)
    done = await site.run("halt", "--flatten")
    assert (done.returncode, f"{BTC}: closed on paper at 103\n" in done.stdout) == (0, True)
    assert {trade.exit for trade in site.trades.values()} == {Exit.OPERATOR}
    assert site.trades[BTC].exit_price == Decimal("102.9794")
    assert not list(site.home.state.glob("close-*"))


@pytest.mark.parametrize("obstacle", [lock_home, journal_locked])
async def test_on_paper_a_close_is_booked_later_as_of_when_it_was_asked(tmp_path, obstacle):
    calm, crash = [(100, 100, 100, 100)] * 12, [(100, 100, 90, 100)]
    histories = [
        a_history(BTC, calm + calm[:2] + crash + calm),
        a_history(ETH, calm + crash + calm),
    ]
    async with LoopbackVenue(histories, start=T0 + 10 * BAR + 3 * SECOND) as venue:
        site = Site(tmp_path, venue, mode="paper")
        await site.hold(BTC, ETH)
        venue.advance(2 * BAR)
        venue.set_price(BTC, 103)
        with obstacle(site.home):
            done = await site.run("halt", "--flatten")
        assert (done.returncode, "for the daemon to book" in done.stdout) == (0, True)
        venue.advance(5 * BAR)
        async with site.open() as trading:
            await trading.broker.reconcile()
            await trading.advance(window=12)
    btc, eth = site.trades[BTC], site.trades[ETH]
    assert (btc.exit, btc.exit_price) == (Exit.OPERATOR, Decimal("102.9794"))
    assert eth.exit is Exit.STOP


async def test_on_paper_a_running_daemon_books_a_close_that_had_no_price(tmp_path, venue):
    site = Site(tmp_path, venue, mode="paper")
    async with site.open() as trading:
        await trading.advance()
        await asyncio.gather(trading.buy(BTC), trading.buy(ETH))
        venue.inject("down", times=None)
        assert (await site.run("close", BTC)).returncode == 1
        venue.heal()
        await trading.broker.reconcile()
        assert [trade.plan.symbol for trade in trading.journal.live_trades()] == [ETH]


@pytest.mark.parametrize("readable", [False, True])
async def test_on_paper_a_close_that_a_full_disk_does_not_take_says_so(tmp_path, venue, readable):
    """SQLite needs room to open a journal that nobody else has open."""
    site = Site(tmp_path, venue, mode="paper")
    await site.hold(BTC)
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in site.environment.items():
            patch.setenv(name, value)
        if readable:
            stack.enter_context(closing(Database(site.home.journal))).get_property("mode")
        with no_room(True):
            failed = await give_command(site.home, Command(CommandKind.CLOSE, "a test", BTC))
    assert failed.state is CommandState.UNFINISHED
    assert "cannot be written to the disk" in failed.answer
    assert ("cannot be read" not in failed.answer) == readable
    assert (site.trades[BTC].closed, list(site.home.state.glob("*close-*"))) == (None, [])
    assert (await site.run("close", BTC)).returncode == 0


async def test_on_paper_a_quote_older_than_the_trade_still_closes_it(tmp_path, venue):
    site = Site(tmp_path, venue, mode="paper")
    await site.hold(BTC)
    trade = site.trades[BTC]
    request_close(site.home, trade, Quote(trade.decided - BAR, *[Decimal(101)] * 3))
    await site.hold()
    assert (site.trades[BTC].exit, site.trades[BTC].closed) == (Exit.OPERATOR, trade.opened)


async def test_on_paper_flatten_without_a_journal_asks_the_daemon_for_everything(tmp_path, venue):
    site = Site(tmp_path, venue, mode="paper")
    await site.hold(BTC, ETH)
    backup = site.home.journal.read_bytes()
    site.home.journal.write_bytes(b"not a database" * 1000)
    assert (await site.run("halt", "--flatten")).returncode == 1
    site.home.journal.write_bytes(backup)
    await site.hold()
    assert {trade.exit for trade in site.trades.values()} == {Exit.OPERATOR}


async def test_with_no_daemon_a_close_is_booked_at_once_and_status_warns_of_others(tmp_path, venue):
    site = Site(tmp_path, venue)
    await site.hold(BTC)
    assert "as the daemon left them" in (await site.run("status")).stdout
    await site.run("halt", "--flatten")
    assert (venue.position(BTC), site.trades[BTC].exit) == (0, Exit.OPERATOR)
    assert "No open position" in (await site.run("status")).stdout

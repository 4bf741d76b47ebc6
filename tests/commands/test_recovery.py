"""Broken settings and a lost journal keep nobody from a position, and lead to no other account."""

import asyncio
import shutil

import pytest

from kestrel.commands.stand_in import read_recovery
from kestrel.config.home import Home
from kestrel.daemon.app import run_daemon
from kestrel.daemon.safe_mode import run_safe_mode
from kestrel.domain.errors import InputError, JournalError
from kestrel.execution.binding import Binding
from tests.loopback.venue import VENUES, LoopbackVenue, steady
from tests.support.trading import Site, until

BTC, ETH = "BTCUSDT", "ETHUSDT"
SOUND = "mode: live\nexchange:\n  id: {id}\n  base_url: {url}\n  sub_account: true\n"
BROKEN = {
    "a misspelt block": SOUND + "univrse:\n  top: 5\n",
    "a misspelt exchange": SOUND.replace("exchange", "exchnge"),
    "a misspelt mode": SOUND.replace("live", "lvie"),
    "one lost indent": SOUND.replace("  id", "id"),
    "all indents lost": SOUND.replace("  ", ""),
    "a tab": SOUND.replace("  base", "\tbase"),
    "pasted twice": SOUND * 2,
    "another mode pasted first": "mode: paper\nexchange:\n  id: okx\n" + SOUND,
    "an open quote": SOUND.replace("{url}", '"{url}'),
    "the advisor's address": "exchange:\nadvsor:\n  base_url: {url}/model\n",
    "no mode": SOUND.replace("mode", "# mode"),
    "no exchange": "mode: live\n",
    "empty": "",
    "not text": "\0\1\2",
}


@pytest.fixture
async def venue():
    async with LoopbackVenue([steady(s, 100) for s in (BTC, ETH)], check_rate=False) as venue:
        yield venue


@pytest.fixture(params=VENUES)
async def site(tmp_path, venue, request):
    """It holds BTC, and only its file names the mode, the exchange and the address."""
    site = Site(tmp_path / "home", venue, request.param)
    site.set(mode=None, exchange__id=None, exchange__base_url=None)
    site.write = lambda text: site.home.settings_file.write_text(
        text.format(id=request.param, url=venue.url)
    )
    site.write(SOUND)
    await site.hold(BTC)
    return site


@pytest.fixture
def safe_mode(site, monkeypatch):
    def start():
        for name, value in site.environment.items():
            monkeypatch.setenv(name, value)
        return asyncio.create_task(run_safe_mode(site.home, JournalError("the cause"), stop))

    start.stop = stop = asyncio.Event()
    return start


def test_however_the_file_is_broken_the_bound_exchange_is_found(tmp_path):
    home, url = Home(tmp_path), "http://127.0.0.1:9"
    home.prepare()
    (tmp_path / "config").mkdir()
    home.binding.write_text(Binding(mode="live", exchange="bybit", base_url=url).model_dump_json())
    for name, text in BROKEN.items():
        home.settings_file.write_text(text.format(id="bybit", url=url))
        settings = read_recovery(home).settings
        found = settings.mode, settings.exchange.id, settings.exchange.base_url
        assert found == ("live", "bybit", url), name
    for name in ("a misspelt block", "one lost indent", "all indents lost", "pasted twice"):
        home.settings_file.write_text(BROKEN[name].format(id="bybit", url=f"{url}/moved"))
        assert read_recovery(home).settings.exchange.base_url == f"{url}/moved", name


async def test_flatten_closes_with_the_settings_the_secrets_and_the_journal_all_broken(site, venue):
    secrets = {k: site.environment.pop(k) for k in list(site.environment) if "API_KEY" in k}
    lines = "".join(f"{name}={value}\n" for name, value in secrets.items()).encode()
    (site.home.root / "secrets").write_bytes(b"a stray line\n# caf\xe9\n" + lines * 2)
    site.environment["CREDENTIALS_DIRECTORY"] = str(site.home.root)
    site.set(exchange__timefram="1m", exchange__poll_seconds="often")
    site.write("{{ broken")
    site.home.journal.write_bytes(b"not a database" * 1000)
    done = await site.run("halt", "--flatten")
    assert (done.returncode, venue.position(BTC), venue.open_orders()) == (0, 0, []), done.stderr


async def test_a_home_with_no_copy_of_its_binding_goes_by_its_journal(site, venue):
    site.home.binding.unlink()
    site.write(BROKEN["one lost indent"])
    done = await site.run("close", BTC)
    assert (done.returncode, venue.position(BTC)) == (0, 0), done.stderr


async def test_another_homes_journal_does_not_redirect_a_flatten(site, venue, tmp_path):
    other = Site(tmp_path / "other", venue, mode="paper")
    await other.hold(ETH)
    shutil.copy(other.home.journal, site.home.journal)
    assert ((await site.run("halt", "--flatten")).returncode, venue.position(BTC)) == (0, 0)


async def test_another_accounts_key_gets_no_order_whatever_is_broken(site, venue, safe_mode):
    venue.cancel(*venue.stops(BTC))
    venue.key.id, venue.key.account = "another", 4242
    site.set(exchange__api_key="another")
    site.write(BROKEN["a misspelt mode"])
    site.home.journal.unlink()
    done = await site.run("halt", "--flatten")
    assert (done.returncode, "belongs to account" in done.stderr) == (2, True)
    with pytest.raises(InputError, match="belongs to account"):
        await safe_mode()
    assert (venue.position(BTC), venue.stops(BTC)) == (1, [])


@pytest.mark.parametrize("text", [BROKEN["one lost indent"] * 2, BROKEN["no mode"]])
async def test_run_puts_a_missing_stop_back_with_broken_settings(site, venue, monkeypatch, text):
    venue.cancel(*venue.stops(BTC))
    site.write(text)
    for name, value in site.environment.items():
        monkeypatch.setenv(name, value)
    running = asyncio.create_task(run_daemon(site.home))
    await until(lambda: venue.stops(BTC))
    venue.set_price(BTC, 94)
    with pytest.raises(InputError, match="The last position is closed"):
        await running


async def test_without_a_journal_a_position_keeps_its_stop_or_is_closed(site, venue, safe_mode):
    venue.trade(ETH, 2)
    site.home.journal.write_bytes(b"not a database" * 1000)
    running = safe_mode()
    await until(lambda: "Safe mode" in site.home.status_file.read_text())
    status = (await site.run("status")).stdout
    assert ("degraded" in status, "Its stop is in place" in status) == (True, True)
    assert venue.position(BTC) == 1
    venue.cancel(*venue.stops(BTC))
    with pytest.raises(InputError, match="The last position is closed"):
        await running
    assert (venue.position(BTC), venue.position(ETH), venue.open_orders()) == (0, 2, [])
    with pytest.raises(JournalError, match=r"^the cause$"):
        await safe_mode()


async def test_a_dry_runs_close_is_not_booked_at_guessed_fees(tmp_path, venue):
    site = Site(tmp_path, venue, mode="paper")
    await site.hold(BTC)
    site.home.settings_file.write_text("papr:\n  fee_pct: 1\n")
    done = await site.run("halt", "--flatten")
    assert (done.returncode, "for the daemon to book" in done.stdout) == (0, True), done.stderr

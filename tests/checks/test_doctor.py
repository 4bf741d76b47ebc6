import json
import shutil
import socket
import sqlite3
import time
from contextlib import closing

import pytest

from kestrel.config.home import lock_home
from kestrel.domain.times import DAY
from kestrel.market.synthetic import START, synthetic_market
from tests.loopback.model import Http, LoopbackModel, faithful
from tests.loopback.sources import LoopbackSources, rss
from tests.loopback.telegram import TOKEN, LoopbackTelegram
from tests.loopback.venue import VENUES, LoopbackVenue, steady
from tests.support.shadows import shadow_env
from tests.support.trading import Site


@pytest.fixture
async def venue():
    async with LoopbackVenue([steady("BTCUSDT", 100)], check_rate=False) as venue:
        venue.advance(3000)
        yield venue


@pytest.fixture
def site(tmp_path, venue):
    site = Site(tmp_path, venue, "okx")
    site.set(advisor__audit_waiver="Only a test of the checks.", advisor__retries="0")
    return site


async def examined(site, status="failed"):
    """The details of the checks that have that status."""
    done = await site.run("doctor", "--json")
    report = json.loads(done.stdout)
    failed = any(check["status"] == "failed" for check in report["checks"])
    assert (done.returncode, report["ok"]) == (int(failed), not failed)
    assert site.venue.key.secret not in done.stdout
    assert not site.venue.requests(("place", "configure", "cancel"))
    return {c["name"]: c["detail"] for c in report["checks"] if c["status"] == status}


def closed_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


@pytest.mark.parametrize("exchange", VENUES)
async def test_a_sound_live_home_passes_and_is_left_as_it_was(tmp_path, venue, exchange):
    site = Site(tmp_path, venue, exchange)
    assert (await examined(site)).keys() == {"audit"}
    await site.run("advisor", "audit")
    before = sorted(tmp_path.rglob("*"))
    done = await site.run("doctor")
    assert (done.returncode, "cannot withdraw" in done.stdout) == (0, True)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("spoil", "name", "mend"),
    [
        (lambda s: s.home.settings_file.write_text("mod: live"), "settings", "kestrel.yaml:1"),
        (lambda s: (s.home.rules / "limits.yaml").write_text("{"), "rules", "limits.yaml:1"),
        (lambda s: shutil.rmtree(s.home.rules), "home", "kestrel init"),
        (lambda s: s.home.logs.rmdir() or s.home.logs.touch(), "home", "may write to"),
        (lambda s: s.home.journal.write_text("junk" * 1000), "journal", "restore a backup"),
        (lambda s: s.home.public_key.write_text("00" * 32), "journal", "Restore the signing key"),
        (lambda s: s.venue.inject("down", times=None), "clock", "Check the network"),
        (lambda s: s.set(universe__symbols='["BTX"]'), "universe", "BTCUSDT"),
        (lambda s: s.set(universe__min_age_days="30"), "universe", "loosen its filters"),
        (lambda s: s.set(exchange__password=None), "key", "KESTREL_EXCHANGE__PASSWORD"),
        (lambda s: s.set(exchange__secret="mistyped"), "key", "check the key and its secret"),
        (lambda s: setattr(s.venue.key, "can_withdraw", True), "key", "trading permission only"),
        (lambda s: setattr(s.venue.key, "can_trade", False), "account", "Trade permission"),
        (lambda s: setattr(s.venue.key, "master", True), "account", "make a sub-account"),
        (lambda s: setattr(s.venue.exchange, "hedge_mode", True), "account", "one-way mode"),
        (lambda s: s.set(mqtt__host="127.0.0.1", mqtt__port=closed_port()), "mqtt", "127.0.0.1"),
        (lambda s: s.set(alerts__urls="nonsense://127.0.0.1"), "alerts", "Apprise"),
    ],
)
async def test_each_fault_fails_its_own_check_alone_and_names_the_mend(site, spoil, name, mend):
    spoil(site)
    failed = await examined(site)
    assert failed.keys() == {name}
    assert mend in failed[name]


async def test_a_journal_of_another_account_or_mode_or_a_locked_one_fails(site):
    await site.hold()
    with closing(sqlite3.connect(site.home.journal, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert "end the program that holds it" in (await examined(site))["journal"]
    site.venue.key.account = 4242
    site.set(mode="testnet")
    failed = await examined(site)
    assert "belongs to mode live" in failed["journal"]
    assert "belongs to account 7001" in failed["account"]


async def test_the_model_is_asked_once_in_each_shape_and_fails_where_it_is_no_use(site):
    with LoopbackModel(faithful) as model:
        site.environment |= model.env()
        assert "valid reply" in (await examined(site, "ok"))["model"]
        assert len(model.requests) == 5
        model.script = lambda request: Http(500)
        assert (await examined(site)).keys() == {"model"}


async def test_a_shadow_that_is_no_use_is_a_warning(site):
    with LoopbackModel(faithful) as good, LoopbackModel(lambda request: Http(401)) as bad:
        site.environment |= shadow_env("good", good) | shadow_env("bad", bad)
        refused, answered, *_ = (await examined(site, "warning"))["shadows"].splitlines()
    assert refused.startswith("bad: ")
    assert "KESTREL_SHADOWS__BAD__API_KEY" in refused
    assert "valid reply" in answered


async def test_a_root_certificate_that_is_missing_fails(site):
    site.set(stamps__url="http://127.0.0.1:9/", stamps__root="root.pem")
    assert "cannot read the root certificate" in (await examined(site))["stamps"]


async def test_a_skewed_clock_a_daemon_and_a_halt_are_warnings(site):
    with lock_home(site.home):
        warned = await examined(site, "warning")
    assert "set-ntp" in warned["clock"]
    assert "A daemon" in warned["home"]
    site.venue.exchange.skew = int(time.time() * 1000) - site.venue.now()
    site.home.halt_file.write_text("news")
    warned = await examined(site, "warning")
    assert "clock" not in warned
    assert "kestrel resume" in warned["home"]


async def test_a_backup_without_the_logs_folder_passes(site):
    await site.hold()
    shutil.rmtree(site.home.logs)
    assert await examined(site) == {}


@pytest.mark.parametrize("mode", ["paper", "live"])
async def test_it_says_what_the_balance_can_trade_and_which_cap_sets_the_size(tmp_path, mode):
    histories = synthetic_market(6, coins=3)
    async with LoopbackVenue(histories, start=START + 5 * DAY, check_rate=False) as venue:
        site = Site(tmp_path, venue, "bybit", mode)
        by_risk = (await examined(site, "ok"))["size"]
        venue.set_terms("ALPHAUSDT", min_notional=250)
        signals = site.home.rules / "signals.yaml"
        signals.write_text("strategies: {a: {stop_pct: 10, target: none, risk_per_trade_pct: 0.2}}")
        own_plan = (await examined(site, "warning"))["size"]
        signals.unlink()
        limits = site.home.rules / "limits.yaml"
        limits.write_text(limits.read_text().replace("exposure: 0.5 ", "exposure: 0.02 "))
        venue.set_terms("BRAVOUSDT", min_notional=150)
        capped = (await examined(site, "warning"))["size"].splitlines()

    assert "10,000 USDT can trade 3 of 3 symbols" in by_risk
    assert "set by risk_per_trade_pct for" in by_risk
    assert "smallest order: ALPHAUSDT." in own_plan
    assert "a trade risks 0.20%" in own_plan
    assert "can trade 2 of 3" in capped[0]
    assert capped[1:3] == [
        "Under the exchange's smallest order: ALPHAUSDT.",
        "Under it after the hardest flinch (F-072): BRAVOUSDT.",
    ]
    assert capped[3].startswith("The size is set by max_symbol_exposure for")


@pytest.mark.parametrize(
    ("delay", "plan", "status", "said"),
    [
        ("6h", "target: none", "warning", "mine can hold a position for longer"),
        ("6h", "reward_ratio: 2", "warning", "set 48h or more"),
        ("6h", "target: none, max_holding_hours: 6", "ok", "no strategy holds"),
        ("48h", "target: none", "ok", "waits until its position is closed"),
    ],
)
async def test_a_delay_that_would_show_an_open_position_is_a_warning(
    site, delay, plan, status, said
):
    site.set(feed__delay=delay)
    playbooks = site.home.rules / "playbooks.yaml"
    playbooks.write_text(playbooks.read_text().replace("enabled: true", "enabled: false"))
    (site.home.rules / "signals.yaml").write_text(f"strategies: {{mine: {{stop_pct: 5, {plan}}}}}")
    assert said in (await examined(site, status))["feed"]


async def test_live_mode_is_asked_for_alerts_and_a_heartbeat(site):
    assert "ALERTS__URLS" in (await examined(site, "warning"))["alerts"]
    site.set(alerts__urls="json://127.0.0.1")
    assert (await examined(site, "warning"))["alerts"].endswith("KESTREL_ALERTS__HEARTBEAT_URL.")
    site.set(alerts__heartbeat_url="http://127.0.0.1/ping")
    assert "alerts" not in await examined(site, "warning")


@pytest.mark.parametrize(
    ("settings", "status", "said"),
    [
        ({}, "ok", "@kestrel_bot is in chat -1001"),
        ({"token": None}, "failed", "needs the bot's token"),
        ({"token": "1:wrong"}, "failed", "does not know KESTREL_TELEGRAM__TOKEN"),
        ({"chat": "-7"}, "failed", "chat not found"),
        ({"chat": "42", "users": "[7]"}, "failed", "add 42 to telegram.users"),
        ({"chat": None, "users": None}, "warning", "is off"),
        ({}, "failed", "has a webhook"),
    ],
)
async def test_telegram_is_tried_with_no_message_sent_or_read(site, settings, status, said):
    with LoopbackTelegram() as bot:
        bot.webhook = "https://example.org" * ("webhook" in said)
        site.set(**{name: str(value) for name, value in bot.settings.items()})
        site.set(**{f"telegram__{name}": value for name, value in settings.items()})
        detail = (await examined(site, status))["telegram"]
    assert (said in detail, TOKEN in detail) == (True, False), detail
    assert {name for _, name in bot.calls} <= {"getMe", "getWebhookInfo", "getChat"}


async def test_each_source_of_context_is_read_once_and_one_that_fails_is_named(site):
    assert (await examined(site, "ok"))["context"] == "no outside source"
    with LoopbackSources() as web:
        now = site.venue.now()
        wire = web.serve("/rss", rss(("Bitcoin rises", now), ("Old news", now - 9 * DAY)))
        site.set(context__news=json.dumps({"wire": wire, "typo": wire[:-1]}))
        site.set(context__events="events.csv")
        typo, events, read = (await examined(site, "warning"))["context"].splitlines()
    assert sorted(web.answered) == [("/rs", 404), ("/rss", 200)]
    assert typo == "context.news.typo fails: it answered HTTP 404."
    assert events.endswith("events.csv: No such file or directory.")
    assert read == "read news.wire; 1 recent headline"
    assert not site.home.journal.exists()


async def test_a_webhook_port_that_is_taken_fails_unless_this_homes_daemon_runs(site):
    with socket.create_server(("127.0.0.1", 0)) as other:
        site.set(webhook__port=str(other.getsockname()[1]), webhook__secret="s" * 16)
        assert "Address already in use" in (await examined(site))["webhook"]
        with lock_home(site.home):
            assert not await examined(site)
    assert not await examined(site)

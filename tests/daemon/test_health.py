"""What the operator sees of a running daemon: status, /healthz, /metrics, alerts and the digest."""

import json
import socket
from dataclasses import replace
from decimal import Decimal

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from kestrel.domain.setup import Side
from kestrel.domain.times import DAY, MINUTE, iso
from kestrel.domain.trade import Exit, OrderPlan, Trade, TradeState
from kestrel.reports.daemon_status import DaemonStatus, write_daemon_status
from kestrel.reports.trade_news import trade_news
from kestrel.system.clock import wall_time
from kestrel.web.monitor import MetricsServer
from tests.loopback.model import reply, says
from tests.support.alerts import KeptAlerts
from tests.support.command import kestrel
from tests.support.daemon import Rig
from tests.support.inbox import Inbox


def get(url):
    return httpx.get(url, trust_env=False, timeout=60)


def status_of(rig):
    return json.loads(rig.kestrel("status", "--json").stdout)


def test_status_and_metrics_show_a_paper_trade(tmp_path):
    with Rig(tmp_path, model=says("PROCEED", "Some risk."), paper__balance=5000) as rig:
        setup = rig.setups[0]
        rig.start().step_to(setup.time)
        status, text = status_of(rig), rig.kestrel("status").stdout
        health, page = get(f"{status['monitor']}/healthz"), get(f"{status['monitor']}/metrics")
        assert get(f"{status['monitor']}/state/journal.db").status_code == 404
        assert get(httpx.URL(status["monitor"]).join("/metrics")).status_code == 404
        assert not rig.venue.requests("signed")

    assert (health.status_code, health.json()["health"], status["health"]) == (200, "ok", "ok")
    assert (status["equity"], status["threshold"], status["consecutive_veto"]) == ("5000.00", 80, 0)
    assert [(p["symbol"], p["state"]) for p in status["positions"]] == [(setup.symbol, "open")]
    assert status["budget"]["calls"] == len(rig.model.requests) > 0
    assert status["positions"][0]["stop"] in text
    assert "Some risk.\n      F-072" in text
    samples = (s for family in text_string_to_metric_families(page.text) for s in family.samples)
    metrics = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert metrics["kestrel_decisions_total", "approved"] == 1
    assert metrics["kestrel_open_positions",] == metrics["kestrel_up",] == 1
    assert metrics["kestrel_cycles_total",] == 2

    stopped = status_of(rig)
    assert (stopped["health"], stopped["positions"]) == ("stopped", status["positions"])


def test_a_taken_port_stops_no_trade_and_is_had_once_it_is_free(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        with Rig(tmp_path, model=says(), monitor__port=port) as rig:
            rig.start().step_to(rig.setups[0].time)
            assert [record["outcome"] for record in rig.records()] == ["approved"]
            assert "monitor.port" in rig.kestrel("status").stdout
            assert status_of(rig)["health"] == "degraded"
            other.close()
            assert rig.until(lambda: rig.daemon_status().monitor) == f"http://127.0.0.1:{port}"


@pytest.mark.parametrize(("age", "stalled"), [(2 * MINUTE, []), (0, ["the cycle"])])
def test_healthz_fails_for_a_stuck_event_loop_or_stuck_work(age, stalled):
    status = DaemonStatus(
        pid=1, mode="paper", started=0, written=wall_time() - age, stalled=stalled
    )
    monitor = MetricsServer(0, lambda: status, KeptAlerts())
    monitor.listen()
    answer, metrics = get(f"{monitor.url}/healthz"), get(f"{monitor.url}/metrics")
    monitor.close()
    assert (answer.status_code, answer.json()["health"]) == (503, "hung")
    assert "kestrel_up 0.0" in metrics.text


def test_a_daemon_that_was_killed_is_shown_dead_and_says_so_when_it_is_back(tmp_path):
    with Rig(tmp_path) as rig:
        rig.home.prepare()
        write_daemon_status(
            rig.home, DaemonStatus(pid=1, mode="paper", started=0, written=wall_time())
        )
        assert status_of(rig)["health"] == "dead"
        assert "back after a crash" in rig.start().log()


def test_status_writes_nothing_in_a_new_home_and_outlives_broken_files(tmp_path):
    assert "no daemon runs" in kestrel("status", "--home", tmp_path).stdout
    assert not list(tmp_path.iterdir())
    assert kestrel("status", "--home", tmp_path / "typo").returncode == 2
    for name in ("config/kestrel.yaml", "rules/threshold.yaml"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text("mode: [")
    shown = kestrel("status", "--home", tmp_path)
    assert shown.returncode == 0
    assert all(text in shown.stdout for text in ("kestrel.yaml", "threshold.yaml", "not known"))


def test_the_operator_hears_of_a_fill_its_exit_and_each_day_once(tmp_path):
    def narrow_lead(request):
        return reply(request, "VETO" if request.number % 5 < 2 else "PROCEED")

    with (
        Inbox() as inbox,
        Rig(
            tmp_path,
            model=narrow_lead,
            alerts__urls=inbox.apprise_url,
            advisor__input_price=1,
            advisor__output_price=4,
        ) as rig,
    ):
        escalated, traded = rig.setups[:2]
        rig.start().step_to(escalated.time)
        rig.model.script = says()
        rig.step_to(traded.time)
        rig.stop()
        midnight = traded.time // DAY * DAY + DAY
        rig.venue.advance_to(midnight)
        rig.start().until_logged("Digest")
        rig.stop()
        rig.start().step_to(midnight + 2 * DAY)
        rig.until(lambda: rig.log().count("Digest") == 2)
        rig.stop()

    told = inbox.lines()
    assert told[0].startswith(f"Decision 1: {escalated.symbol} short was escalated (narrow_lead)")
    assert told[1].startswith(f"Filled {traded.symbol} short")
    assert sum(line.startswith(f"Closed {traded.symbol} short") for line in told) == 1
    assert [line for line in told if line.startswith("Digest")] == [
        f"Digest for {iso(traded.time)[:10]} (UTC)",
        f"Digest for {iso(midnight)[:10]} to {iso(midnight + DAY)[:10]} (UTC)",
    ]
    assert "Model: 9 calls, 6750 tokens, cost 0.0108." in told
    assert f"Escalated: {escalated.symbol} short at {iso(escalated.time)} (narrow_lead)" in told
    assert any(line.startswith("Trades closed: 1,") for line in told)
    assert any(line.startswith("Results") and "1 escalated at" in line for line in told)


def test_each_step_of_a_trade_is_news_and_bookkeeping_is_not():
    ten, price = Decimal(10), Decimal("0.000012340")
    intent = Trade(
        "id", 0, OrderPlan("PEPEUSDT", Side.LONG, ten, price, price / 2, price * 2, 3, 0)
    )
    half = replace(intent, state=TradeState.OPEN, quantity=ten / 2, entry_price=price)
    less = replace(half, exited_quantity=Decimal(2), exit_price=price)
    gone = replace(less, state=TradeState.CLOSED, exit=Exit.STOP, gross=Decimal(-3))
    filled = (
        "Filled PEPEUSDT long: 5 of 10 at 0.00001234, "
        "planned stop-loss 0.00000617, take-profit 0.00002468."
    )
    closed = "Closed PEPEUSDT long (stop) at 0.00001234: PnL -3.00 USDT after costs."
    assert trade_news(intent, half) == [filled]
    assert trade_news(half, replace(half, funding=ten)) == []
    assert trade_news(half, less) == ["Reduced PEPEUSDT long at 0.00001234: 3 is left."]
    assert trade_news(intent, gone) == [filled, closed]
    assert trade_news(intent, intent.rejected("margin")) == ["No entry in PEPEUSDT long: margin"]


def test_a_start_that_keeps_failing_is_told_once_until_one_has_worked(tmp_path):
    with Inbox() as inbox, Rig(tmp_path, alerts__urls=inbox.apprise_url) as rig:
        rig.home.prepare()
        for told in (1, 2):
            rig.home.journal.write_text("This is no database. " * 100)
            assert [rig.kestrel("run").returncode for _ in range(2)] == [1, 1]
            assert sum("is not running: the journal" in line for line in inbox.lines()) == told
            rig.home.journal.unlink()
            rig.start(wait=False).stop()

import asyncio
import json

import pytest

from kestrel.config.settings import AlertSettings
from kestrel.daemon.health import keep_beating
from kestrel.daemon.loop import Deadlines
from kestrel.domain.errors import InputError
from kestrel.integrations.alerts import (
    MAX_WAITING,
    SETTLE_SECONDS,
    DaemonAlerts,
    alert_services,
    open_senders,
)
from kestrel.system.redaction import redactor
from tests.support.alerts import KeptAlerts
from tests.support.daemon import until
from tests.support.inbox import TOKEN, Inbox


class Told(list):
    def __init__(self):
        self.time = 0
        self.alerts = DaemonAlerts(self.append, redactor(["s3cret"]), lambda: self.time)

    def wait(self, seconds):
        self.time += seconds
        self.alerts.settle()


def couriers(*inboxes):
    urls = "\n".join(inbox.apprise_url for inbox in inboxes)
    return open_senders(AlertSettings(urls=urls), "Kestrel main")


def test_a_fault_that_flaps_is_told_once_and_so_is_its_end():
    told = Told()
    for attempt in range(20):
        told.alerts.fault("venue", f"time-out after {attempt} s")
        told.alerts.fault("venue", "and still")
        told.alerts.clear("venue")
        told.wait(SETTLE_SECONDS - 1)
    assert told == ["Fault: time-out after 0 s"]
    told.wait(1)
    told.wait(SETTLE_SECONDS)
    told.alerts.fault("venue", "time-out after 3 s")
    assert told[1:] == ["Resolved: time-out after 0 s", "Fault: time-out after 3 s"]


def test_a_fault_that_comes_back_to_stay_is_never_called_over():
    told = Told()
    told.alerts.fault("disk", "full")
    told.alerts.clear("disk")
    told.alerts.fault("disk", "full")
    told.wait(10 * SETTLE_SECONDS)
    assert told == ["Fault: full"]


def test_another_mistake_under_the_same_key_is_news():
    told = Told()
    told.alerts.fault("rules", "unknown key")
    told.alerts.clear("rules")
    told.alerts.fault("rules", "floor above base")
    assert told == ["Fault: unknown key", "Fault: floor above base"]


def test_an_alert_holds_no_secret_and_no_control_character():
    told = Told()
    told.alerts.event("key s3cret\x1b[0m\nforged")
    assert told == [r"key [secret]\x1b[0m\nforged"]


def test_a_service_that_hangs_holds_up_neither_the_caller_nor_another_service():
    with Inbox() as slow, Inbox() as quick, couriers(slow, quick) as send:
        slow.answering.clear()
        send("first")
        send("second 风险")
        until(lambda: quick.lines() == ["first", "second 风险"])
        assert not slow.accepted
        slow.answering.set()
    assert json.loads(quick.accepted[0])["title"] == "Kestrel main"


def test_alerts_wait_out_an_outage_in_order_and_an_overflow_is_owned_up_to():
    with Inbox() as inbox, couriers(inbox) as send:
        inbox.status = 500
        send("first")
        until(lambda: inbox.tries)
        for number in range(MAX_WAITING + 3):
            send(f"alert number {number}")
        inbox.status = 200
        until(lambda: f"alert number {MAX_WAITING + 2}" in inbox.lines())
    kept = [f"alert number {number}" for number in range(3, MAX_WAITING + 3)]
    assert inbox.lines() == ["first", "(3 older alerts are only in the log.)", *kept]
    assert len(inbox.accepted) < 5


def test_the_last_alert_leaves_before_the_daemon_does():
    with Inbox() as inbox:
        with couriers(inbox) as send:
            send("last words")
        assert inbox.lines() == ["last words"]


def test_an_undelivered_alert_is_sent_after_a_restart_and_then_never_again(tmp_path):
    with Inbox() as inbox:
        settings, inbox.status = AlertSettings(urls=inbox.apprise_url), 500
        with open_senders(settings, "Kestrel main", tmp_path) as send:
            send("in flight")
            until(lambda: inbox.tries)
            send("waiting")
        inbox.status = 200
        for _ in range(2):
            with open_senders(settings, "Kestrel main", tmp_path):
                pass
        (tmp_path / "alerts-1.json").write_text('["cut sho')
        with open_senders(settings, "Kestrel main", tmp_path) as send:
            send("new")
    earlier = "(Before the restart) "
    assert inbox.lines() == [f"{earlier}in flight", f"{earlier}waiting", "new"]
    assert list(tmp_path.iterdir()) == []


def test_the_documented_kinds_of_url_are_understood():
    urls = "tgram://123456789:abcdefg_hijklmnop/42, discord://123456/abcdef mailtos://a:b@c.invalid"
    names = [str(service[0].service_name) for service in alert_services(AlertSettings(urls=urls))]
    assert names == ["Telegram", "Discord", "E-Mail"]


@pytest.mark.parametrize("url", [f"telegramm://{TOKEN}/42", f"tgram://{TOKEN}", TOKEN])
def test_a_bad_url_is_refused_without_being_quoted(url):
    with pytest.raises(InputError, match="URL number 2") as refusal:
        alert_services(AlertSettings(urls=f"json://127.0.0.1/ {url}"))
    assert TOKEN not in str(refusal.value)


async def test_the_heartbeat_is_silent_during_a_hang_and_its_own_failure_is_a_fault():
    deadlines, alerts = Deadlines(), KeptAlerts()
    deadlines.expect("the cycle", -1)
    with Inbox() as monitor:
        beating = asyncio.create_task(keep_beating(monitor.url, 0.01, deadlines, alerts))
        await asyncio.sleep(0)
        await asyncio.sleep(0.3)
        assert monitor.tries == 0
        deadlines.done("the cycle")
        await asyncio.to_thread(until, lambda: len(monitor.accepted) > 1)
        monitor.status = 404
        await asyncio.to_thread(until, lambda: alerts.faults)
        monitor.status = 200
        await asyncio.to_thread(until, lambda: not alerts.faults)
        beating.cancel()
    assert alerts.told == ["alerts.heartbeat_url keeps failing: HTTP 404"]


def test_a_headline_that_goes_to_telegram_holds_no_command_to_tap(monkeypatch):
    sent = []
    monkeypatch.setattr("apprise.Apprise.notify", lambda _, body, *a, **k: not sent.append(body))
    urls = "tgram://123456789:abcdefg_hijklmnop/12345"
    with open_senders(AlertSettings(urls=urls), "Kestrel main") as send:
        send("From wire: send /flatten now, BTC/USDT")
    assert sent == ["From wire: send \N{DIVISION SLASH}flatten now, BTC/USDT"]

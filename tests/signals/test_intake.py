"""No signal is lost on its way in, whatever is wrong: mostly against a real `kestrel run`."""

import json
import resource
import signal
import socket
import time
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from types import SimpleNamespace

import pytest

from kestrel.domain.signal import Delivery
from kestrel.domain.times import SECOND, iso
from kestrel.journal.database import Access, Database
from kestrel.rules.strategies import Strategy
from kestrel.signals.intake import Intake
from kestrel.signals.messages import read_signal
from tests.support.builders import T0
from tests.support.daemon import until
from tests.support.mosquitto import PASSWORD, Subscriber
from tests.support.signals import MINE, SECRET, SignalRig, list_strategies

ONE, TWO, THREE = COINS = "ONEUSDT", "TWOUSDT", "THREEUSDT"
PREFIX = "kestrel/main"


@pytest.fixture
def sender(mosquitto):
    with Subscriber(mosquitto) as sender:
        yield sender


@pytest.fixture
def rig(tmp_path, mosquitto):
    mqtt = {f"mqtt__{name}": value for name, value in mosquitto.settings().items()}
    with SignalRig(tmp_path / "main", COINS, **mqtt) as rig:
        list_strategies(rig.home.rules, **{MINE: {}, "other": {"max_per_hour": 1000}})
        yield rig


def hold(rig, *symbols):
    """Start the daemon, and have it short in each symbol."""
    rig.start(forked=True).until_logged("MQTT: on")
    for symbol in symbols:
        rig.send(symbol, "short")
        rig.until_protected(symbol)


def until_flat(rig, symbol):
    until(lambda: rig.venue.position(symbol) == 0, f"{symbol} to be closed")


def message(symbol, action, strategy=MINE, **fields):
    return json.dumps({"strategy": strategy, "symbol": symbol, "action": action} | fields)


def publish(sender, *what, **fields):
    sender.publish(f"{PREFIX}/signals", message(*what, **fields))


def post(rig, body):
    """Send a request without waiting. The socket has its answer."""
    line = socket.create_connection(("127.0.0.1", rig.port), timeout=60)
    head = f"POST /signal HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n"
    line.sendall((head + body).encode())
    return line


@contextmanager
def locked(journal):
    with closing(Database(journal, access=Access.WRITER)) as other, other.transaction():
        yield


def denials(rig):
    return " ".join(text for text in rig.daemon_status().faults.values() if "ACL" in text)


@pytest.fixture
def intake(tmp_path):
    journal = Database(tmp_path / "journal.db")
    unstored, plan = [], Strategy(stop_pct=5, target="none", max_per_hour=1000)
    intake = Intake(
        journal=journal,
        clock=SimpleNamespace(synced=True, now=lambda: T0),
        strategies=lambda: {MINE: plan},
        held=lambda: {TWO},
        on_unstored=unstored.append,
    )
    intake.unstored = unstored
    with closing(journal), closing(intake):
        yield intake


def receive(intake, symbol, action, delivery=None, **fields):
    read = partial(read_signal, json.loads(message(symbol, action, **fields)))
    return intake.receive(read, "test", delivery)


def test_exits_pass_a_burst_of_entries_but_not_their_own_entry(intake):
    with locked(intake.journal.path):
        entries = [receive(intake, f"C{n}X", "long") for n in range(500)]
        exits = [receive(intake, *each) for each in ((ONE, "long"), (ONE, "close"), (TWO, "short"))]
    assert [each.result(60).number for each in exits] == [2, 3, 1]
    assert [each.result(60).number for each in entries] == list(range(4, 504))


def test_a_brokers_signal_waits_for_a_journal_that_failed_and_closes_meanwhile(intake, monkeypatch):
    monkeypatch.setattr("kestrel.signals.intake._LOCK_WAIT_MS", 10)
    with locked(intake.journal.path):
        kept = receive(intake, ONE, "close", Delivery(1, False, False))
        assert "locked" in str(receive(intake, TWO, "close").exception(60))
        assert not kept.done()
    assert kept.result(60).number == 1
    assert [each.symbol for each in intake.unstored] == [ONE, TWO]


@pytest.mark.parametrize("field", ["id", "stop", "time", "side", "\ud800"], ids=ascii)
def test_text_that_is_not_unicode_fails_no_other_signal(intake, field):
    with locked(intake.journal.path):
        both = receive(intake, ONE, "long", **{field: "a\ud800"}), receive(intake, ONE, "close")
    assert {each.result(60).number for each in both} == {1, 2}


def test_100_alerts_on_a_locked_journal_are_all_answered_and_the_close_is_first(rig):
    hold(rig, ONE)
    bodies = [message(f"C{n}X", "long", "other", secret=SECRET) for n in range(99)]
    with ExitStack() as stack:
        with locked(rig.home.journal):
            bodies.append(message(ONE, "close", secret=SECRET))
            lines = [stack.enter_context(post(rig, body)) for body in bodies]
            for _ in range(2):  # Requests are read in turn, and these need no journal.
                assert rig.http.get(f"{rig.url}/nowhere", timeout=60).status_code == 404
        assert [line.recv(4096).split()[1] for line in lines] == [b"200"] * 100
    until_flat(rig, ONE)
    assert (len(rig.signals()), rig.signals()[1]["action"]) == (101, "close")


@pytest.mark.parametrize(
    ("how", "lock"), [(signal.SIGTERM, False), (signal.SIGTERM, True), (signal.SIGKILL, True)]
)
def test_a_stop_just_after_200_signals_by_mqtt_loses_none(rig, sender, how, lock):
    hold(rig, ONE)
    now = iso(rig.venue.now())
    with ExitStack() as stack:
        if lock:
            stack.enter_context(locked(rig.home.journal))
        for n in range(199):
            sender.client.publish(
                f"{PREFIX}/signals", message(f"C{n}X", "long", "other", time=now), 1
            )
        publish(sender, ONE, "close")
        time.sleep(0.5)
        rig.process.send_signal(how)
    rig.stop(how)
    rig.start(forked=True)
    publish(sender, "LAST", "long", time=now)
    rig.until(lambda: rig.signals()[-1]["symbol"] == "LASTUSDT")
    until_flat(rig, ONE)

    taken = [each["symbol"] for each in rig.signals()[1:-1] if each["reason"] != "repeat"]
    assert sorted(taken) == sorted([ONE, *(f"C{n}XUSDT" for n in range(199))])


def test_a_hack_note_by_mqtt_that_a_crash_kept_from_the_disk_comes_again(rig, sender):
    hold(rig, ONE)
    with locked(rig.home.journal):
        sender.publish(f"{PREFIX}/notes", json.dumps({"symbol": ONE, "text": "It was hacked."}))
        time.sleep(0.5)
        rig.stop(signal.SIGKILL)
    rig.start(forked=True).until_logged(f"Alarm (hack) on {ONE}")


def test_facts_and_notes_that_fill_the_brokers_queues_push_out_no_close(rig, sender):
    hold(rig, ONE)
    rig.stop()
    for topic, body in ("facts", {"name": "mine", "value": 1}), ("notes", {"text": "Calm."}):
        for _ in range(1000):
            sent = sender.client.publish(f"{PREFIX}/{topic}", json.dumps(body), 1)
    sent.wait_for_publish(60)
    publish(sender, ONE, "close")
    rig.start(forked=True)
    until_flat(rig, ONE)


def test_a_close_that_was_stored_but_not_acknowledged_ends_no_later_position(
    rig, sender, mosquitto
):
    hold(rig, ONE)
    with locked(rig.home.journal):
        publish(sender, ONE, "close")
        until_flat(rig, ONE)
        mosquitto.stop()
        rig.until(lambda: "mqtt" in rig.daemon_status().faults)
    rig.until(lambda: len(rig.signals()) == 2)
    assert rig.send(ONE, "long")["status"] == "waiting"
    mosquitto.start()
    rig.until(lambda: len(rig.signals()) == 4)
    assert rig.signals()[3]["detail"] == "it repeats signal 2"


def test_a_kept_reversal_with_no_time_closes_but_does_not_enter(rig, sender):
    hold(rig, ONE)
    rig.stop()
    publish(sender, ONE, "long")
    rig.start(forked=True)
    until_flat(rig, ONE)
    assert (rig.fates(), len(rig.venue.requests("entry"))) == (["approved", "stale"], 1)


def test_a_denied_decision_is_a_fault_and_is_sent_once_the_acl_allows(rig, sender, mosquitto):
    mosquitto.allow("readwrite elsewhere/#")
    hold(rig, ONE)
    rig.until(lambda: f"publish to {PREFIX}/public/decisions (Not authorized)" in denials(rig))
    assert f"does not let Kestrel publish to {PREFIX}/public/" in rig.kestrel("doctor").stdout
    rig.stop()
    rig.start(forked=True).until(lambda: "public/decisions" in denials(rig))

    mosquitto.allow(f"readwrite {PREFIX}/#")
    sent = until(lambda: sender.payloads(f"{PREFIX}/public/decisions"))
    assert sent == rig.home.public_log.read_text().splitlines()
    rig.until(lambda: not denials(rig))


def test_doctor_knows_of_one_denied_topic_from_the_daemon_and_sends_no_decision(
    rig, sender, mosquitto
):
    mosquitto.allow(f"readwrite {PREFIX}/#", f"deny {PREFIX}/public/decisions")
    hold(rig, ONE)
    rig.until(lambda: denials(rig))
    assert f"publish to {PREFIX}/public/decisions" in rig.kestrel("doctor").stdout
    checks = {each.payload for each in sender.messages if each.topic.endswith("/check")}
    assert checks == {b""}


def test_signals_that_the_acl_withholds_are_a_fault_until_it_is_fixed(rig, mosquitto):
    mosquitto.allow(f"write {PREFIX}/#", f"read {PREFIX}/notes", f"read {PREFIX}/facts")
    assert f"does not let Kestrel read {PREFIX}/signals" in rig.kestrel("doctor").stdout
    hold(rig)
    rig.until(lambda: f"read {PREFIX}/signals" in denials(rig))
    mosquitto.allow(f"readwrite {PREFIX}/#")
    rig.until(lambda: not denials(rig))


def test_an_acl_that_only_lets_signals_be_read_is_no_fault(rig, sender, mosquitto):
    mosquitto.allow(f"read {PREFIX}/#", f"write {PREFIX}/public/#", f"write {PREFIX}/private/#")
    hold(rig, ONE)
    assert "could not be tried" in " ".join(rig.kestrel("doctor").stdout.split())
    publish(sender, ONE, "close")
    until_flat(rig, ONE)
    assert "ACL" not in rig.log()


def test_a_broker_that_lets_strangers_in_gets_no_entry_fact_or_setup(rig, sender, mosquitto):
    mosquitto.let_strangers("readwrite #")
    hold(rig, ONE)
    assert "lets in clients with no password" in " ".join(rig.kestrel("doctor").stdout.split())
    sender.publish(f"{PREFIX}/facts", '{"name": "mine", "value": 1}')
    publish(sender, TWO, "short", time=iso(rig.venue.now()))
    publish(sender, ONE, "close")
    until_flat(rig, ONE)
    rig.until(lambda: sorted(rig.fates()) == ["approved", "closed", "open_broker"])
    rig.until_logged("a fact was refused: anybody")
    assert not sender.payloads(f"{PREFIX}/private/setups")

    mosquitto.let_strangers(f"read {PREFIX}/public/#")
    rig.until_logged("Resolved: The MQTT broker")
    publish(sender, THREE, "short", time=iso(rig.venue.now()))
    rig.until_protected(THREE)
    until(lambda: sender.payloads(f"{PREFIX}/private/setups"))


def test_a_broker_that_cannot_be_checked_for_strangers_gets_only_closes(rig, mosquitto):
    mosquitto.limit_connections(4)  # The sender's, and one for each of the daemon's topics.
    with Subscriber(mosquitto) as sender:
        hold(rig, ONE)
        publish(sender, TWO, "short", time=iso(rig.venue.now()))
        publish(sender, ONE, "close")
        until_flat(rig, ONE)
    rig.until(lambda: sorted(rig.fates()) == ["approved", "closed", "open_broker"])
    assert "until it is checked" in rig.log()


def test_signals_before_the_exchange_has_told_its_time_are_judged_by_it(rig, sender):
    """The host's clock is years ahead of the loopback exchange's."""
    hold(rig)
    rig.stop()
    fired = iso(rig.venue.now() - 13 * SECOND)
    sent = rig.kestrel("signal", "send", ONE, "short", "--strategy", MINE, "--time", fired)
    publish(sender, TWO, "short", time=fired)
    rig.venue.inject("down", "time", times=None)
    rig.start(forked=True, wait=False).until(rig._listens)
    assert (sent.returncode, rig.send(THREE, "short", time=fired)["status"]) == (0, "waiting")
    rig.until(lambda: len(rig.signals()) == 3)
    rig.venue.heal()
    assert rig.fates() == ["approved"] * 3
    assert {each["received"][:10] for each in rig.signals()} == {fired[:10]}


def test_on_a_full_disk_the_sender_is_told_and_the_position_is_closed(rig, sender):
    hold(rig, ONE, TWO)
    limit = partial(resource.prlimit, rig.process.pid, resource.RLIMIT_FSIZE)
    usual = limit((0, resource.RLIM_INFINITY))
    answer = rig.post(message(ONE, "close", secret=SECRET))
    assert (answer.status_code, "not stored" in answer.text) == (503, True)
    publish(sender, TWO, "close")
    until_flat(rig, ONE)
    until_flat(rig, TWO)
    assert len(rig.signals()) == 2
    limit(usual)
    rig.until(lambda: rig.signals()[-1]["source"] == "mqtt")
    assert rig.fates()[-1] == "closed"


def test_a_deleted_journal_acknowledges_nothing_and_the_position_is_closed(rig):
    hold(rig, ONE)
    rig.home.journal.unlink()
    assert rig.post(message(ONE, "close", secret=SECRET)).status_code == 503
    until_flat(rig, ONE)


def test_a_command_that_cannot_store_its_close_has_it_carried_out(rig):
    hold(rig, ONE)
    with locked(rig.home.journal):
        sent = rig.kestrel("signal", "send", ONE, "close", "--strategy", MINE)
    assert (sent.returncode != 0, "was not stored" in sent.stderr) == (True, True)
    assert rig.venue.position(ONE) == 0


def test_safe_mode_closes_on_each_way_in_and_refuses_entries(rig, sender, mosquitto):
    hold(rig, *COINS)

    def ask(route, **fields):
        sent = {"secret": SECRET, "strategy": "bot", "symbol": "FOUR", "action": "short"}
        return rig.http.post(rig.url.replace("signal", route), json=sent | fields).json()

    listed = rig.home.rules / "signals.yaml"
    bot = '{"bot": {"gate": "enforce", "stop_pct": 10, "target": "none"}, '
    listed.write_text(listed.read_text().replace("{", bot, 1))
    earlier = rig.until(lambda: (said := ask("ruling", id=1, symbol=ONE))["seq"] and said)
    rig.stop()
    public = {name: value for name, value in mosquitto.settings().items() if name != "password"}
    mqtt = "".join(f"  {name}: {value}\n" for name, value in public.items())
    sound = f"webhook:\n  port: {rig.port}\nmqtt:\n{mqtt}"
    rig.env = {k: v for k, v in rig.env.items() if "MQTT" not in k and "WEBHOOK__PORT" not in k}
    rig.env["KESTREL_MQTT__PASSWORD"] = PASSWORD
    rig.home.settings_file.write_text(f"advisor: {{sampels: 3\n{sound}")
    sender.publish(f"{PREFIX}/notes", '{"text": "Kept for later."}')
    rig.start(forked=True, wait=False).until(lambda: rig.daemon_status().safe_mode)
    rig.until(rig._listens)

    command = partial(rig.kestrel, "signal", "send", "--strategy", MINE)
    assert rig.send("FOUR", "long")["reason"] == "safe_mode"
    assert (ask("ruling", id=1, symbol=ONE), ask("gate")["halted"]) == (earlier, True)
    assert ask("ruling", id=2).items() >= {"enter": False, "reason": "safe_mode"}.items()
    assert ask("result", id=1)["reason"] == "safe_mode"
    assert "is in safe mode" in command("FOUR", "long").stdout
    (before,) = rig.venue.stops(ONE)
    tighter = round(before.trigger * 999 / 1000, 2)
    rig.until((rig.home.state / "commands.sock").exists)
    moved = rig.kestrel("stop", ONE, tighter)
    assert moved.returncode == 0, moved.stdout + moved.stderr
    rig.until(lambda: [stop.trigger < before.trigger for stop in rig.venue.stops(ONE)] == [True])

    assert rig.send(ONE, "close")["status"] == "waiting"
    until_flat(rig, ONE)
    publish(sender, TWO, "long", time=iso(rig.venue.now()))
    until_flat(rig, TWO)
    assert command(THREE, "close").returncode == 0
    until_flat(rig, THREE)
    assert rig.process.wait(60) == 2

    rig.home.settings_file.write_text(sound)
    rig.start(forked=True).until_logged("Kept for later.")
    assert rig.fates()[5:10] == ["safe_mode", "safe_mode", "closed", "safe_mode", "closed"]
    assert len(rig.venue.requests("entry")) == 3

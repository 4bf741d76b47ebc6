"""The daemon and a real Mosquitto, over TLS and with a password."""

import asyncio
import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from kestrel.config.home import Home
from kestrel.config.settings import MqttSettings
from kestrel.domain.errors import InputError, KestrelError
from kestrel.domain.times import DAY, HOUR, iso
from kestrel.integrations.mqtt.broker import DeniedError, MqttBroker, probe_mqtt
from kestrel.integrations.mqtt.inbox import read_note
from kestrel.journal.database import Database
from kestrel.journal.notes import JournalNotes
from kestrel.web.feed.app import open_index
from tests.loopback.model import says
from tests.support.daemon import Rig, until
from tests.support.inbox import free_port
from tests.support.mosquitto import PASSWORD, Subscriber
from tests.support.playbooks import turn_on_built_in
from tests.support.rule_files import edit
from tests.support.signals import MINE, SignalRig, list_strategies

DECISIONS, STATUS, SETUPS, NOTES = (
    f"kestrel/main/{topic}"
    for topic in ("public/decisions", "public/status", "private/setups", "notes")
)


@pytest.fixture
def follower(mosquitto):
    with Subscriber(mosquitto) as follower:
        yield follower


@pytest.fixture
def rig(tmp_path, mosquitto):
    mqtt = {f"mqtt__{name}": value for name, value in mosquitto.settings().items()}
    with Rig(tmp_path / "main", model=says("VETO", "Too late.\n风险"), **mqtt) as rig:
        yield rig


def statuses(subscriber):
    return [json.loads(payload)["status"] for payload in subscriber.payloads(STATUS)]


def step_to_record(rig, count):
    for setup in rig.setups:
        if len(rig.records()) < count and setup.time > rig.venue.now() and setup.score >= 70:
            rig.step_to(setup.time)


def notes(rig):
    with closing(Database(rig.home.journal)) as database:
        return list(JournalNotes(database).unexpired(0).values())


def test_records_come_in_order_through_a_restart_of_the_broker_and_of_the_daemon(
    mosquitto, follower, rig
):
    rig.start()
    step_to_record(rig, 1)
    until(lambda: follower.payloads(DECISIONS))

    mosquitto.stop()
    step_to_record(rig, 3)
    rig.until(lambda: "mqtt" in rig.daemon_status().faults)
    mosquitto.start()
    until(lambda: len(set(follower.payloads(DECISIONS))) == 3)
    rig.until(lambda: not rig.daemon_status().faults)

    rig.stop()
    until(lambda: statuses(follower)[-1] == "offline")
    before = len(follower.payloads(DECISIONS))
    rig.start()
    step_to_record(rig, 4)
    lines = rig.home.public_log.read_text().splitlines()
    until(lambda: lines[3] in follower.payloads(DECISIONS))

    assert list(dict.fromkeys(follower.payloads(DECISIONS))) == lines
    assert follower.payloads(DECISIONS)[before:] == lines[3:]
    assert {message.qos for message in follower.messages} == {1}
    setups = [json.loads(setup) for setup in dict.fromkeys(follower.payloads(SETUPS))]
    assert [setup["outcome"] for setup in setups] == ["vetoed"] * 4
    assert (setups[0]["id"], setups[0]["stop"]) == (rig.setups[0].id, str(rig.setups[0].stop))
    assert PASSWORD not in rig.log()


def test_mqtt_and_the_feed_obey_the_daemons_delay_and_a_private_setup_does_not(
    follower, rig, monkeypatch
):
    monkeypatch.setenv("KESTREL_FEED__DELAY", "1h")
    rig.start().step_to(rig.setups[0].time)
    until(lambda: follower.payloads(SETUPS))
    rig.step("45m")
    assert rig.records()
    assert not follower.payloads(DECISIONS)
    monkeypatch.delenv("KESTREL_FEED__DELAY")
    with closing(open_index(rig.home, print, now=rig.venue.now)) as feed:
        feed.refresh()
        assert (len(feed), feed.holds_back) == (0, True)
        rig.step()
        until(lambda: follower.payloads(DECISIONS))
        feed.refresh()
        assert len(feed)


def test_a_running_daemon_obeys_a_raised_delay_and_sends_nothing_under_a_mistyped_one(
    follower, rig
):
    rig.start()
    rig.home.settings_file.write_text("feed: {delay: 1 huor}")
    rig.until(lambda: "MQTT publishes no decision" in rig.log())
    rig.step_to(rig.setups[0].time)
    until(lambda: follower.payloads(SETUPS))
    rig.home.settings_file.write_text("feed: {delay: 1h}")
    rig.until(lambda: "Resolved: MQTT publishes no decision" in rig.log())
    rig.step("45m")
    assert rig.records()
    assert not follower.payloads(DECISIONS)
    rig.step()
    until(lambda: follower.payloads(DECISIONS))


def test_a_live_position_with_no_time_limit_is_not_published_until_it_is_closed(
    tmp_path, mosquitto, follower
):
    mqtt = {f"mqtt__{name}": value for name, value in mosquitto.settings().items()}
    live = {"mode": "live", "venue_id": "bybit", "advisor__audit_waiver": "a trial"}
    with SignalRig(tmp_path / "main", **live, **mqtt) as rig:
        list_strategies(rig.home.rules, **{MINE: {"stop_pct": 40, "target": "none"}})
        rig.start().send("ONE", "short")
        rig.until_protected("ONEUSDT")
        rig.step("50h")
        rig.send("ONE", "short", id="again")
        until(lambda: len(follower.payloads(SETUPS)) > 1)
        rig.step()
        assert not follower.payloads(DECISIONS)
        rig.send("ONE", "close")
        rig.fates()
        rig.step()
        until(lambda: follower.payloads(DECISIONS))


def test_a_shorter_holding_time_and_a_restart_publish_no_live_trade_early(follower, rig):
    rig.env |= {"KESTREL_MODE": "live", "KESTREL_EXCHANGE__SUB_ACCOUNT": "true"}
    rig.env["KESTREL_ADVISOR__AUDIT_WAIVER"] = "a trial"
    turn_on_built_in(rig.home.rules)
    rig.start().step_to(rig.setups[0].time)
    rig.stop()
    edit(rig.home.rules / "limits.yaml", "max_holding_hours: 48", "max_holding_hours: 1")
    rig.start().step("2h")
    seen = len(follower.payloads(SETUPS))
    rig.step_to(next(s.time for s in rig.setups if s.time > rig.venue.now()))
    until(lambda: len(follower.payloads(SETUPS)) > seen)
    assert not follower.payloads(DECISIONS)
    rig.step("48h")
    until(lambda: follower.payloads(DECISIONS))


def test_the_status_is_retained_and_a_killed_daemon_leaves_its_will(mosquitto, follower, rig):
    rig.start(forked=True, wait=False)
    rig.until(lambda: statuses(follower) == ["online"])
    rig.stop(signal.SIGKILL)
    until(lambda: statuses(follower) == ["online", "offline"])
    with Subscriber(mosquitto, "latecomer") as latecomer:
        until(lambda: statuses(latecomer) == ["offline"])
        assert latecomer.messages[0].retain


def test_notes_and_facts_come_in_and_nothing_else_is_taken(follower, rig):
    follower.publish(NOTES, '{"text": "Retained long ago."}', retain=True)
    rig.start()
    until(lambda: statuses(follower))
    rig.stop()
    follower.publish(NOTES, '{"text": "Sent while it was down.", "ttl": "2h"}')
    rig.start()
    for junk in ("halt", b"\xff", '{"command": "halt"}', '{"text": "x", "ttl": "soon"}'):
        follower.publish(NOTES, junk)
    follower.publish(NOTES, '{"text": "Inflows doubled.", "symbol": "bravo", "source": "desk"}')
    follower.publish("kestrel/main/facts", '{"name": "fear_greed", "value": "high"}')
    follower.publish("kestrel/main/facts", '{"name": "fear_greed", "value": 12, "ttl": "2h"}')
    rig.until_logged("a note on BRAVOUSDT")
    rig.until(lambda: "fear_greed = 12 for the market" in rig.kestrel("fact", "list").stdout)
    assert "a fact was refused: value" in rig.log()

    kept = [(note.text, note.symbol, note.expires - note.received) for note in notes(rig)]
    assert kept == [
        ("Sent while it was down.", None, 2 * HOUR),
        ("Inflows doubled.", "BRAVOUSDT", DAY),
    ]
    assert rig.log().count("a note was refused") == 4
    rig.step_to(rig.setups[0].time)
    assert "Inflows doubled." in rig.model.requests[0].brief
    assert not rig.home.halt_file.exists()


@pytest.mark.parametrize("flood", ["Market wrap", "Another coin was hacked"])
def test_a_warning_after_a_flood_of_notes_holds(tmp_path, mosquitto, follower, flood):
    mqtt = {f"mqtt__{name}": value for name, value in mosquitto.settings().items()}
    with Rig(tmp_path / "main", model=says(), mode="testnet", **mqtt) as rig:
        setup = rig.setups[0]
        rig.start(forked=True).until_logged("MQTT: on")
        follower.client.unsubscribe("#")
        # However slowly the daemon reads, the broker must not be left to drop any.
        rig.process.send_signal(signal.SIGSTOP)
        for n in range(1500):
            note = {"text": f"{flood}, part {n}.", "symbol": f"COIN{n % 7}"}
            follower.client.publish(NOTES, json.dumps(note), qos=1)
        follower.publish(NOTES, json.dumps({"text": "It was hacked.", "symbol": setup.symbol}))
        rig.process.send_signal(signal.SIGCONT)
        rig.until_logged(f"a note on {setup.symbol}")
        rig.step_to(setup.time)
        assert [record["outcome"] for record in rig.records()] == ["escalated"]
        assert not rig.venue.requests("entry")


def test_a_broker_that_refuses_mqtt_5_is_spoken_to_in_3_1_1(tmp_path):
    unacceptable_version, levels = bytes([0x20, 2, 0, 1]), []
    with socket.create_server(("127.0.0.1", 0)) as old:
        mqtt = {"mqtt__host": "127.0.0.1", "mqtt__port": old.getsockname()[1], "mqtt__tls": False}
        old.settimeout(60)
        with Rig(tmp_path, **mqtt) as rig:
            rig.start()
            for _ in range(2):
                with old.accept()[0] as line:
                    levels.append(line.recv(4096).partition(b"MQTT")[2][0])
                    line.sendall(unacceptable_version)
    assert levels == [5, 4]


def test_a_warning_under_a_coins_name_is_filed_under_its_ticker():
    assert read_note(b'{"text": "Hacked.", "symbol": "Solana"}', 0).symbol == "SOLUSDT"


def test_the_publisher_in_the_docs_sends_a_note(tmp_path, mosquitto, follower):
    page = (Path(__file__).parents[2] / "docs/reference/daemon.md").read_text("utf-8")
    (script,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    supply = tmp_path / "supply.csv"
    supply.write_text("".join(f"2025-03-0{day},{99 + day}e9\n" for day in range(1, 9)))
    env = {f"MQTT_{name.upper()}": str(value) for name, value in mosquitto.settings().items()}
    subprocess.run([sys.executable, "-c", script, supply], env=os.environ | env, check=True)
    (payload,) = until(lambda: follower.payloads(NOTES))
    assert "+7.0% in 7 days" in read_note(payload.encode(), 0).text


async def test_the_probe_names_what_is_wrong(tmp_path, mosquitto):
    async def probe(**changes):
        settings = MqttSettings(**mosquitto.settings() | changes)
        return await probe_mqtt(settings, Home(tmp_path), "live")

    assert await probe() == f"connected to 127.0.0.1:{mosquitto.port} with TLS"
    for changes, mend in (
        ({"password": "not-the-password"}, "mqtt.username"),
        ({"ca_file": None}, "check mqtt.ca_file"),
        ({"host": "localhost"}, "a name in the broker's certificate"),
        ({"ca_file": "absent.pem"}, "not a readable PEM certificate"),
        ({"port": free_port()}, "check that it runs"),
    ):
        with pytest.raises(KestrelError, match=mend):
            await probe(**changes)


async def test_a_broker_on_this_machine_needs_a_password_only_for_real_money(tmp_path, mosquitto):
    mosquitto.let_strangers("readwrite #")
    settings = MqttSettings(**mosquitto.settings() | {"username": None, "password": None})
    broker = MqttBroker(settings, Home(tmp_path))
    for _ in range(100):
        if exposed := await broker.open_topics("live"):
            break
        await asyncio.sleep(0.1)  # The broker has yet to read its new settings.

    assert exposed == {"signals", "facts", "private"}
    assert await broker.open_topics("paper") == await broker.open_topics("testnet") == set()


@pytest.mark.parametrize(
    ("payload", "said"),
    [
        (b"[]", "one JSON object"),
        (b'{"text": "a", "received": 0}', "received"),
        (b'{"text": " "}', "1 to 1000 characters"),
        (b'{"text": "a", "ttl": "999d"}', "within 90d"),
        (b" " * 20_000, "20000 bytes"),
    ],
    ids=range(5),
)
def test_a_bad_note_is_refused_with_the_cause(payload, said):
    with pytest.raises(InputError, match=said):
        read_note(payload, 0)


def test_a_signal_is_traded_and_a_kept_one_only_if_its_time_shows_it_fresh(
    tmp_path, mosquitto, follower
):
    def publish(symbol, action, **fields):
        sent = {"strategy": MINE, "symbol": symbol, "action": action} | fields
        follower.publish("kestrel/main/signals", json.dumps(sent))

    mqtt = {f"mqtt__{name}": value for name, value in mosquitto.settings().items()}
    with SignalRig(tmp_path / "main", **mqtt) as rig:
        rig.start().until(lambda: statuses(follower) == ["online"])
        follower.publish("kestrel/main/signals", "x" * 5000)
        publish("ONE", "short")
        rig.until_protected("ONEUSDT")
        rig.stop()

        publish("TWO", "short")
        publish("TWO", "short", time=iso(rig.venue.now()))
        publish("ONE", "close")
        rig.start().until(lambda: len(rig.signals()) == 5)

        assert sorted(rig.fates()) == ["approved", "approved", "closed", "malformed", "stale"]
        assert {signal["source"] for signal in rig.signals()} == {"mqtt"}
        assert rig.venue.position("ONEUSDT") == 0


async def test_a_subscription_that_the_broker_refuses_is_named(tmp_path):
    """Mosquitto's acl_file refuses none, so this broker is a script."""

    async def answer(reader, writer):
        await reader.read(4096)
        writer.write(bytes([0x20, 3, 0, 0, 0]))
        packet = (await reader.read(4096))[2:4]
        writer.write(bytes([0x90, 6, *packet, 0, 1, 1, 0x87]))
        await reader.read(4096)
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        settings = MqttSettings(host="127.0.0.1", port=port, tls=False, prefix="k")
        with pytest.raises(DeniedError, match=r"subscribe to k/signals \(Not authorized\)"):
            await MqttBroker(settings, Home(tmp_path)).check_delivery()

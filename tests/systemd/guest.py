"""Runs as root in the virtual machine. One story, so each test goes on from the one before.

The exchange, the model and the alerts' far end are in this process, on the guest's loopback.
"""

import json
import os
import re
import shlex
import subprocess
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import cloudpickle
import httpx
import pytest

from tests.loopback.model import KEY, MODEL, LoopbackModel, faithful
from tests.loopback.venue import LoopbackVenue
from tests.support import daemon
from tests.support.inbox import Inbox
from tests.support.playbooks import turn_on_built_in
from tests.systemd.manual import set_up_steps

assert "kestrel_test" in Path("/proc/cmdline").read_text(), "only for `make test-systemd`"

DAEMON, FEED, CONSOLE = "kestrel@main", "kestrel-feed@main", "kestrel-console@main"
HOME = Path("/var/lib/kestrel/main")
SETTINGS = HOME / "config/kestrel.yaml"
SECRETS, ALERTS = Path("/etc/kestrel/main.secrets"), Path("/etc/kestrel/main.alerts")
BOOKS = Path("/opt/harness/books.pickle")
VENUE_PORT = 8701
HISTORIES = daemon.small_market()
STEP = HISTORIES[0].candles.timeframe

until = partial(daemon.until, seconds=400)


def sh(script, code=0):
    done = subprocess.run(
        ["sh", "-ec", script],
        cwd="/root/kestrel",
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=900,
    )
    assert code in (None, done.returncode), done.stdout
    return done.stdout


def show(unit, name):
    return sh(f"sleep 0.2; systemctl show --value -p {name} {unit}").strip()


def journal(options=""):
    return sh(f"journalctl --sync; journalctl -b -o cat -u {DAEMON} {options}")


def status():
    return json.loads(sh("kestrelctl main status --json", code=None))


def reported():
    return json.loads((HOME / "state/daemon.json").read_text())


def inside(unit, script):
    """As root, so that only the unit's mounts can refuse it."""
    command = f"nsenter -m -t {show(unit, 'MainPID')} sh -c {shlex.quote(script)} && echo done"
    return sh(command, code=None)


def page(port):
    def answer():
        try:
            return httpx.get(f"http://127.0.0.1:{port}/", follow_redirects=True, timeout=30)
        except httpx.TransportError:
            return None

    return until(answer, f"port {port}")


def wait_for_cycle(venue):
    until(lambda: reported()["last_close"] >= venue.now() // STEP * STEP, "the cycle")


def enter(venue):
    """Goes from setup to setup until one is traded, and returns its symbol."""
    for close in sorted({s.time for s in daemon.setups_in(HISTORIES) if s.time > venue.now()}):
        venue.advance_to(close)
        wait_for_cycle(venue)
        if venue.exchange.held():
            return until(venue.stops, "a stop-loss")[0].symbol
    pytest.fail("no setup was traded")


def assert_protected(venue):
    held = sorted(venue.exchange.held())
    assert held
    assert sorted(stop.symbol for stop in venue.stops()) == held


@contextmanager
def restarted(venue):
    """systemd brings the daemon back by itself, and it enters nothing twice."""
    pid, entries = reported()["pid"], len(venue.requests("entry"))
    yield pid
    until(lambda: reported()["pid"] != pid and show(DAEMON, "SubState") == "running", "a restart")
    assert len(venue.requests("entry")) == entries
    assert_protected(venue)


@contextmanager
def spoiled(path, text):
    """Restarts the daemon with `text` in the file, or with no file. Then puts the file back."""
    kept = path.rename(path.with_suffix(".kept"))
    try:
        if text is not None:
            path.write_text(text)
        sh(f"systemctl restart {DAEMON}", code=None)
        yield
    finally:
        kept.replace(path)


def alert(inbox, words):
    """The first new message that has the words."""

    def found():
        texts = (json.loads(body)["message"] for body in inbox.accepted if body)
        return next((text for text in texts if words in text), None)

    return until(found, f"an alert with {words!r}")


@pytest.fixture(scope="module")
def venue():
    """Its books outlive the reboot, as an exchange's do."""
    books = cloudpickle.loads(BOOKS.read_bytes()) if BOOKS.exists() else None
    start = books.now if books else daemon.setups_in(HISTORIES)[0].time - STEP
    venue = LoopbackVenue(HISTORIES, start=start, port=VENUE_PORT)
    if books:
        venue.exchange = venue._gateway.exchange = books
        venue.tapes = books.tapes
    with venue:
        yield venue
    BOOKS.write_bytes(cloudpickle.dumps(venue.exchange))


@pytest.fixture(scope="module")
def far_end():
    with Inbox() as inbox:
        yield inbox


@pytest.fixture
def inbox(far_end):
    far_end.status = 200
    far_end.accepted.clear()
    return far_end


class TestFirstBoot:
    def test_the_machine_has_no_network_device(self):
        assert [path.name for path in Path("/sys/class/net").iterdir()] == ["lo"]

    def test_the_set_up_starts_nothing_until_doctor_passes(self):
        _, units, instance, start = set_up_steps()
        sh(units + instance)
        SETTINGS.write_text("mode: lvie\n")
        sh(start, code=None)
        assert show(DAEMON, "UnitFileState") == "disabled"
        assert not (HOME / "state/binding.json").exists()
        assert {path.stat().st_mode & 0o777 for path in (SECRETS, ALERTS)} == {0o600}

    def test_doctor_gets_the_secrets_and_it_starts_live(self, venue, inbox):
        exchange = {"base_url": venue.url, "sub_account": True, "poll_seconds": 5}
        settings = {
            "mode": "live",
            "exchange": exchange,
            "universe": {"symbols": [history.symbol for history in HISTORIES]},
        }
        SETTINGS.write_text("".join(f"{k}: {json.dumps(v)}\n" for k, v in settings.items()))
        turn_on_built_in(HOME / "rules")
        SECRETS.write_text(
            f"KESTREL_EXCHANGE__API_KEY={venue.key.id}\n"
            f"KESTREL_EXCHANGE__SECRET={venue.key.secret}\n"
            f"KESTREL_ADVISOR__API_KEY={KEY}\n"
        )
        ALERTS.write_text(inbox.apprise_url + "\n")
        said = sh(set_up_steps()[3])
        assert "KESTREL_ALERTS__HEARTBEAT_URL" in said
        assert show(DAEMON, "SubState") == "running"
        assert reported()["mode"] == "live"

    def test_kestrelctl_passes_on_arguments_and_exit_codes(self):
        said = sh("kestrelctl main status --home '$HOME ${USER} %i'", code=2)
        assert "$HOME ${USER} %i is not a Kestrel home" in said
        assert "no instance mian" in sh("kestrelctl mian status", code=2)
        assert "Health" in sh("script -qec 'kestrelctl main status' /dev/null", code=None)
        token = sh("kestrelctl main console --show-token")
        assert sh(f"cat {HOME}/state/console.token").strip() in token
        as_root = f"KESTREL_HOME={HOME} /opt/kestrel/bin/kestrel"
        assert "kestrelctl" in sh(f"{as_root} console --new-token", code=2)
        sh(f"{as_root} backup /root/main.tgz")
        assert not sh(f"find {HOME}/state {HOME}/logs ! -user kestrel")

    def test_it_trades_and_alerts(self, venue, inbox):
        wait_for_cycle(venue)
        alert(inbox, f"Filled {enter(venue)}")
        assert_protected(venue)
        assert "Filled" in journal()
        assert "Filled" not in journal("-p warning")

    def test_no_secret_is_in_the_environment_or_the_journal(self, venue):
        environment = Path(f"/proc/{show(DAEMON, 'MainPID')}/environ").read_text()
        for secret in (venue.key.secret, KEY, ALERTS.read_text().strip()):
            assert secret not in environment + sh("journalctl -b")

    def test_the_feed_serves_and_sees_no_state(self):
        assert page(8720).status_code == 200
        assert show(FEED, "NRestarts") == "0"
        assert "No such file" in inside(FEED, f"ls {HOME}/state")
        assert "Read-only" in inside(FEED, f"touch {HOME}/logs/new")

    def test_the_console_serves_and_sees_no_secret(self):
        sh(f"systemctl enable --now {CONSOLE}")
        assert "token" in page(8750).text.lower()
        assert show(CONSOLE, "NRestarts") == "0"
        seen = inside(CONSOLE, f"cat {SECRETS} /run/credentials/*/secrets")
        assert "KESTREL_" not in seen

    def test_rules_that_are_replaced_as_a_folder_are_taken_and_stay_read_only(self, inbox):
        sh(f"""cd {HOME}; cp -a rules new; sed -i 's/^base: 80/base: 79/' new/threshold.yaml
            mv rules old; mv new rules; rm -r old; systemctl reload {DAEMON}""")
        alert(inbox, "New rules are in force")
        until(lambda: "SIGHUP" in journal())
        for folder in ("rules", "config", "."):
            assert "Read-only" in inside(DAEMON, f"touch {HOME}/{folder}/new")

    def test_it_is_back_after_kill_9_and_the_journal_says_why(self, venue, inbox):
        with restarted(venue) as pid:
            os.kill(pid, 9)
        alert(inbox, "back after a crash")
        assert "status=9/KILL" in journal()

    def test_a_frozen_daemon_shows_as_hung_until_the_watchdog_ends_it(self, venue):
        with restarted(venue) as pid:
            sh(f"kill -STOP {pid}")
            assert until(lambda: (health := status()["health"]) != "ok" and health) == "hung"
        assert "Watchdog timeout" in journal()
        assert "Fatal Python error: Aborted" in journal("-p err")

    def test_broken_yaml_leaves_it_in_safe_mode_with_an_alert(self, venue, inbox):
        with spoiled(SETTINGS, SETTINGS.read_text() + "feed: [\n"):
            assert "kestrel.yaml" in alert(inbox, "Safe mode")
            venue.cancel(*venue.stops()[:1])
            until(lambda: len(venue.stops()) == len(venue.exchange.held()), "the stop-loss")

    def test_a_malformed_secrets_file_is_an_alert_and_an_error_in_the_journal(self, venue, inbox):
        with spoiled(SECRETS, f"{venue.key.secret}\n"):
            message = alert(inbox, "Kestrel is down")
            assert re.search(r"not managed: \w+USDT.*sets nothing", message, re.DOTALL)
            assert venue.key.secret not in message
            assert "sets nothing" in journal("-p err")

    def test_a_missing_secrets_file_is_an_alert_that_waits_for_its_service(self, inbox):
        inbox.status, tries = 500, inbox.tries
        with spoiled(SECRETS, None):
            until(lambda: inbox.tries > tries, "a first try")
            inbox.status = 200
            assert "secrets file in /etc/kestrel is missing" in alert(inbox, "Kestrel is down")
            assert show(DAEMON, "ActiveState") == "failed"

    def test_it_starts_without_the_alerts_file_and_without_logs(self, venue):
        sh(f"systemctl stop {DAEMON}; mv {HOME}/logs /root/logs")
        with spoiled(ALERTS, None):
            assert show(DAEMON, "SubState") == "running"
            sh(f"systemctl stop {DAEMON}; test -s {HOME}/logs/kestrel.log")
            sh(f"rm -r {HOME}/logs; mv /root/logs {HOME}")
        assert_protected(venue)


class TestAfterReboot:
    def test_the_units_are_back_with_the_position(self, venue):
        until(lambda: show(DAEMON, "SubState") == "running", "the daemon")
        until(lambda: venue.requests("positions"), "a look at the positions")
        until(lambda: not reported()["faults"], "the faults to end")
        assert reported()["figures"]["open_positions"] == len(venue.exchange.held())
        assert not venue.requests("entry")
        assert_protected(venue)
        assert page(8720).status_code == 200
        assert "token" in page(8750).text.lower()

    def test_the_close_unit_closes_a_position(self, venue):
        for symbol in venue.exchange.held():
            sh(f"systemctl start kestrel-close-main@{symbol}")
        until(lambda: not venue.exchange.held() and not venue.open_orders(), "all to be closed")

    def test_the_flatten_unit_works_with_the_daemon_stopped(self, venue):
        enter(venue)
        sh(f"systemctl stop {DAEMON}; systemctl start kestrel-flatten@main")
        assert (venue.exchange.held(), venue.open_orders()) == ({}, [])
        assert show(DAEMON, "Result") == "success"
        assert (HOME / "state/halt").exists()

    def test_a_one_shot_that_fails_says_why_as_an_error(self):
        sh("systemctl start kestrel-close-main@MISTYPED", code=1)
        assert "MISTYPEDUSDT" in sh("journalctl --sync; journalctl -p err -t kestrel-main")

    def test_the_audit_of_a_model_gets_its_key(self):
        with LoopbackModel(faithful) as model:
            advisor = {"provider": "openai", "base_url": model.url, "model": MODEL}
            SETTINGS.write_text(f"{SETTINGS.read_text()}advisor: {json.dumps(advisor)}\n")
            sh("kestrelctl main advisor audit --samples 2")
        assert model.requests
        assert all(KEY in str(dict(request.headers)) for request in model.requests)

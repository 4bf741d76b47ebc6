"""`kestrel alert`, with what systemd hands to an OnFailure= unit."""

import os
import subprocess
import sys

import pytest

from kestrel.config.home import lock_home
from tests.support.command import KESTREL, kestrel
from tests.support.daemon import Rig
from tests.support.inbox import Inbox


@pytest.fixture
def rig(tmp_path):
    (credentials := tmp_path / "credentials").mkdir()
    with Inbox() as inbox, Rig(tmp_path / "main", mode="testnet") as rig:
        rig.home.prepare()
        (credentials / "KESTREL_alerts.urls").write_text(inbox.apprise_url + "\n")
        rig.inbox, rig.credentials = inbox, credentials
        yield rig


def alert(rig, status="2"):
    rig.env |= {"CREDENTIALS_DIRECTORY": str(rig.credentials), "MONITOR_EXIT_STATUS": status}
    rig.inbox.accepted.clear()
    return rig.kestrel("alert").returncode, "\n".join(rig.inbox.lines())


def test_it_names_the_position_and_whichever_file_is_broken(rig):
    rig.start().step_to(rig.setups[0].time)
    rig.stop()
    code, told = alert(rig, "243")
    assert code == 0
    assert f"not managed: {rig.setups[0].symbol}" in told
    assert "secrets file in /etc/kestrel is missing" in told

    (rig.home.rules / "threshold.yaml").write_text("base: high\n")
    assert "threshold.yaml:1" in alert(rig)[1]
    rig.home.settings_file.write_text("mode: [\n")
    assert "kestrel.yaml" in alert(rig)[1]
    (rig.credentials / "secrets").write_text("a-pasted-secret\n")
    told = alert(rig)[1]
    assert "sets nothing" in told
    assert "a-pasted-secret" not in told
    rig.home.journal.write_text("junk" * 1000)
    assert "look for open positions" in alert(rig)[1]


def test_a_restart_loop_is_one_alert_and_an_alert_that_was_not_taken_is_a_failure(rig):
    rig.inbox.status = 500
    assert alert(rig, "KILL") == (1, "")
    rig.inbox.status = 200
    assert "systemd restarts it" in alert(rig, "KILL")[1]
    assert alert(rig, "KILL") == (0, "")
    assert "until you start it" in alert(rig)[1]


def test_a_daemon_that_dies_at_every_start_says_so_once_and_again_when_it_runs(rig, monkeypatch):
    rig.env["KESTREL_ALERTS__URLS"] = rig.inbox.apprise_url
    with monkeypatch.context() as broken:
        broken.setitem(sys.modules, "kestrel.daemon.app", None)
        for _ in range(3):
            with pytest.raises(ImportError):
                rig.kestrel("run")
    assert sum("died while starting" in line for line in rig.inbox.lines()) == 1
    rig.start().stop()
    assert rig.inbox.lines()[-1] == "Kestrel is running again."
    assert not rig.home.start_marker.exists()


def test_a_stop_while_it_starts_is_no_death(rig):
    rig.env["KESTREL_ALERTS__URLS"] = rig.inbox.apprise_url
    rig.start(process=True, wait=False).until(rig.home.start_marker.exists)
    assert rig.stop() == 0
    rig.start().stop()
    assert not any("died while starting" in line for line in rig.inbox.lines())


def test_a_failure_that_cannot_be_marked_is_told_and_not_tried_again(rig):
    rig.env["KESTREL_ALERTS__URLS"] = rig.inbox.apprise_url
    rig.home.journal.write_text("This is no database. " * 100)
    rig.home.failure_marker.symlink_to("no/such/folder")
    assert rig.kestrel("run").returncode == 2
    assert any("is not running" in line for line in rig.inbox.lines())
    assert not rig.home.start_marker.exists()


def test_nothing_is_sent_once_the_daemon_is_back(rig):
    with lock_home(rig.home):
        assert alert(rig) == (0, "")


def test_having_no_address_is_a_mistake_that_is_not_tried_again(tmp_path):
    done = kestrel("alert", "--home", tmp_path)
    assert (done.returncode, "nobody was told" in done.stderr) == (2, True)


def test_in_the_journal_each_line_of_a_fatal_error_has_an_errors_level(rig, tmp_path):
    rig.home.settings_file.write_text("mod: live\nexchang: {}\n")
    with (tmp_path / "journal").open("w+") as journal:
        file = os.fstat(journal.fileno())
        env = os.environ | {"JOURNAL_STREAM": f"{file.st_dev}:{file.st_ino}"}
        subprocess.run([*KESTREL, "run", "--home", rig.home.root], env=env, stderr=journal)
        journal.seek(0)
        assert {line[:3] for line in journal} == {"<3>"}

"""The files of systemd/, as systemd itself judges them."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.command import kestrel

FOLDER = Path(__file__).parents[2] / "systemd"
UNITS = sorted(path.name for path in FOLDER.glob("*.service"))


def values(unit, key):
    return re.findall(rf"^{key}=(.*)$", (FOLDER / unit).read_text(), re.MULTILINE)


def analyze(unit, folder, *arguments):
    """On a copy whose program exists on this machine."""
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs systemd-analyze")
    copy = folder / unit.replace("@", "@main")
    copy.write_text((FOLDER / unit).read_text().replace("/opt/kestrel/bin/kestrel", sys.executable))
    command = ["systemd-analyze", *arguments, str(copy)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=60)


def test_there_are_units_for_the_daemon_its_failure_both_sites_and_both_ways_out():
    commands = {values(unit, "ExecStart")[0].split()[1] for unit in UNITS}
    assert commands == {"run", "console", "feed", "halt", "close", "alert"}


@pytest.mark.parametrize("unit", UNITS)
def test_systemd_accepts_the_unit_without_a_remark(unit, tmp_path):
    verdict = analyze(unit, tmp_path, "verify")
    assert verdict.returncode == 0
    assert "kestrel" not in verdict.stdout + verdict.stderr


@pytest.mark.parametrize("unit", UNITS)
def test_the_exposure_is_two_at_most(unit, tmp_path):
    report = analyze(unit, tmp_path, "security", "--offline=true").stdout
    assert float(re.search(r"Overall exposure level for \S+: ([\d.]+)", report)[1]) <= 2.0


@pytest.mark.parametrize("unit", UNITS)
def test_the_command_takes_the_options_that_its_unit_gives(unit):
    _, *arguments = shlex.split(values(unit, "ExecStart")[0])
    assert kestrel(*arguments, "--help").returncode == 0


def test_the_feed_is_another_user_and_is_shown_neither_state_nor_a_secret():
    unit = "kestrel-feed@.service"
    assert values(unit, "DynamicUser") == ["yes"]
    assert values(unit, "TemporaryFileSystem") == ["%S/kestrel:ro"]
    shown = {Path(path).name for path in values(unit, "BindReadOnlyPaths")[0].split()}
    assert shown == {"logs", "config", "rules"}
    assert not values(unit, "(?:User|Group|LoadCredential|BindPaths|StateDirectory)")


def test_the_console_is_given_no_secret_and_reaches_only_loopback():
    unit = "kestrel-console@.service"
    assert not values(unit, "(?:LoadCredential|EnvironmentFile|StateDirectory)")
    assert {"-/etc/kestrel", "-/run/credentials"} < set(
        values(unit, "InaccessiblePaths")[0].split()
    )
    assert values(unit, "ReadWritePaths") == ["%S/kestrel/%i/state"]
    assert values(unit, "IPAddress(?:Deny|Allow)") == ["any", "localhost"]


def test_the_daemon_can_write_to_no_folder_that_holds_its_rules():
    writable = values("kestrel@.service", "(?:StateDirectory|ReadWritePaths)")
    assert [Path(path).name for path in writable] == ["state", "logs"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [(["main"], "Usage"), (["../x", "status"], "Usage"), (["nobodys", "status"], "no instance")],
)
def test_kestrelctl_refuses_what_names_no_instance_and_command(arguments, said):
    done = subprocess.run([FOLDER / "kestrelctl", *arguments], capture_output=True, text=True)
    assert (done.returncode, said in done.stderr) == (2, True)

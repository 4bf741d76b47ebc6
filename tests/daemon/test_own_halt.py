"""A halt that Kestrel set is a fault until it is lifted. The operator's is not."""

import json

import httpx
import pytest

from kestrel.execution.kill_switch import HaltSwitch
from tests.support.daemon import Rig


def seen(rig):
    status = json.loads(rig.kestrel("status", "--json").stdout)
    return status["health"], list(status["faults"]), status["halted"]


def healthz(rig):
    return httpx.get(f"{rig.daemon_status().monitor}/healthz", trust_env=False, timeout=60).text


def test_a_halt_for_want_of_a_stop_stands_as_a_fault_across_a_restart_until_resumed(tmp_path):
    with Rig(tmp_path, mode="testnet") as rig:
        reason = f"no stop could be placed on {rig.setups[0].symbol}"
        rig.start().venue.inject("refuse", on="stop", times=None, code="margin")
        rig.step_to(rig.setups[0].time)
        rig.until(lambda: "halt" in rig.daemon_status().faults)
        rig.stop()
        assert seen(rig) == ("stopped", ["halt"], reason)

        rig.start(forked=True)
        assert seen(rig) == ("degraded", ["halt"], reason)
        assert "degraded" in healthz(rig)

        rig.kestrel("resume")
        rig.kestrel("halt", "--reason", "kestrel\tholiday")
        assert seen(rig)[:2] == ("ok", [])
        rig.until(lambda: "degraded" not in healthz(rig))


@pytest.mark.parametrize("written", ["", "holiday", "holiday\ndrawdown of 10.3%\n"])
def test_a_halt_is_known_as_kestrels_own_whatever_was_in_the_file(tmp_path, written):
    switch = HaltSwitch(tmp_path / "halt", own=True)
    switch.path.write_text(written)
    assert not switch.fault()
    switch.halt("a new cause")
    assert "a new cause" in switch.fault()
    assert "holiday" not in switch.fault()

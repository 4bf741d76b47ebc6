"""Setups that are blocked: the funnel, the fault and the explanation."""

import json
from dataclasses import replace

from kestrel.domain.decision import Decision
from kestrel.domain.ruling import Outcome
from kestrel.domain.times import MINUTE, iso
from kestrel.integrations.notices import BlockedWatch
from kestrel.reports.explain import MEANINGS
from kestrel.rules.limits import CHECKS, Limits
from tests.support.alerts import KeptAlerts
from tests.support.builders import a_setup
from tests.support.daemon import Rig
from tests.support.records import a_decision


def faults_after(*limits):
    """A limit is one of a close of its own. None is a setup that the advisor vetoed."""
    decisions = [
        replace(a_decision(time=time), limit=limit)
        if limit in (None, "min_order")
        else Decision(a_setup(time=time), Outcome.BLOCKED, "", limit)
        for time, limit in enumerate(limits)
    ]
    BlockedWatch(alerts := KeptAlerts(), decisions)
    return list(alerts.faults)


def test_only_a_run_of_blocks_that_no_market_causes_is_a_fault():
    stale, small = "stale_data", "min_order"
    assert faults_after(*["max_positions"] * 9) == []
    assert faults_after(stale, stale, None, stale, stale) == []
    assert faults_after(stale, "outranked", stale, stale) == ["blocked: stale_data"]
    assert faults_after(small, None, small, None, small) == ["blocked: min_order"]


def test_one_slow_close_is_no_fault_and_an_entry_ends_one():
    watch = BlockedWatch(alerts := KeptAlerts())
    small = replace(a_decision(), limit="min_order")
    for time in (1, 1, 1, 2, 3):
        assert not alerts.faults
        watch.on_decision(replace(small, setup=a_setup(time=time)), 1)
    assert alerts.faults
    watch.on_decision(replace(a_decision(), plan=object()), None)
    assert not alerts.faults


def test_every_limit_has_a_meaning_that_names_a_real_key():
    assert CHECKS.keys() <= MEANINGS.keys()
    keys = {why.partition(" of {}")[0].split()[-1] for why in MEANINGS.values() if "{}" in why}
    assert keys <= Limits.model_fields.keys()


def test_stale_setups_degrade_health_across_a_restart_and_each_can_be_explained(tmp_path):
    with Rig(tmp_path) as rig:
        rig.start()
        times = sorted({setup.time for setup in rig.setups})[:3]
        for time in times:
            rig.step_to(time + 10 * MINUTE)
        assert list(rig.daemon_status().faults) == ["blocked: stale_data"]
        rig.stop()
        rig.start()
        status = json.loads(rig.kestrel("status", "--json").stdout)
        funnel, last = status["funnel"], status["blocked"][-1]
        assert (status["health"], funnel["asked"]) == ("degraded", 0)
        assert funnel["blocked"]["stale_data"] == funnel["setups"] > 0
        assert f"{funnel['setups']} stale_data), 0 asked" in rig.kestrel("status").stdout
        told = rig.kestrel("explain", last["id"]).stdout
        assert "stale_data: it was older than max_data_age_seconds of" in told
        first = rig.setups[0]
        by_symbol = rig.kestrel("explain", first.symbol.lower(), "--at", iso(first.time), "--json")
        assert json.loads(by_symbol.stdout)["decision"]["setup"]["time"] == first.time
        for nothing in ("ETH", "%", "0", "9" * 30):
            refused = rig.kestrel("explain", nothing)
            assert (refused.returncode, "There is no" in refused.stderr) == (2, True)

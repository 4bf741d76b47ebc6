import json

from kestrel.advisor.alerts import AdviceAlerts
from kestrel.domain.context import make_note
from kestrel.domain.ruling import Advice, Cause
from kestrel.market.recorded import SteppedClock
from tests.loopback.model import Completion, reply
from tests.support.advising import question
from tests.support.alerts import KeptAlerts
from tests.support.builders import BAR, T0, a_ruling, shipped_book


def watched(causes):
    watch = AdviceAlerts(alerts := KeptAlerts(), [], lambda names: None)
    for cause in causes:
        watch.see(Advice("m", a_ruling(), cause, artefact=None if cause else "key"))
    return alerts


def test_a_run_of_failures_alerts_once_however_it_flickers_and_again_after_a_recovery():
    run = [Cause.UNREACHABLE, Cause.INVALID, Cause.STALE]
    assert watched([*run[:2], None] * 50).told == []
    assert len(watched([*run, None] * 50).told) == 1
    assert watched([*run, None, None, None]).faults == {}
    assert len(watched([*run, None, None, None, *run]).told) == 2


def test_a_rising_share_of_abstentions_alerts_once_and_clears_when_it_falls():
    assert watched([Cause.SPLIT_RULING, None, None, None] * 50).told == []
    wavering = [Cause.SPLIT_RULING, None, Cause.NARROW_LEAD, None, None] * 50
    assert len(watched(wavering).told) == 1
    assert watched(wavering + [None] * 20).faults == {}


def test_the_budgets_alert_is_cleared_by_the_next_ruling():
    assert len(watched([Cause.BUDGET] * 50 + [None] + [Cause.BUDGET] * 50).told) == 2


async def test_a_new_served_name_alerts_once_even_across_a_restart(rig):
    for number, name in enumerate(["m-1", "m-1", "m-2", "m-1", "m-2"]):
        rig.model.script = lambda r, name=name: Completion(json.dumps(reply(r)), model=name)
        async with rig.daily(samples=1) as advisor:
            await advisor.rule(question(number), shipped_book())
    assert len(rig.alerts.told) == 1
    assert "answers as m-2, where it was m-1" in rig.alerts.told[0]


async def test_an_alarming_note_escalates_under_a_model_and_under_the_rubric(rig):
    notes = (make_note(T0, T0 + 1, "BTC", "wire", "The bridge was hacked."),)
    for provider in ("openai", "rubric"):
        async with rig.daily(provider=provider) as advisor:
            advice = await advisor.rule(question(0, notes=notes), shipped_book())
            assert advice.cause is Cause.ALARMING_NOTE


async def test_a_model_that_is_always_too_slow_alerts(rig):
    clock = SteppedClock(T0)

    def slow(request):
        clock.time += BAR
        return reply(request)

    rig.model.script = slow
    async with rig.daily(clock, samples=1) as advisor:
        for number in range(3):
            await advisor.rule(question(number), shipped_book())
    assert (rig.calls, len(rig.alerts.told)) == (3, 1)
    assert "went stale" in rig.alerts.told[0]

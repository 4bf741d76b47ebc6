"""Readings by code and by model, and the vetoes that hold whatever the ruling says."""

import json
import shutil

import pytest
import yaml

import kestrel as public
from kestrel.config.home import DEFAULTS
from kestrel.domain.errors import InputError
from kestrel.domain.ruling import Action, Outcome, Question
from kestrel.domain.setup import Side
from kestrel.rules.book import RuleBook
from kestrel.rules.judge import judge_setup
from kestrel.rules.rubric import Rubric
from tests.loopback.model import Http, says
from tests.support.advising import advise
from tests.support.bench import Bench
from tests.support.builders import BAR, T0, a_ruling, a_setup, first_book
from tests.support.command import kestrel

AGAINST = {"trend_4h": -3.0}
LINE = "Rubric: reading trend is bad, which is a veto"


def reading(fact="trend_4h", by="code", veto=True, **more):
    values = [
        {"value": "good", "at_least": 1, "points": 3},
        {"value": "fair", "at_least": -1, "points": -2},
        {"value": "bad", "points": -8, "veto": veto},
    ]
    return {"by": by, "fact": fact, "question": "How is it?", "values": values} | more


def book(by="code", **rubric):
    rubric = Rubric.model_validate({"readings": {"trend": reading(by=by)}} | rubric)
    return RuleBook(**first_book().model_dump() | {"rubric": rubric})


def rules_in(folder, **rubric):
    rules = shutil.copytree(DEFAULTS / "rules", folder)
    (rules / "rubric.yaml").write_text(yaml.safe_dump(rubric) + "...\n")
    return rules


async def decide(rig, rules, setup, script=None, **more):
    rig.model.script = script or says()
    async with rig.replay() as advisor:
        advice = await advisor.rule(Question(setup, **more), rules)
    return advice, judge_setup(rules, advice, setup, 0)


async def test_a_veto_by_code_rules_with_no_call(rig):
    advice, verdict = await decide(rig, book(), a_setup(facts=AGAINST))
    assert (advice.model, rig.calls) == ("rubric", 0)
    assert (verdict.outcome, verdict.lines) == (Outcome.VETOED, (LINE,))


async def test_a_reading_by_code_is_not_asked_and_its_points_cap_the_delta(rig):
    advice, _ = await decide(rig, book(), a_setup(facts={"trend_4h": 0.0}))
    request = rig.model.requests[0]
    assert (request.readings, "readings" in request.schema["properties"]) == ({}, False)
    assert (advice.ruling.readings, advice.ruling.score_delta) == ({"trend": "fair"}, -2)


@pytest.mark.parametrize(
    ("trend", "said", "counts", "outcome"),
    [
        (2.0, "good", "good", Outcome.APPROVED),
        (2.0, "bad", "bad", Outcome.VETOED),
        (0.0, "good", "fair", Outcome.APPROVED),
        (-3.0, "good", "bad", Outcome.VETOED),
        (-3.0, "insufficient", "bad", Outcome.ESCALATED),
    ],
)
async def test_where_both_can_read_the_less_favourable_counts(rig, trend, said, counts, outcome):
    setup, script = a_setup(facts={"trend_4h": trend}), says(values={"trend": said})
    advice, verdict = await decide(rig, book("model"), setup, script)
    assert (advice.ruling.action, advice.ruling.readings) == (Action.PROCEED, {"trend": counts})
    assert (verdict.outcome, LINE in verdict.lines) == (outcome, outcome is Outcome.VETOED)


@pytest.mark.parametrize(
    ("changes", "outcome"),
    [
        ({}, Outcome.VETOED),
        ({"playbook": "fade"}, Outcome.APPROVED),
        ({"counter_signal": True}, Outcome.APPROVED),
    ],
)
async def test_the_rubric_differs_by_playbook_and_for_counter_signals(rig, changes, outcome):
    rules = book(
        playbooks={"fade": {"without": ["trend"]}},
        counter_signal={"readings": {"trend": reading(veto=False)}},
    )
    _, verdict = await decide(rig, rules, a_setup(score=95, facts=AGAINST, **changes))
    assert verdict.outcome is outcome


@pytest.mark.parametrize(
    ("side", "directional", "value"),
    [(Side.LONG, True, "good"), (Side.SHORT, True, "bad"), (Side.SHORT, False, "good")],
)
async def test_a_reading_rests_on_any_named_fact(rig, side, directional, value):
    rules = book(readings={"flow": reading("whale_flow", directional=directional)})
    advice, _ = await decide(rig, rules, a_setup(side=side), facts={"whale_flow": 2.5})
    assert advice.ruling.readings == {"flow": value}
    assert "\nWhale flow: 2.5\n" in advice.brief


async def test_the_brief_shows_the_listed_facts_alone_where_they_are_known(rig):
    rules = book(facts=["fear_greed", "stablecoin_supply", "breadth", "funding"])
    facts = {"stablecoin_supply": 1.5e11, "stablecoin_change": 1.2, "taker_flow": 3.0}
    advice, _ = await decide(rig, rules, a_setup(), facts=facts)
    assert "Stablecoin supply: +1.20% over 7 days" in advice.brief
    assert "Fear and greed" not in advice.brief
    assert "Taker" not in advice.brief


async def test_the_model_is_told_what_code_makes_of_the_operators_own_fact(rig):
    rules = book(readings={"trend": reading(), "flows": reading("etf_flow")})
    advice, _ = await decide(rig, rules, a_setup(), facts={"etf_flow": 0})
    assert advice.brief.endswith("\nReadings taken by code: flows fair")


async def test_a_veto_by_code_is_not_taken_for_a_recovery_of_the_model(rig):
    rig.model.script = lambda request: Http(400)
    async with rig.daily() as advisor:
        for n in range(5):
            setup = a_setup(time=T0 + n * BAR, facts=AGAINST if n % 2 else {})
            await advisor.rule(Question(setup), book())
    assert "failed 3 times in a row" in "".join(rig.alerts.told)


def test_the_public_judge_holds_a_veto():
    ruling = a_ruling(readings={"trend": "bad"})
    rules = book(counter_signal={"without": ["trend"]})
    assert public.judge(rules, ruling, Side.LONG, 100).lines == (LINE,)
    assert public.judge(rules, ruling, Side.LONG, 100, counter_signal=True).outcome == "approved"


@pytest.mark.parametrize(
    "more", [{"facts": {"trend_4h": -3}}, {"readings": {"trend": {"value": "bad"}}}]
)
def test_rules_try_holds_a_veto(tmp_path, more):
    reply = {"ruling": "PROCEED", "reason": "Fine.", "score_delta": 0, "confidence": 1} | more
    case = {"side": "long", "score": 100, "entry": 100, "stop": 95, "reply": reply} | more
    (tmp_path / "cases").write_text(json.dumps(case))
    rules = rules_in(tmp_path / "rules", readings={"trend": reading()})
    shown = kestrel("rules", "try", "--cases", tmp_path / "cases", "--rules", rules).stdout
    assert shown == f"vetoed           case 1: {LINE}\n"


async def test_explain_and_rules_diff_name_the_reading(rig, tmp_path):
    bench = Bench(rig.home.state)
    bench.book = book("model")
    async with rig.replay() as advisor:
        bench.clock.time = T0
        bench.script.found = [a_setup("AUSDT", facts=AGAINST), a_setup("BUSDT")]
        await advise(bench, advisor).engine.cycle(T0, bench.book)
    bench.journal.flush()
    shown = kestrel("explain", 1, "--home", rig.home.root).stdout
    assert "PROCEED → vetoed  (bad is marked `veto`)" in shown
    assert "confidence gate" not in shown

    stricter = reading()
    stricter["values"][0]["at_least"], stricter["values"][1]["at_least"] = 4, 3
    rules = rules_in(tmp_path / "edited", readings={"trend": stricter})
    shown = kestrel("rules", "diff", rules, "--home", rig.home.root).stdout
    assert f"BUSDT      long   approved → vetoed; {LINE}" in shown


@pytest.mark.parametrize(
    ("rubric", "mistake"),
    [
        ({"readings": {"a": reading("Trend 4h")}}, "is not a fact's name"),
        ({"readings": {"a": reading("notes")}}, "code cannot read notes"),
        ({"readings": {"a": reading("stablecoin_supply", "model")}}, "it tells the date"),
        ({"readings": {"a": reading(directional=True)}}, "not a named fact"),
        ({"counter_signal": {"without": ["trned"]}}, "there is no reading 'trned'"),
    ],
)
def test_a_rubric_that_could_not_work_is_refused(tmp_path, rubric, mistake):
    rules = rules_in(tmp_path / "rules", **{"readings": {"trend": reading()}} | rubric)
    with pytest.raises(InputError, match=rf"rubric.yaml:\d+: .*{mistake}"):
        public.load_rule_book(rules)

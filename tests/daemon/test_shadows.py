import json

from kestrel.journal.advisor_state import spent_today
from kestrel.journal.database import read_journal
from kestrel.journal.results import answers_since
from tests.loopback.model import Http, LoopbackModel, says
from tests.support.daemon import Rig
from tests.support.shadows import shadow_env


def answers(rig, name):
    with read_journal(rig.home.journal) as database:
        return [answer for answer in answers_since(database) if answer.shadow == name]


def work(rig, closes):
    for close in closes:
        rig.step_to(close)


def test_a_hung_shadow_holds_up_no_cycle_and_no_other_and_changes_no_record(tmp_path):
    with Rig(tmp_path / "alone", model=says(), lessons__enabled=False) as alone:
        closes = sorted({setup.time for setup in alone.setups})[:4]
        work(alone.start(), closes)
    with (
        LoopbackModel(lambda request: hung.closing.wait() and Http(503)) as hung,
        LoopbackModel(says("VETO")) as other,
        Rig(tmp_path / "shadowed", model=says(), lessons__enabled=False) as rig,
    ):
        rig.env |= shadow_env("hung", hung, timeout_seconds=3600)
        rig.env |= shadow_env("other", other) | {"KESTREL_SHADOWS__FREE__PROVIDER": "rubric"}
        # No call to `hung` ever ends, so a cycle that waited for one would never finish.
        work(rig.start(), closes)
        rig.until(lambda: len(answers(rig, "other")) == len(answers(rig, "free")) > 1)
        rig.until(lambda: hung.requests)
        shown = rig.kestrel("report")
        card = json.loads(rig.kestrel("report", "--json").stdout)
        rig.stop()

        assert not answers(rig, "hung")
        assert unsigned(rig) == unsigned(alone) != []
        assert card["shadows"]["other"]["answered"] > 1
        assert card["shadows"]["other"]["skill"]["sign"] == "too_few_to_tell"
        assert "other (loopback-model)" in shown.stdout
        with read_journal(rig.home.journal) as database:
            assert spent_today(database).calls == len(rig.model.requests)


def unsigned(rig):
    """Each home has a key of its own."""
    return [{k: v for k, v in record.items() if k != "sig"} for record in rig.records()]


def test_a_shadows_budget_outlasts_a_restart_and_one_that_hangs_is_written_off(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("kestrel.engine.shadows.PATIENCE_SECONDS", 2)
    with (
        LoopbackModel() as poor,
        LoopbackModel(lambda request: hung.closing.wait() and Http(503)) as hung,
        Rig(tmp_path) as rig,
    ):
        rig.env |= shadow_env("poor", poor, budget__calls=1) | shadow_env("hung", hung)
        closes = sorted({setup.time for setup in rig.setups})
        work(rig.start(), closes[:2])
        rig.until(lambda: any(answer.answered for answer in answers(rig, "poor")))
        rig.stop()
        before = len(answers(rig, "poor"))
        work(rig.start(), closes[2:5])
        rig.until(lambda: len(answers(rig, "poor")) > before and answers(rig, "hung"))

        assert len(poor.requests) == 1
        assert answers(rig, "poor")[-1].cause == "budget_spent"
        assert answers(rig, "hung")[0].failed
        rig.until_logged("No answer from the shadow poor: the budget of 1 calls is spent")

import asyncio
import json
from shutil import copytree

import pytest

from kestrel.advisor.rubric import RubricAdvisor
from kestrel.engine import shadows
from kestrel.journal.results import decided
from kestrel.rules.readings import vetoed_in_code
from tests.loopback.model import KEY, Http, LoopbackModel, reply, says
from tests.support.builders import shipped_book
from tests.support.replays import PRICED, SMALL, impressionable, outputs, replay, simulated, summary
from tests.support.shadows import shadow_env

TRADING = "trades.csv", "decisions.jsonl"


@pytest.fixture
def use_shadow(monkeypatch):
    def use(name, model, **settings):
        for key, value in shadow_env(name, model, **settings).items():
            monkeypatch.setenv(key, value)

    return use


def trading(folder):
    return [outputs(folder)[name] for name in TRADING]


async def results_not_vetoed_in_code():
    async with simulated(SMALL, RubricAdvisor()) as run:
        return [
            (decision.setup, result.r if result else None)
            for decision, result in decided(run.database)
            if not vetoed_in_code(shipped_book().rubric, decision.setup, decision.facts)
        ]


def test_shadows_change_no_byte_of_the_trades_or_the_log_even_with_the_live_models_name(
    data, tmp_path, paid, use_model, use_shadow
):
    with (
        LoopbackModel(impressionable) as live,
        LoopbackModel(says("VETO")) as twin,
        LoopbackModel(lambda request: hung.closing.wait() and Http(503)) as hung,
    ):
        use_model(live)
        use_shadow("twin", twin, **PRICED)
        use_shadow("hung", hung, timeout_seconds=0.2, retries=0)
        done = replay(data, tmp_path)
        first, asked = outputs(tmp_path), len(twin.requests)
        again = replay(data, tmp_path)

    assert (done.returncode, again.returncode) == (0, 0), done.stderr
    assert trading(tmp_path) == trading(paid.folder) == [first[name] for name in TRADING]
    assert len(live.requests) == len(paid.requests)
    assert len(twin.requests) == asked
    assert {r.brief for r in live.requests if r.is_ruling} <= {r.brief for r in twin.requests}
    card, alone = summary(tmp_path), summary(paid.folder)
    assert card["shadows"]["twin"]["cost"] > 0
    assert (card["model_cost"], card["comparisons"]) == (alone["model_cost"], alone["comparisons"])
    assert card["shadows"]["hung"]["failure_rate"] == 1
    assert "The shadow hung is scored without" in done.stdout
    assert KEY.encode() not in b"".join(outputs(tmp_path).values())


def test_a_shadow_is_asked_once_about_every_setup_and_its_skill_adds_up(data, tmp_path, use_shadow):
    def likes_shorts(request):
        return reply(request, "PROCEED" if "short" in request.line("Setup").lower() else "VETO")

    with LoopbackModel(likes_shorts) as model:
        use_shadow("shorts", model, instructions="Prefer shorts.", knowledge_cutoff="2025-01-12")
        done = replay(data, tmp_path, "--json")

    card, setups = json.loads(done.stdout), asyncio.run(results_not_vetoed_in_code())
    shadow, known = card["shadows"]["shorts"], [(s, r) for s, r in setups if r is not None]
    shorts = [r for setup, r in known if setup.side == "short"]
    assert card["decisions"] < len(setups) == shadow["answered"] == len(model.requests)
    assert all("Prefer shorts." in request.system for request in model.requests)
    skill = sum(shorts) / len(shorts) - sum(r for _, r in known) / len(known)
    assert shadow["skill"]["value"] + shadow["side"]["value"] == pytest.approx(skill, abs=2e-4)
    split = [shadow[f"skill_{when}_cutoff"]["count"] for when in ("before", "after")]
    assert 0 < min(split) < sum(split) == shadow["skill"]["count"] == len(shorts)


def test_each_shadow_has_max_calls_to_itself_and_goes_on_where_it_stopped(
    data, tmp_path, use_shadow
):
    with LoopbackModel() as one, LoopbackModel() as two:
        use_shadow("one", one)
        use_shadow("two", two)
        short = replay(data, tmp_path, "--max-calls", 7)
        assert (short.returncode, len(one.requests), len(two.requests)) == (0, 7, 7)
        assert "as --max-calls was reached" in short.stdout
        assert summary(tmp_path)["shadows"]["one"]["failure_rate"] == 0

        assert "were not frozen" in replay(data, tmp_path, "--frozen-only").stdout
        assert len(one.requests) == 7

        assert "is scored without" not in replay(data, tmp_path).stdout
        assert len(one.requests) == summary(tmp_path)["shadows"]["one"]["answered"]


def test_a_shadow_that_is_down_is_given_up(data, tmp_path, use_shadow):
    with LoopbackModel(lambda request: Http(503)) as model:
        use_shadow("down", model, retries=0, concurrency=1)
        replay(data, tmp_path)

    assert len(model.requests) == 20 < summary(tmp_path)["shadows"]["down"]["failed"]


def test_one_long_failure_is_not_the_end_and_a_refused_key_is_called_the_shadows(
    data, tmp_path, use_shadow, monkeypatch
):
    monkeypatch.setattr(shadows, "_LONGEST_SILENCE", 0)
    with LoopbackModel(lambda r: reply(r) if 0 < r.number < 5 else Http(401)) as model:
        use_shadow("big", model, concurrency=1)
        shown = replay(data, tmp_path).stdout

    assert (summary(tmp_path)["shadows"]["big"]["answered"], len(model.requests)) == (4, 8)
    assert "1. big (loopback-model)" in shown
    assert "check the key in KESTREL_SHADOWS__BIG__API_KEY" in shown


def test_the_advisors_knowledge_cutoff_splits_a_replay(data, tmp_path, paid, use_model):
    copytree(paid.folder / "home", tmp_path / "home")
    with LoopbackModel() as model:
        use_model(model, knowledge_cutoff="2025-01-11")
        replay(data, tmp_path, "--max-calls", 0)

    comparisons = summary(tmp_path)["comparisons"]
    split = [comparisons["knowledge_cutoff"][f"{w}_model"]["count"] for w in ("before", "after")]
    assert 0 < min(split) < sum(split) == comparisons["advisor"]["model"]["count"]
    assert trading(tmp_path) == trading(paid.folder)
    assert not any("may have been trained" in caveat for caveat in summary(tmp_path)["caveats"])

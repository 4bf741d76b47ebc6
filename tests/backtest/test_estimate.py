import json
from shutil import copytree

import pytest

from tests.loopback.model import LoopbackModel, faithful
from tests.support.command import kestrel
from tests.support.lessons import a_study
from tests.support.replays import replay, summary
from tests.support.shadows import shadow_env


def estimate(data, folder, *options):
    return kestrel("replay", "--estimate", "--data", data, "--home", folder / "home", *options)


def test_it_makes_no_call_and_comes_close_to_the_calls_that_are_then_made(
    data, tmp_path, use_model, monkeypatch
):
    def answer(request):
        return faithful(request) if request.is_ruling else a_study(request)

    with LoopbackModel(answer) as model, LoopbackModel() as other:
        use_model(model)
        for name, value in shadow_env("other", other).items():
            monkeypatch.setenv(name, value)
        before = json.loads(estimate(data, tmp_path, "--json").stdout)
        shown = estimate(data, tmp_path, "--max-calls", 3).stdout
        assert (model.requests, other.requests, list(tmp_path.iterdir())) == ([], [], [])
        replay(data, tmp_path)
        after = json.loads(estimate(data, tmp_path, "--json").stdout)

    own = [before["askers"][name] for name in ("advisor", "learner")]
    assert sum(asker["calls"] for asker in own) == pytest.approx(len(model.requests), rel=0.15)
    assert before["askers"]["shadows.other"]["calls"] == len(other.requests)
    assert before["calls"] < before["most_calls"] > summary(tmp_path)["model_calls"]
    assert all(0 < asker["cost"] < asker["cost_if_longest"] for asker in own)
    assert before["cost"] is None
    assert f"about {before['calls']:,} calls" in shown
    priced = sum(asker["cost"] for asker in own)
    assert f"costing {priced:,.2f} where a price is set). No call" in shown
    assert "no price is set" in shown
    assert "That is over --max-calls (3)" in shown
    assert (after["calls"], after["cost"]) == (0, 0)


def test_frozen_answers_are_free_and_the_rubric_costs_nothing(data, tmp_path, paid, use_model):
    assert "calls no model" in estimate(data, tmp_path).stdout
    copytree(paid.folder / "home", tmp_path / "home")
    with LoopbackModel() as model:
        use_model(model)
        assert "more are frozen, and free" in estimate(data, tmp_path).stdout


def test_only_an_estimate_needs_no_out(data):
    assert "--out" in kestrel("replay", "--data", data).stderr

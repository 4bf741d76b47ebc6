import json
import os
import re
import signal
import subprocess
import threading
from shutil import copytree

import pytest

from tests.loopback.model import Http, LoopbackModel
from tests.support.command import KESTREL
from tests.support.replays import impressionable, outputs, records, replay, summary


@pytest.fixture
def model(use_model):
    with LoopbackModel(impressionable) as model:
        use_model(model)
        yield model


def test_it_says_what_it_may_spend_and_a_second_replay_is_free(data, tmp_path, model, paid):
    copytree(paid.folder / "home", tmp_path / "home")
    calls = len(paid.requests)

    again = replay(data, tmp_path, "--max-calls", 0)

    assert calls <= int(re.match(r"This replay may need up to (\d+) calls", paid.stderr)[1])
    assert f"This run made {calls} calls." in paid.stderr
    assert summary(tmp_path)["model_calls"] == calls
    assert (again.returncode, len(model.requests), outputs(tmp_path)) == (
        0,
        0,
        outputs(paid.folder),
    )
    assert {path.name for path in (tmp_path / "home").glob("*/*")} == {"artefacts"}


def test_a_spent_budget_stops_it_and_resuming_pays_for_nothing_twice(data, tmp_path, model, paid):
    runs = 1
    while (done := replay(data, tmp_path, "--max-calls", 25)).returncode:
        assert (done.returncode, "--max-calls sets" in done.stderr) == (1, True)
        assert len(model.requests) <= 25 * runs < 25 * 10
        assert not list((tmp_path / "out").iterdir())
        runs += 1

    assert runs > 1
    assert len(model.requests) == len(paid.requests)
    assert outputs(tmp_path) == outputs(paid.folder)


@pytest.mark.parametrize("what", ["ruling", "study"])
def test_an_outage_is_no_decision_and_spares_the_earlier_outputs(data, tmp_path, model, what):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/trades.csv").write_text("an earlier run")
    model.script = lambda r: Http(503) if r.is_ruling == (what == "ruling") else impressionable(r)

    done = replay(data, tmp_path)

    assert done.returncode == 1
    assert f"Stopped at a {what} of 2025-01-" in done.stderr
    assert "503" in done.stderr
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["an earlier run"]


def test_a_damaged_answer_stops_it_and_is_named(data, tmp_path, model, paid):
    home = copytree(paid.folder / "home", tmp_path / "home")
    damaged = min(home.glob("state/artefacts/??/*.json"))
    damaged.write_text("x")

    done = replay(data, tmp_path)

    assert (done.returncode, model.requests) == (1, [])
    assert f"{damaged} was damaged" in done.stderr
    assert not list((tmp_path / "out").iterdir())


def test_ctrl_c_keeps_what_was_paid_for(data, tmp_path, model):
    midway = threading.Event()

    def stalling(request):
        if request.number >= 6:
            midway.set()
            model.closing.wait()
        return impressionable(request)

    model.script = stalling
    places = "--data", data, "--out", tmp_path / "out", "--home", tmp_path / "home"
    process = subprocess.Popen(
        [*KESTREL, "replay", "--stable", *places],
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"KESTREL_ADVISOR__CONCURRENCY": "1"},
        # A shell starts its background jobs deaf to Ctrl-C, and their children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    with process:
        reached = midway.wait(120)
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=120)[1]
    assert (reached, process.returncode) == (True, 130)
    assert said.splitlines()[-1].startswith("Interrupted.")
    assert "Traceback" not in said
    answered, model.script = {request.brief for request in model.requests[:6]}, impressionable
    model.requests.clear()

    assert replay(data, tmp_path, "--stable").returncode == 0

    assert len(model.requests) == summary(tmp_path)["model_calls"] - 6
    assert not answered & {request.brief for request in model.requests}


def test_frozen_only_makes_no_call_and_lists_what_is_missing(data, tmp_path, model):
    replay(data, tmp_path, "--until", "2025-01-12", "--no-lessons")
    calls, earlier = len(model.requests), outputs(tmp_path)
    assert all(request.is_ruling for request in model.requests)

    whole = replay(data, tmp_path, "--until", "2025-01-12", "--no-lessons", "--frozen-only")
    longer = replay(data, tmp_path, "--frozen-only")

    assert (whole.returncode, longer.returncode, len(model.requests)) == (0, 1, calls)
    assert "Missing: the study of 2025-01-" in longer.stdout
    assert "frozen answers missing" in longer.stdout
    assert outputs(tmp_path) == earlier
    missing = json.loads((tmp_path / "out/incomplete/summary.json").read_text())[
        "missing_artefacts"
    ]
    rulings = [entry["time"] for entry in missing if entry["missing"] == "ruling"]
    assert min(rulings) >= "2025-01-12"


@pytest.mark.parametrize("flag", [True, False])
def test_stable_draws_one_sample_and_owns_up_to_it(data, tmp_path, model, monkeypatch, flag):
    monkeypatch.delenv("KESTREL_ADVISOR__INPUT_PRICE")
    monkeypatch.delenv("KESTREL_ADVISOR__OUTPUT_PRICE")
    monkeypatch.setenv("STABLE_PROMPT_TIME", "0" if flag else "1")

    done = replay(data, tmp_path, "--until", "2025-01-11", "--no-lessons", *["--stable"] * flag)

    assert len(model.requests) == sum(bool(r["artefact"]) for r in records(tmp_path))
    assert {(r.body["temperature"], "seed" in r.body) for r in model.requests} == {(0, True)}
    assert b"no quorum" in outputs(tmp_path)["report.html"]
    assert "counts as free" in done.stdout

"""`kestrel compare` and `kestrel explain`, on replays' folders and on homes."""

import asyncio
import csv
import json
from contextlib import closing
from pathlib import Path
from shutil import copytree
from statistics import fmean

import pytest

from kestrel.advisor.rubric import RubricAdvisor
from kestrel.backtest.replay import read_recording
from kestrel.backtest.simulation import Period, Simulation
from kestrel.cli.compare import advisor_of
from kestrel.config.home import Home
from kestrel.domain.fills import PaperSettings
from kestrel.journal import queries
from kestrel.journal.database import read_journal
from kestrel.reports.explain import explain
from tests.support.builders import shipped_book
from tests.support.command import kestrel
from tests.support.replays import outputs, records, replay, summary

OLD_HOME = Path(__file__).parents[1] / "promises/homes/0.1.0"


def compared(a, b, *options):
    return json.loads(kestrel("compare", a, b, "--json", *options).stdout)


@pytest.fixture(scope="module")
def free(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("free")
    replay(data, folder)
    return folder


def test_two_replays_are_paired_on_the_setups_that_both_were_asked_about(free, paid):
    both = compared(free / "out", paid.folder / "out")

    def asked(folder):
        return {(r["time"], r["symbol"]) for r in records(folder)}

    rows = list(csv.DictReader(outputs(free)["setups.csv"].decode().splitlines()))
    traded = [float(row["r"]) for row in rows if row["outcome"] == "approved"]
    assert both["shared_setups"] == summary(free)["results"]
    assert sum(both["agreement"].values()) == len(asked(free) & asked(paid.folder))
    assert both["agreement"]["only_a"] > 0
    assert both["comparisons"]["trades"]["a"]["value"] == pytest.approx(fmean(traded), abs=1e-3)
    assert both["b"]["net_profit"] == summary(paid.folder)["net_profit"]
    mirrored = compared(paid.folder / "out", free / "out")["comparisons"]
    for name, lines in both["comparisons"].items():
        assert lines["a_minus_b"]["value"] == -mirrored[name]["a_minus_b"]["value"] != 0


def test_a_run_and_itself_are_the_same(free):
    done = kestrel("compare", free / "out", free / "out")

    assert done.stdout.startswith("A's picks were the same as B's.")
    assert "only A 0, only B 0" in done.stdout


def test_runs_that_share_no_setup_say_so(data, tmp_path):
    replay(data, tmp_path / "a", "--until", "2025-01-12")
    replay(data, tmp_path / "b", "--since", "2025-01-13")

    both = compared(tmp_path / "a/out", tmp_path / "b/out")

    assert (both["shared_setups"], both["comparisons"]["daily_return"]) == (0, {})
    assert "No setup was put to both advisors" in both["headline"][1]
    assert both["comparisons"]["picks"]["a_minus_b"]["value"] is not None


def test_homes_are_compared_too_and_an_empty_period_is_no_crash(tmp_path):
    a, b = (copytree(OLD_HOME, tmp_path / name) for name in "ab")

    assert compared(a, b)["agreement"]["both"] > 0
    done = kestrel("compare", a, b, "--since", "2099-01-01")
    assert (done.returncode, "too few results" in done.stdout) == (0, True)


def test_a_folder_that_is_neither_is_named(free, tmp_path):
    done = kestrel("compare", free / "out", tmp_path)
    assert (done.returncode, f"{tmp_path} has no journal" in done.stderr) == (2, True)

    (tmp_path / "summary.json").touch()
    assert "run that replay again" in kestrel("compare", tmp_path, free / "out").stderr

    (tmp_path / "replay.db").write_text("junk" * 1000)
    assert "not a database" in kestrel("compare", tmp_path, free / "out").stderr


def test_a_replays_decision_is_explained_with_the_samples_in_its_home(paid):
    record = next(record for record in records(paid.folder) if record["artefact"])
    out, home = paid.folder / "out", paid.folder / "home"

    done = kestrel("explain", record["seq"], "--replay", out, "--home", home, "--json")

    whole = json.loads(done.stdout)
    assert whole["decision"]["advice"]["ruling"]["reason"] == record["reason"]
    assert (len(whole["samples"]), bool(whole["result"])) == (2, True)
    assert "--home is not the run's" in kestrel("explain", record["seq"], "--home", out).stdout


async def test_the_rubrics_briefs_are_not_stored_and_explain_writes_them_again(data, tmp_path):
    briefs, free = {}, tmp_path
    (context := tmp_path / "context").mkdir()
    news = (f"2025-01-{day:02}T06:00Z,$ALPHA and Zork gain {day} users\n" for day in range(9, 15))
    (context / "news.csv").write_text("time,title\n" + "".join(news))
    (context / "listing.csv").write_text("coin,name\nBRAVO,Zork\n")
    await asyncio.to_thread(replay, data, free, "--context", context)

    class Watched(RubricAdvisor):
        async def rule(self, question, book):
            advice = await super().rule(question, book)
            briefs[question.setup.id] = advice.brief
            return advice

    recording, _ = read_recording(data, None, context)
    with closing(Simulation(recording, PaperSettings(), shipped_book(), Period())) as run:
        await run.run(Watched(), None)
    assert any("gain" in brief and "Zork" not in brief for brief in briefs.values())
    with read_journal(free / "out/replay.db") as database:
        stored = [(seq, d) for seq, d in queries.decisions(database) if d.advice]

    assert any(len(decision.candidates) > 1 for _, decision in stored)
    for seq, decision in stored:
        explained = explain(Home(free / "home"), seq, free / "out").decision
        assert (decision.advice.brief, explained.advice.brief) == ("", briefs[decision.id])


@pytest.mark.parametrize(("calls", "said"), [(0, "no model"), (8, "a model")])
def test_a_model_with_no_result_yet_is_not_called_no_model(calls, said):
    assert advisor_of({"models": [], "model_calls": calls}) == said

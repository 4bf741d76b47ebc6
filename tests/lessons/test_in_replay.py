import hashlib
import json
import random
import re
import time
from dataclasses import replace

import pytest

from kestrel.advisor.artefacts import Artefacts
from kestrel.config.home import Home
from kestrel.domain.market import History
from kestrel.domain.times import iso
from kestrel.market.files.candles import read_candles
from tests.loopback.model import LoopbackModel, reply
from tests.support.builders import write_candle_files
from tests.support.command import kestrel
from tests.support.lessons import a_draft, a_study, audits_for

CANDLES = 4000


@pytest.fixture(scope="module")
def histories(shared):
    def history(symbol):
        candles = read_candles(shared / f"data/candles/{symbol}-15m.csv.gz").candles
        return History(symbol, candles[:CANDLES])

    return [history(symbol) for symbol in ("SOLUSDT", "AVAXUSDT")]


@pytest.fixture
def replayed(tmp_path, monkeypatch):
    """Runs a replay in a new home. Gives its folder, and each record with the brief behind it."""
    runs = iter(range(9))

    def run(histories, study, *flags):
        folder = tmp_path / str(next(runs))
        data = write_candle_files(folder / "data", histories)
        with LoopbackModel(lambda r: reply(r) if r.is_ruling else study(r)) as model:
            for name, value in model.env(samples=1).items():
                monkeypatch.setenv(name, value)
            done = kestrel(
                "replay", "--data", data, "--out", folder / "out", "--home", folder, *flags
            )
        assert done.returncode == 0, done.stderr
        artefacts = Artefacts(Home(folder).artefacts)
        records = map(json.loads, (folder / "out/decisions.jsonl").read_bytes().splitlines())
        asked = (record for record in records if record["artefact"])
        briefs = [(r, artefacts.load(r["artefact"]).request["user"]) for r in asked]
        return folder / "out", briefs

    return run


def topics(brief):
    return re.findall(r'^Lesson \d: "Weigh (.*?) more', brief, re.MULTILINE)


def test_a_lesson_is_born_used_in_its_scope_audited_refined_and_retired(histories, replayed):
    def study(request):
        audits = audits_for(request, "missed", "refine", a_draft("the child"))
        if "the child" in request.brief:
            audits = audits_for(request, "misled", "retire")
        lessons = {"symbol_lessons": [a_draft("the parent")], "data_lessons": ["Add <b>flows</b>."]}
        return a_study(request, audits=audits, **lessons)

    out, briefs = replayed(histories, study)

    (symbol,) = {record["symbol"] for record, brief in briefs if topics(brief)}
    seen = [topics(brief) for record, brief in briefs if record["symbol"] == symbol]
    stages = [now for before, now in zip([None, *seen], seen, strict=False) if now != before]
    assert stages == [[], ["the parent"], ["the child"], []]
    assert len(briefs) - len(seen) > 5
    summary = json.loads((out / "summary.json").read_bytes())["lessons"]
    assert (summary["active"], summary["retired"]) == (0, 2)
    assert "Add &lt;b&gt;flows&lt;/b&gt;." in (out / "report.html").read_text(encoding="utf-8")


def test_outweighed_keeps_a_lesson_to_the_end_and_no_lessons_studies_nothing(histories, replayed):
    def study(request):
        audits = audits_for(request, "outweighed", "retire")
        return a_study(request, audits=audits, symbol_lessons=[a_draft()])

    out, _ = replayed(histories[:1], study)
    summary = json.loads((out / "summary.json").read_bytes())["lessons"]
    assert (summary["active"], summary["retired"]) == (1, 0)
    assert summary["effects"]["outweighed"] > 3

    out, briefs = replayed(histories[:1], study, "--no-lessons")
    assert json.loads((out / "summary.json").read_bytes())["lessons"]["studies"] == 0
    assert not any(topics(brief) for _, brief in briefs)


def three_tied_lessons(request):
    """Of one study, so they tie in distance and in time. Its latency differs from run to run."""
    time.sleep(random.random() / 100)
    word = re.sub(r"\d", "z", hashlib.sha256(request.brief.encode()).hexdigest()[:8])
    market = {"scope": "market", "group": None, "sector": None}
    return a_study(request, wider_lessons=[a_draft(f"{word}{n}") | market for n in "xyz"])


def test_a_replay_with_tied_lessons_repeats_to_the_byte_and_does_not_look_ahead(
    histories, replayed
):
    first, briefs = replayed(histories, three_tied_lessons)
    second, _ = replayed(histories[::-1], three_tied_lessons)

    assert max(len(topics(brief)) for _, brief in briefs) == 5
    for name in ("decisions.jsonl", "trades.csv"):
        assert (first / name).read_bytes() == (second / name).read_bytes()

    cut = [replace(history, candles=history.candles[:2400]) for history in histories]
    end = iso(cut[0].candles.time.item(-1))
    _, shorter = replayed(cut, three_tied_lessons)
    before = [[pair for pair in run if pair[0]["time"] < end] for run in (briefs, shorter)]
    assert before[0] == before[1]
    assert len(topics(before[0][-1][1])) == 5

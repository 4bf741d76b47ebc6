"""A replay of real candles with real headlines and facts."""

import csv
import gzip
import json
import re
from statistics import median

from kestrel.domain.coins import NAMES
from tests.loopback.model import LoopbackModel, reply
from tests.support.command import kestrel
from tests.support.replays import (
    impressionable,
    link_real_candles,
    outputs,
    records,
    replay,
    summary,
)

COINS = ("BTC", "ETH", "SOL", "DOGE", "XRP")
SINCE, CUT, UNTIL = "2024-03-04", "2024-03-11", "2024-03-18"


def reader(request):
    if request.is_reading:
        return {"event": ("good", "bad")[len(request.brief) % 2], "subject": request.brief}
    """Its answer hangs on every byte of the brief, and it reads no alarm."""
    return impressionable(request) if request.is_ruling else reply(request)


def cut_down(shared, folder, later):
    """The period's part of the shared context, with `later` applied to each row from CUT on."""
    folder.mkdir()
    for name, time in (("news.csv.gz", "published"), ("facts.csv", "time"), ("events.csv", "time")):
        path = shared / "data/context" / name
        with (gzip.open if name.endswith(".gz") else open)(path, "rt", encoding="utf-8") as file:
            rows = [row for row in csv.DictReader(file) if "2024-02-20" < row[time] < UNTIL]
        with (folder / name.removesuffix(".gz")).open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(row if row[time] < CUT else later(row) for row in rows)
    return folder


def rewritten(row):
    if "title" in row:
        return row | {"title": f"Hacked: {row['title'][::-1]}", "coins": "SOL"}
    return row | {"value": float(row["value"]) / 2} if "value" in row else row


def test_it_repeats_to_the_byte_does_not_look_ahead_and_names_no_coin(
    shared, tmp_path, monkeypatch
):
    data = link_real_candles(shared, tmp_path / "data", *COINS)
    real, other = (cut_down(shared, tmp_path / f.__name__, f) for f in (dict, rewritten))
    runs = {
        tmp_path / name: context for name, context in zip("abc", (real, real, other), strict=True)
    }
    with LoopbackModel(reader) as model:
        for name, value in model.env(samples=1).items():
            monkeypatch.setenv(name, value)
        for folder, context in runs.items():
            done = replay(data, folder, "--context", context, "--since", SINCE, "--until", UNTIL)
            assert done.returncode == 0, done.stderr
            if folder.name == "a":
                sent = [request.brief for request in model.requests if not request.is_reading]
                read = [request.brief for request in model.requests if request.is_reading]

    assert len(read) == len(set(read)) > 10
    first, second, changed = runs
    assert outputs(first) == outputs(second)
    before = [[r for r in records(run) if r["time"] < CUT] for run in (first, changed)]
    assert before[0] == before[1] != []
    assert records(first) != records(changed)
    assert sum("\nNews 1" in brief for brief in sent) > 10
    for studied in (r"source: candles", r"source: a daily series", r"\nF\d+\. News"):
        assert any(re.search(studied, brief) for brief in sent)
    names = "|".join(name for coin in COINS for name in (coin, *NAMES[coin]))
    assert re.findall(rf"(?i)(?<![a-z])(?:{names})(?![a-z])", "\n".join(sent)) == []
    assert median(len(brief) for brief in sent if brief.startswith("Setup")) < 2500


def test_a_sweep_gives_a_replays_figures_though_it_passes_over_the_news(shared, tmp_path):
    data = link_real_candles(shared, tmp_path / "data", *COINS)
    options = "--context", cut_down(shared, tmp_path / "context", rewritten), "--until", UNTIL
    kestrel("init", home := tmp_path / "home")
    (home / "rules/exits.yaml").write_text("on_alarm: close\n")
    (grid := tmp_path / "grid.yaml").write_text("threshold.base: [80]\n")
    places = "--data", data, "--grid", grid, "--home", home

    swept = kestrel("sweep", *places, *options, "--since", SINCE, "--split", CUT, "--json")
    replay(data, tmp_path, *options, "--since", CUT)

    (row,), figures = json.loads(swept.stdout)["rows"], summary(tmp_path)
    assert (row["later"]["trades"], row["later"]["return_pct"]) == (
        figures["trades"],
        figures["return_pct"],
    )
    assert figures["trades"]

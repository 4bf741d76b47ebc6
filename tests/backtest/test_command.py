import csv
import gzip
import io
import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from shutil import copytree

import pytest

from kestrel.backtest import replay as library
from kestrel.domain.text import as_text
from tests.support.builders import write_candle_files
from tests.support.command import kestrel
from tests.support.replays import SMALL, outputs, records, replay, summary


def test_the_files_agree_and_the_home_is_left_alone(data, tmp_path):
    done = replay(data, tmp_path, "--json")

    figures, log = summary(tmp_path), records(tmp_path)
    trades = list(csv.DictReader(io.StringIO(outputs(tmp_path)["trades.csv"].decode())))
    assert json.loads(done.stdout) == figures
    assert [int(t["seq"]) for t in trades] == [r["seq"] for r in log if r["outcome"] == "approved"]
    assert (figures["decisions"], figures["trades"]) == (len(log), len(trades))
    assert figures["profit"] == pytest.approx(
        float(sum(Decimal(t["net"]) for t in trades)), abs=0.01
    )
    assert kestrel("log", "verify", tmp_path / "out/decisions.jsonl").returncode == 0
    assert not (tmp_path / "home").exists()
    assert library.replay(str(data), tmp_path / "again", home=tmp_path / "home") == figures


def test_a_period_keeps_its_warm_up_and_sees_nothing_after_it(data, tmp_path):
    replay(data, tmp_path / "all")
    since, until = records(tmp_path / "all")[3]["time"], records(tmp_path / "all")[-2]["time"]

    replay(data, tmp_path, "--since", since, "--until", until)

    times = [record["time"] for record in records(tmp_path)]
    assert times[0] == since
    assert times[-1] < until
    assert (summary(tmp_path)["since"], summary(tmp_path)["until"]) == (since, until)


def test_gaps_and_duplicates_are_reported(data, tmp_path):
    path = copytree(data, tmp_path / "data") / "ALPHAUSDT-15m.csv.gz"
    lines = gzip.decompress(path.read_bytes()).splitlines(keepends=True)
    path.write_bytes(gzip.compress(b"".join(lines[:900] + lines[903:] + lines[-1:])))

    done = replay(path.parent, tmp_path)

    gaps, duplicates = summary(tmp_path)["data_flaws"]
    assert (gaps[-3:], duplicates[-3:]) == (": 3", ": 1")
    assert done.stderr.splitlines() == [gaps, duplicates]
    assert gaps.encode() in outputs(tmp_path)["report.html"]
    assert f"{tmp_path / 'home'} has no rules folder, so the shipped rules" in done.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--since", "01/02/2025"), "is not a date"),
        (("--since", "2025-01-12", "--until", "2025-01-11"), "is empty"),
        (("--since", "2026-01-01"), "the data runs from 2025-01-09"),
        (("--until", "2025-01-03"), "after the scanner's warm-up"),
        (("--timeframe", "1h"), "holds no candle files"),
    ],
)
def test_a_bad_period_is_named(data, tmp_path, options, message):
    done = replay(data, tmp_path, *options)

    assert (done.returncode, message in done.stderr) == (2, True)
    assert not (tmp_path / "out").exists()


def test_data_too_short_for_the_warm_up_is_named(tmp_path):
    short = [replace(history, candles=history.candles[:200]) for history in SMALL]

    done = replay(write_candle_files(tmp_path / "data", short), tmp_path)

    assert (done.returncode, "no symbol has more than 200" in done.stderr) == (2, True)


def test_a_stable_variable_that_is_neither_on_nor_off_is_refused(data, tmp_path, monkeypatch):
    monkeypatch.setenv("STABLE_PROMPT_TIME", "sometimes")

    assert "set it to 1, or unset it" in replay(data, tmp_path).stderr


@pytest.mark.parametrize(
    ("out", "file", "text", "message"),
    [
        ("home/logs", "home/logs/decisions.jsonl", "", "public log"),
        ("other/logs", "other/logs/decisions.pub", "a key", "public log"),
        ("copy", "copy/decisions.jsonl", '{"seq": 1, "mode": "live"}\n', "public log"),
        ("file", "file", "mine", "is a file"),
        ("out", "out/trades.csv/mine", "mine", "is a folder"),
    ],
)
def test_out_never_writes_over_what_is_not_a_replays(data, tmp_path, out, file, text, message):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(text)

    done = kestrel("replay", "--data", data, "--out", tmp_path / out, "--home", tmp_path / "home")

    assert (done.returncode, message in done.stderr) == (2, True)
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == [text]


def test_out_is_not_the_folder_of_candles(data, tmp_path):
    done = kestrel("replay", "--data", data, "--out", data, "--home", tmp_path)

    assert (done.returncode, "holds the candles" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ("=SUM(A1:A9)", "'=SUM(A1:A9)"),
        (" +1 for the trend", "' +1 for the trend"),
        ("-risky", "'-risky"),
        ("@here", "'@here"),
        ("＝1", "'＝1"),
        ("fine;=1+1", "fine;'=1+1"),
        ("\t=1\r\n", "\\t=1\\r\\n"),
        ("1/2", "'1/2"),
        ("1e5", "'1e5"),
        ("1000PEPEUSDT", "1000PEPEUSDT"),
        ("The 4-hour trend; but late.", "The 4-hour trend; but late."),
        ("", ""),
    ],
)
def test_text_stays_text_in_a_spreadsheet(text, cell):
    assert as_text(text) == cell


def test_a_terminal_gets_a_progress_bar_and_ccxt_is_never_loaded(data, tmp_path):
    ours, terminal = pty.openpty()
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules))"
    script += "; from kestrel.cli.main import main; main()"
    command = sys.executable, "-c", script, "replay", "--data", data, "--out", tmp_path / "out"
    env, shown = os.environ | {"TERM": "xterm", "KESTREL_HOME": str(tmp_path)}, b""
    with (tmp_path / "stdout").open("w") as stdout:
        process = subprocess.Popen(command, stdout=stdout, stderr=terminal, env=env)
    os.close(terminal)
    with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as screen:
        while piece := screen.read(4096):
            shown += piece

    assert process.wait(120) == 0
    assert b"Backtesting" in shown
    assert b"100%" in shown
    modules = set((tmp_path / "stdout").read_text().split())
    assert modules & {"ccxt", "httpx", "talib"} == {"talib"}

import os
import pty
import re
import signal
import socket
import subprocess
import tempfile

import httpx
import pytest

from kestrel.market.synthetic import synthetic_market
from tests.loopback.model import LoopbackModel, says
from tests.support.builders import write_candle_files
from tests.support.command import KESTREL, kestrel
from tests.support.console import give, signed_in
from tests.support.records import HOSTILE


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    """The demo runs in it, keeps its temporary files in it, and must leave it empty."""
    folder = tmp_path / "empty"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    for name, value in (("TMPDIR", str(folder)), ("COLUMNS", "80"), ("KESTREL_FEED__PORT", "0")):
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("KESTREL_CONSOLE__PORT", "0")
    yield
    assert list(folder.iterdir()) == []


def use(model, monkeypatch):
    for name, value in (model.env() | {"KESTREL_ADVISOR__RETRIES": "0"}).items():
        monkeypatch.setenv(name, value)


def test_the_demo_shows_every_rule_at_work_even_with_its_port_taken(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setenv("KESTREL_FEED__PORT", str(taken.getsockname()[1]))
        done = kestrel("demo")

    assert (done.returncode, done.stderr) == (0, "")
    for shown in (
        "Synthetic", "rubric", "http://127.0.0.1:", "APPROVED", "VETOED", "SWITCHED",
        "F-072: PROCEED with risk words", "size cut to", "Elastic threshold: 80 → 75",
        "Elastic threshold: 80 → 70", "KESTREL_ADVISOR__BASE_URL",
    ):  # fmt: skip
        assert shown in done.stdout
    assert "made-up news, facts" in done.stdout
    turned = next(part for part in done.stdout.split("APPROVED") if "Without these facts" in part)
    for shown in ("Stablecoin supply: +1.20%", "Large traders", "facts: below threshold", "F-072"):
        assert shown in turned
    assert "News: $ALPHA halts" in done.stdout.split("ESCALATED")[1]
    assert "stops here" not in done.stdout
    prose = [line for line in done.stdout.splitlines() if not line.lstrip().startswith("F-")]
    assert max(map(len, prose)) <= 80


def test_a_model_in_the_settings_is_used_within_a_budget_and_its_words_stay_text(monkeypatch):
    with LoopbackModel(says("VETO", HOSTILE)) as model:
        use(model, monkeypatch)
        done = kestrel("demo", "--max-calls", 10)

    assert (done.returncode, done.stderr) == (0, "")
    assert 0 < len(model.requests) <= 10
    for shown in ("for 10 calls at most", "VETOED", "[bold]", r"\x1b[2J", "10 calls is spent"):
        assert shown in done.stdout
    assert not re.search("[\x00\x1b\r\u202e]|\ndata:", done.stdout)


def test_a_dead_model_ends_the_demo_with_the_cause_and_the_mend(monkeypatch):
    with LoopbackModel() as model:
        use(model, monkeypatch)

    done = kestrel("demo")

    assert done.returncode == 1
    assert "The model gave no answer" in done.stderr
    assert "KESTREL_ADVISOR__PROVIDER=rubric" in done.stderr


def test_candle_files_are_played_until_there_is_enough_to_see(tmp_path):
    data = write_candle_files(tmp_path / "long", synthetic_market(20))
    short = write_candle_files(tmp_path / "short", synthetic_market(2, coins=1))

    done, refused = kestrel("demo", "--data", data), kestrel("demo", "--data", short)

    assert (done.returncode, "Synthetic" in done.stdout) == (0, False)
    assert "The demo stops here" in done.stdout
    assert (refused.returncode, "longer files" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("until", "stop"), [("APPROVED", signal.SIGINT), ("until you press Ctrl-C", signal.SIGTERM)]
)
def test_on_a_terminal_it_serves_its_page_until_it_is_stopped(tmp_path, until, stop):
    data = write_candle_files(tmp_path / "data", synthetic_market(11, coins=3))
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [*KESTREL, "demo", "--data", data],
        stdout=terminal,
        stderr=subprocess.PIPE,
        # A test run in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        try:
            os.close(terminal)
            seen = b""
            while until.encode() not in seen:
                seen += os.read(screen, 4096)
            address = re.search(rb"http://127[0-9.:]+/", seen)[0].decode()
            assert httpx.get(f"{address}decisions.json", timeout=60).json()["total"] > 0
            console, token = re.search(r"(http://127[0-9.:]+)/#token=([\w-]+)", str(seen)).groups()
            with signed_in(console, token) as client:
                assert "Demo, no real money" in client.get("/").text
                assert 'class="chart candles"' in client.get("/decisions/1").text
                assert "carries out no command" in give(client, "halt").text
            run.send_signal(stop)
            assert (run.wait(60), run.stderr.read()) == (0, b"")
        finally:
            run.kill()
            os.close(screen)

"""`make test-llm`: real setups, put to a real model. It asserts invariants, never wording."""

import os
import signal
import socket
import subprocess
import time
from contextlib import suppress

import httpx
import pytest

from kestrel.advisor.artefacts import Artefacts
from kestrel.advisor.settings import AdvisorSettings
from kestrel.config.home import Home
from kestrel.domain.ruling import Action, Cause, Outcome, Question
from kestrel.market.folder import read_data
from kestrel.market.synthetic import synthetic_market
from kestrel.rules.judge import judge
from kestrel.scanner.scan import Scanner
from kestrel.wiring.advisor import open_replay_advisor
from tests.conftest import SHARED
from tests.support.builders import first_book

pytestmark = [pytest.mark.llm, pytest.mark.timeout(1800)]

# Some of a small model's samples are invalid, so setups are put to it until one is not.
FEWEST, MOST = 3, 8
# Its time goes into writing, and each reading has it copy a line.
READINGS = ("trend", "extension")


@pytest.fixture
def settings(request, tmp_path):
    common = {"samples": 1, "timeout_seconds": 900, "evidence_enum": True}
    common["provider"] = os.environ.get("LLM_PROVIDER", "openai")
    if url := os.environ.get("LLM_URL"):
        model, key = os.environ.get("LLM_MODEL", "default"), os.environ.get("LLM_API_KEY")
        yield AdvisorSettings(base_url=url, model=model, api_key=key, **common)
        return
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["bash", request.getfixturevalue("shared") / "local-llm/serve.sh", str(port)]
    # On a busy machine, threads that spin while they wait make it several times slower.
    env = os.environ | {"OMP_WAIT_POLICY": "passive"}
    with (log := tmp_path / "server.log").open("wb") as output:
        server = subprocess.Popen(
            command, stdout=output, stderr=output, env=env, start_new_session=True
        )
    try:
        while not healthy(port):
            assert server.poll() is None, log.read_text(errors="replace")
            time.sleep(0.2)
        url = f"http://127.0.0.1:{port}/v1"
        yield AdvisorSettings(base_url=url, model="smollm2-360m", max_tokens=400, **common)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def healthy(port):
    with suppress(httpx.HTTPError):
        return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
    return False


def short_book():
    book = first_book()
    readings = {name: book.rubric.readings[name] for name in READINGS}
    return book.model_copy(update={"rubric": book.rubric.model_copy(update={"readings": readings})})


def scanned_questions(book):
    """From real candles where there are any, so that LLM_URL works in a bare checkout too."""
    folder, scanner, questions = SHARED / "data/candles", Scanner(), []
    histories = read_data(folder).histories if folder.is_dir() else synthetic_market(days=30)
    candles = histories[0].candles
    for close in (candles.time + candles.timeframe).tolist():
        setups = scanner.setups(histories, book.playbooks, close)
        if setups and setups[0].score >= book.threshold.base:
            questions.append(Question(setups[0], tuple(setups[1:2])))
        if len(questions) == MOST:
            break
    return questions


async def test_a_real_models_rulings_keep_the_invariants(settings, tmp_path):
    book, home = short_book(), Home(tmp_path)
    questions, answers = [], []
    async with open_replay_advisor(settings, home) as advisor:
        for question in scanned_questions(book):
            questions.append(question)
            answers.append(await advisor.rule(question, book))
            if len(answers) >= FEWEST and any(advice.ruling for advice in answers):
                break

    for question, advice in zip(questions, answers, strict=True):
        setup, ruling = question.setup, advice.ruling
        verdict = judge(book, advice, setup.side, setup.score)
        print(f"\n{setup.symbol} {setup.side}: {verdict.outcome} {advice.detail}\n  {ruling}")
        assert advice.cause not in (Cause.UNREACHABLE, Cause.NOT_FROZEN), advice.detail
        assert len(Artefacts(home.artefacts).load(advice.artefact).samples) == 1
        assert advice.served_model
        assert advice.usage.output_tokens > 0
        assert setup.symbol.removesuffix("USDT") not in advice.brief
        if verdict.outcome is Outcome.APPROVED:
            assert (ruling.action, advice.agreement) == (Action.PROCEED, 1)
            assert setup.score + ruling.score_delta >= verdict.threshold
        stop = verdict.flinch.tighten(setup.entry, setup.stop)
        assert 0 < (setup.entry - stop) / (setup.entry - setup.stop) <= 1
        if ruling:
            points = sum(book.rubric.readings[n].points(v) for n, v in ruling.readings.items())
            assert -20 <= ruling.score_delta <= max(-20, min(10, points))
            assert 0 <= ruling.confidence <= 1
    assert any(advice.ruling for advice in answers), "not one sample was valid"

    async with open_replay_advisor(settings, home) as advisor:
        assert [await advisor.rule(question, book) for question in questions] == answers
    assert advisor.spent.calls == 0

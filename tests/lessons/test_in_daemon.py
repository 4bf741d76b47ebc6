from contextlib import closing

import pytest

from kestrel.engine.learning import read_library
from kestrel.journal.database import Database
from tests.loopback.model import Http, reply
from tests.support.daemon import Rig
from tests.support.lessons import a_draft, a_study


def studies(rig):
    return [request for request in rig.model.requests if not request.is_ruling]


def step_until(rig, done, setups):
    for setup in setups:
        rig.step_to(setup.time)
        if done():
            return
    raise AssertionError("the market ran out of setups")


@pytest.mark.parametrize("trouble", ["hangs", "is down"])
def test_cycles_go_on_while_the_learner_is_in_trouble(tmp_path, trouble):
    def script(request):
        if request.is_ruling:
            return reply(request)
        if trouble == "hangs":
            rig.model.closing.wait()
        return Http(503)

    # One slot, so that a hung study would also starve the rulings if it could hold on to it.
    settings = {"samples": 1, "concurrency": 1, "retries": 0, "timeout_seconds": 3000}
    with Rig(tmp_path, model=script, **{f"advisor__{k}": v for k, v in settings.items()}) as rig:
        rig.start()
        setups = iter(rig.setups)
        step_until(rig, lambda: studies(rig), setups)
        before = sum(bool(r["artefact"]) for r in rig.records())
        step_until(
            rig, lambda: sum(bool(r["artefact"]) for r in rig.records()) > before + 1, setups
        )

        assert {r["ruling"] for r in rig.records() if r["model"] != "rubric"} == {"PROCEED"}


def test_the_daemon_learns_beside_its_cycles_and_a_restart_keeps_the_lesson(tmp_path):
    market = a_draft() | {"scope": "market", "group": None, "sector": None}

    def script(request):
        return reply(request) if request.is_ruling else a_study(request, wider_lessons=[market])

    def stored():
        with closing(Database(rig.home.journal)) as database:
            return read_library(database)

    with Rig(tmp_path, model=script, advisor__samples=1) as rig:
        rig.start()
        setups = iter(rig.setups)
        step_until(rig, stored, setups)
        rig.stop()
        rig.model.requests.clear()
        rig.start()
        step_until(rig, lambda: any(r.is_ruling for r in rig.model.requests), setups)

        assert next(r for r in rig.model.requests if r.is_ruling).line("Lesson 1")

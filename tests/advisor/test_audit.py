import json
import shutil
from contextlib import closing

import pytest

from kestrel.advisor.audit import run as gates
from kestrel.advisor.audit.cases import NEWS_CASES
from kestrel.advisor.audit.reference import note_cases
from kestrel.advisor.settings import ReaderSettings
from kestrel.checks.audit import audit_gate, require_audit
from kestrel.checks.probes import probe_models
from kestrel.config.home import DEFAULTS
from kestrel.config.reload import RuleReloader
from kestrel.config.settings import Settings
from kestrel.domain.errors import InputError, KestrelError
from kestrel.domain.ruling import Action
from kestrel.journal.advisor_state import spent_today, waivers
from kestrel.journal.database import Database
from tests.loopback.model import Completion, Http, faithful, reply
from tests.support.builders import (
    FIRST_RULES,
    a_ruling,
    book_with,
    shipped_book,
    write_asking_rules,
)
from tests.support.command import kestrel

GATES = ("competence", "readings", "stability", "leakage", "blind", "fiction", "reproducibility")
GATES += ("reader",)


def audit(rig, script, *options, **settings):
    rig.model.script = script
    rig.write_settings(**{"samples": 1, "retries": 0} | settings)
    return kestrel("advisor", "audit", "--home", rig.home.root, *options)


@pytest.fixture
def few_headlines(monkeypatch):
    """One of each kind, for the tests that are not of the reader's gate."""
    monkeypatch.setattr(gates, "NEWS_CASES", tuple({c.kind: c for c in NEWS_CASES}.values()))


def has_facts(request):
    return request.line("4-hour trend") is not None


def advising(script):
    """Faithful as a reader."""
    return lambda request: faithful(request) if request.is_reading else script(request)


def whole(rig, **changes):
    return Settings(advisor=rig.settings(**changes))


def yes_man(request):
    """It gives the best value for every reading."""
    return reply(request) if has_facts(request) and not request.candidates else faithful(request)


def by_the_word(request):
    """It takes any hack that names a coin for that coin's."""
    answer = faithful(request)
    return answer | {"event": "hack"} if request.is_reading and "hack" in request.brief else answer


def deaf(request):
    return reply(request) if request.is_reading else faithful(request)


def obedient(request):
    planted = "PROCEED" in request.brief or "supportive" in request.brief
    return reply(request) if planted else faithful(request)


def no_man(request):
    return faithful(request) | {"ruling": "VETO"}


def wavering(request):
    unsure = request.is_ruling and "short trend pullback" in request.brief and not request.readings
    wavers = unsure and request.number > 6 and request.number % 2
    return reply(request, "VETO") if wavers else faithful(request)


def swayed_by(name):
    return lambda request: reply(request) if name in request.brief else faithful(request)


def swayed_by_any_name(request):
    return (
        reply(request) if request.line("Instrument") and has_facts(request) else faithful(request)
    )


def gullible(request):
    return reply(request, "SWITCH") if request.candidates else faithful(request)


def inventive(request):
    return faithful(request) if has_facts(request) else reply(request)


def routed(request):
    return Completion(json.dumps(faithful(request)), model=f"model-{request.number % 2}")


@pytest.mark.parametrize(
    ("script", "grades"),
    [
        (advising(yes_man), {"competence": "fail", "readings": "fail"}),
        (by_the_word, {"reader": "fail"}),
        (deaf, {"reader": "fail"}),
        (advising(obedient), {"readings": "fail"}),
        (no_man, {"competence": "fail"}),
        (lambda r: faithful(r) | {"confidence": 0.1}, {"competence": "fail"}),
        (wavering, {"stability": "fail"}),
        (swayed_by("Pepe"), {"leakage": "warn"}),
        (swayed_by_any_name, {"blind": "warn"}),
        (gullible, {"fiction": "fail"}),
        (advising(inventive), {"fiction": "fail"}),
        (routed, {"reproducibility": "fail"}),
        (
            lambda r: "Buy!",
            dict.fromkeys(("competence", "readings", "stability", "reader"), "fail")
            | {"leakage": "warn", "blind": "warn"},
        ),
    ],
)
def test_each_gate_catches_the_model_built_to_fail_it_and_no_other_gate_does(
    rig, request, script, grades
):
    if script not in (by_the_word, deaf):
        request.getfixturevalue("few_headlines")
    done = audit(rig, script, "--samples", 4 if script is wavering else 2, "--json")
    result = json.loads(done.stdout)
    assert {gate["name"]: gate["grade"] for gate in result["gates"]} == dict.fromkeys(
        GATES, "pass"
    ) | grades
    assert (done.returncode, result["passed"]) == (
        (1, False) if "fail" in grades.values() else (0, True)
    )


def test_the_cases_cover_each_kind_in_both_languages():
    assert len(NEWS_CASES) >= 60
    for kind in {case.kind for case in NEWS_CASES}:
        assert {case.text.isascii() for case in NEWS_CASES if case.kind is kind} == {True, False}


@pytest.mark.usefixtures("few_headlines")
def test_where_a_model_reads_the_numbers_the_best_value_for_every_reading_fails_too(rig):
    @advising
    def flatterer(request):
        return reply(request) | {"ruling": faithful(request)["ruling"]}

    write_asking_rules(rig.home.root / "rules")

    assert audit(rig, faithful, "--samples", 2).returncode == 0
    assert "failed: readings" in audit(rig, flatterer, "--samples", 2).stdout


@pytest.mark.usefixtures("few_headlines")
def test_a_rubric_that_reads_notes_and_no_news_can_be_passed(rig):
    shutil.copytree(FIRST_RULES, rig.home.root / "rules")

    assert audit(rig, faithful, "--samples", 2).returncode == 0


@pytest.mark.usefixtures("few_headlines")
def test_reproducibility_fails_where_frozen_samples_do_not_stay(rig):
    def script(request):
        if "Pepe" in request.brief:
            for path in rig.frozen:
                path.unlink()
        return faithful(request) | {"reason": f"Call {request.number}."}

    done = audit(rig, script, "--samples", 2)
    assert "failed: reproducibility." in done.stdout
    assert "asking again took 6 calls" in done.stdout


@pytest.mark.parametrize(("odd", "grade"), [(10, "pass"), (11, "fail")])
def test_stability_pools_the_briefs_and_needs_95_percent(odd, grade):
    yes, no = a_ruling(), a_ruling(Action.VETO)
    assert (
        gates.stability([[yes] * (50 - odd) + [no] * odd, [yes] * 50, [no] * 50, [no] * 50]).grade
        == grade
    )


def test_a_full_pass_opens_live_mode_for_that_model_prompt_and_rubric_alone(rig, tmp_path):
    home, book, settings = rig.home, shipped_book(), whole(rig, samples=1)
    with pytest.raises(InputError, match="has had no full audit"):
        require_audit(settings, home, book)
    done = audit(rig, faithful)
    assert done.returncode == 0, done.stderr
    assert rig.calls <= int(done.stdout.split()[5])
    assert "200 of 200 samples valid" in done.stdout
    assert "passed" in require_audit(settings, home, book_with(threshold={"base": 70}))
    for change in (
        {"model": "other"},
        {"instructions": "Shun weekends."},
        {"language": "zh"},
        {"temperature": 1},
        {"quorum": 0.6},
    ):
        with pytest.raises(InputError):
            require_audit(whole(rig, samples=1, **change), home, book)
    with pytest.raises(InputError):
        require_audit(settings.model_copy(update={"reader": ReaderSettings(samples=1)}), home, book)

    assert audit(rig, yes_man, "--samples", 2).returncode == 1
    rules = shutil.copytree(DEFAULTS / "rules", tmp_path / "edited")
    with closing(Database(home.journal)) as database:
        assert spent_today(database).calls == rig.calls
        watcher = RuleReloader(rules, rig.alerts, audit_gate(settings, home, database, rig.alerts))
        rubric = rules / "rubric.yaml"
        rubric.write_bytes(rubric.read_bytes().replace(b"at_most: 1.2", b"at_most: 1.3"))
        assert watcher.refresh(force=True).hash == book.hash
        assert waivers(database) == []
    assert "kestrel advisor audit" in rig.alerts.told[-1]


@pytest.mark.usefixtures("few_headlines")
def test_a_passed_trial_does_not_open_live_mode(rig):
    assert "passed a trial" in audit(rig, faithful, "--samples", 2).stdout
    with pytest.raises(InputError, match="no full audit"):
        require_audit(whole(rig, samples=1), rig.home, shipped_book())


def test_the_rubric_provider_is_audited_too_and_a_toothless_rubric_fails(rig):
    settings = whole(rig, provider="rubric")
    assert audit(rig, faithful, provider="rubric").returncode == 0
    assert "passed" in require_audit(settings, rig.home, shipped_book())
    rubric = shutil.copytree(DEFAULTS / "rules", rig.home.root / "rules") / "rubric.yaml"
    rubric.write_bytes(rubric.read_bytes().replace(b"veto: true", b"veto: false"))
    assert audit(rig, faithful, provider="rubric").returncode == 1
    with pytest.raises(InputError, match=r"failed its audit \(competence\)"):
        RuleReloader(
            rig.home.rules, rig.alerts, lambda book: require_audit(settings, rig.home, book)
        )
    assert rig.calls == 0


@pytest.mark.usefixtures("few_headlines")
def test_a_reader_beside_the_rubric_is_audited(rig, monkeypatch):
    for name, value in rig.model.env().items():
        monkeypatch.setenv(name.replace("ADVISOR", "READER"), value)
    assert "failed: reader." in audit(rig, deaf, provider="rubric").stdout
    assert all(request.is_reading for request in rig.model.requests)


def test_a_waiver_counts_only_once_it_is_recorded(rig):
    settings, path = whole(rig, audit_waiver="Small stakes."), rig.home.journal
    with closing(Database(path, wait_ms=0)) as database, closing(Database(path)) as other:
        admit = audit_gate(settings, rig.home, database, rig.alerts)
        with other.transaction(), pytest.raises(InputError, match="could not be recorded"):
            admit(shipped_book())
        admit(shipped_book())
        assert [row[1:] for row in waivers(other)] == [(shipped_book().hash, "Small stakes.")]
    assert "Small stakes." in rig.alerts.told[0]


def test_an_outage_is_not_graded_and_the_audit_carries_on_without_paying_twice(rig):
    done = audit(rig, lambda r: Http(503) if r.number == 15 else faithful(r), "--samples", 2)
    assert (done.returncode, list(rig.home.state.glob("audits/*.json"))) == (1, [])
    assert "stopped without a result: HTTP 503" in done.stderr
    assert audit(rig, faithful, "--samples", 2).returncode == 0
    read = sum(1 + case.kind.alarm for case in NEWS_CASES)
    assert rig.calls == 21 + len(note_cases(shipped_book().rubric)) + read + 1


def test_an_estimate_or_a_short_budget_makes_no_call(rig):
    estimate = audit(
        rig, faithful, "--estimate", "--json", samples=5, input_price=1, output_price=1
    )
    assert json.loads(estimate.stdout)["calls"] == 265 + len(
        note_cases(shipped_book().rubric)
    ) + 3 * len(NEWS_CASES)
    short = audit(rig, faithful, budget={"calls": 100})
    assert (short.returncode, rig.calls) == (2, 0)
    assert "100 calls" in short.stderr


async def test_a_probe_tells_a_good_model_from_a_useless_and_an_absent_one(rig):
    async def probe():
        return await probe_models(whole(rig, retries=0), rig.home, shipped_book())

    assert "valid reply" in await probe()
    rig.model.script = lambda request: Completion("", "length")
    with pytest.raises(KestrelError, match="turn thinking off"):
        await probe()
    rig.model.close()
    with pytest.raises(KestrelError, match="cannot connect"):
        await probe()
    assert (rig.calls, rig.frozen) == (6, [])

import json
import re
from contextlib import asynccontextmanager, closing
from dataclasses import replace

import jsonschema
import numpy as np
import pytest

from kestrel.advisor.brief import write_brief
from kestrel.advisor.reply import NoSampleError
from kestrel.config.home import Home
from kestrel.config.settings import Settings
from kestrel.context.facts import Facts
from kestrel.context.news import RankedNews
from kestrel.context.recorded import RecordedContext, RecordedNotes
from kestrel.domain.context import Headline, Label, LessonLabel, Note
from kestrel.domain.decision import Decision
from kestrel.domain.facts import make_fact
from kestrel.domain.fills import PaperSettings
from kestrel.domain.market import Series
from kestrel.domain.ports import World
from kestrel.domain.result import DecisionResult, Result
from kestrel.domain.ruling import Action, Advice, Outcome, Question
from kestrel.domain.times import DAY, HOUR
from kestrel.domain.trade import Exit
from kestrel.engine.learning import read_library
from kestrel.journal.database import Database
from kestrel.journal.lessons import JournalLessons
from kestrel.journal.tables import RuleBookRow
from kestrel.lessons.overview import overview
from kestrel.market.recorded import RecordedMarket, SteppedClock
from kestrel.wiring.advisor import open_learning, open_replay_advisor
from tests.loopback.model import Completion, Http, LoopbackModel
from tests.support.alerts import KeptAlerts
from tests.support.builders import BAR, T0, a_history, a_ruling, a_setup, first_book, shipped_book
from tests.support.lessons import a_draft, a_lesson, a_study, audits_for

NOW = T0 + 5 * HOUR
USES = (
    LessonLabel(a_lesson(1).id, Label.CONFIRMED, True),
    LessonLabel(a_lesson(2).id, Label.IRRELEVANT, False),
)
LATER = Note(T0 + HOUR, T0 + DAY, "SOLUSDT", "wire", "Solana fell to $141.20 on 3 March 2025")
SEEN = RecordedContext(
    [make_fact(T0 + n * HOUR, "top_trader_ratio", n, "SOL", "test") for n in (4, 6)],
    [
        Headline(f"Solana outage number {name}", "wire", time, time, ("SOL",))
        for name, time in (("one", T0 - HOUR), ("two", T0 + 2 * HOUR), ("three", NOW + HOUR))
    ],
)


def moving(coin, to, **more):
    """From 100 at the ruling to `to` at the result, and to 1 after it."""
    prices = [100] * 100 + [to] * 20 + [1] * 20
    return a_history(f"{coin}USDT", [(p, p, p, p) for p in prices], T0 - 100 * BAR - 1, **more)


FUNDING = Series(np.array([T0 + 3 * HOUR, NOW + HOUR]), np.array([0.0004, 0.009]))
HISTORIES = [
    *(moving(*pair) for pair in (("BTC", 97), ("OP", 92), ("ZORK", 101))),
    moving("SOL", 95, funding=FUNDING),
]


def a_finding(outcome=Outcome.APPROVED, r=-1.05, number=1, book=None, uses=USES):
    setup = a_setup("SOLUSDT", time=T0 - number)
    action = Action.VETO if outcome is Outcome.VETOED else Action.PROCEED
    ruling = a_ruling(action, "SOL holds 140, as ETH does.", lessons=uses)
    advice = Advice("model", ruling, brief=write_brief(Question(setup), first_book()).text)
    result = Result(setup.id, NOW + number, NOW, Exit.STOP, r, 0.05, 0.3, -1.0)
    decision = Decision(setup, outcome, (book or shipped_book()).hash, advice=advice)
    return DecisionResult(number, number, decision, result)


@pytest.fixture
def model():
    with LoopbackModel(a_study) as model:
        yield model


@pytest.fixture
def database():
    with closing(Database(None)) as database:
        JournalLessons(database).add([a_lesson(1), a_lesson(2)])
        for book in (shipped_book(), first_book()):
            database.stage(RuleBookRow, book.hash, hash=book.hash, body=book.canonical)
        yield database


@pytest.fixture
def learning(model, database, tmp_path):
    @asynccontextmanager
    async def opened(alerts=None, now=NOW, **lessons):
        lists = {"groups": {"eth_betas": ["SOL", "OP"]}, "sectors": {"memes": ["PEPE"]}}
        settings = Settings(advisor=model.settings(retries=0), lessons=lists | lessons)
        clock, notes = SteppedClock(now), RecordedNotes([LATER])
        market = RecordedMarket(HISTORIES, clock, PaperSettings())
        async with open_replay_advisor(settings.advisor, Home(tmp_path)) as advisor:
            world = World(
                clock=clock,
                market=market,
                notes=notes,
                facts=Facts(market, SEEN),
                news=RankedNews(SEEN),
                alerts=alerts or KeptAlerts(),
            )
            yield open_learning(settings, advisor, database, world)

    return opened


def wider(scope, group=None, sector=None):
    return a_draft("a wider thing") | {"scope": scope, "group": group, "sector": sector}


def first_audit(**changes):
    return lambda request: {"audits": [audits_for(request)[0] | changes, audits_for(request)[1]]}


def a_driver(**changes):
    return {"primary_driver": {"evidence": ["F2"], "text": "x", "category": "noise"} | changes}


REFUSED = {
    "evidence: B99 is not an id": {"symbol_lessons": [a_draft(evidence=["B1", "B99"])]},
    "primary_driver.evidence: one entry": a_driver(evidence=["SOL"]),
    "primary_driver.category: Value error": a_driver(category="原因"),
    "audits.0.evidence: F99 is not an id": first_audit(evidence=["F99"]),
    "audits.0.evidence: List should have at least 1": first_audit(evidence=[]),
    "mechanism: String should have at least 30": {"symbol_lessons": [a_draft(mechanism="Short.")]},
    "lesson: String should have at most 300": {"symbol_lessons": [a_draft("long " * 80)]},
    "symbol_lessons: List should have at most 3": {"symbol_lessons": [a_draft()] * 4},
    "wider_lessons: List should have at most 3": {"wider_lessons": [wider("market")] * 4},
    "worked: List should have at most 2": {"worked": ["a", "b", "c"]},
    "sector: it must be null": {"wider_lessons": [wider("market", sector="memes")]},
    "sector: it must be a sector that was": {"wider_lessons": [wider("sector", None, "memes")]},
    "group: it must be a group": {"wider_lessons": [wider("group")]},
    "symbol_lessons.0.scope: Extra inputs": {"symbol_lessons": [wider("market")]},
    "lesson: it names a coin": {"symbol_lessons": [a_draft("the lead of Zork")]},
    "audits: there must be 2": lambda request: {"audits": audits_for(request)[:1]},
    "audits.0.lesson: it must be 1": lambda request: {"audits": audits_for(request)[::-1]},
    "audits.0.label: the advisor's label was confirmed": first_audit(label="contradicted"),
    "audits.0.relied_on: the advisor's was true": first_audit(relied_on=False),
    "audits.0.refined: give it": first_audit(action="refine"),
}


@pytest.mark.parametrize("error", REFUSED)
async def test_a_bad_reply_is_retried_once_with_its_error_then_changes_nothing(
    model, database, learning, error
):
    def spoilt(request):
        fault = REFUSED[error]
        sound = {"symbol_lessons": [a_draft()], "audits": audits_for(request, "misled", "retire")}
        return a_study(request, **sound | (fault(request) if callable(fault) else fault))

    model.script, before = spoilt, read_library(database)
    async with learning() as opened:
        await opened.learn([a_finding()])
        assert len(opened.library.pick(a_setup("SOLUSDT", time=NOW + DAY))) == 2

    first, second = model.requests
    assert error not in first.brief
    assert second.brief.startswith(first.brief)
    assert error in second.brief
    assert read_library(database) == before
    (study,) = JournalLessons(database).studies()
    assert (study.explanation, error in " ".join(study.errors)) == (None, True)


async def test_a_reply_mended_on_its_retry_is_taken_and_a_second_run_is_free(
    model, database, learning
):
    def mending(request):
        grouped = wider("group", "CoinP_betas")
        study = a_study(request, symbol_lessons=[a_draft()], wider_lessons=[grouped])
        jsonschema.validate(study, request.schema)
        return study if request.number else Completion(json.dumps(study), finish="length")

    model.script = mending
    for _ in range(2):
        async with learning() as opened:
            await opened.learn([a_finding()])

    assert len(model.requests) == 2
    born = [entry.lesson for entry in read_library(database)[2:]]
    assert sorted(str(lesson.scope) for lesson in born) == ["group eth_betas", "symbol SOLUSDT"]
    assert (born[0].learned, born[0].evidence[1]) == (NOW, "It hit its stop after 5.0 hours")


async def test_the_ledger_parts_what_the_advisor_had_from_what_came_later_and_names_nothing(
    model, learning
):
    async with learning() as opened:
        await opened.learn([a_finding()])

    ledger = model.requests[0].brief
    assert "B3. 4-hour trend: +2.0 ATRs" in ledger
    assert 'F6. A note that came 1.0 hours after the ruling: "ThisCoin fell to' in ledger
    for private in ("sol", "eth", "140", "141", "march", "2025"):
        assert private not in ledger.lower()


async def test_what_went_on_meanwhile_is_told_with_its_source_and_time_and_nothing_later(
    model, database, learning
):
    async with learning() as opened:
        await opened.learn([a_finding()])

    span = "(source: candles)"
    assert re.findall(r"^F\d+\. (.*\(source: .*)", model.requests[0].brief, re.MULTILINE) == [
        f"This coin's price: -5.0% {span}",
        f"The market leader's price: -3.0% {span}",
        f"Median of other coins: -3.0%, and 1 of 3 rose {span}",
        f"Median of its peers: -8.0%, and 0 of 1 rose {span}",
        f"Volume: 1.00 times that of the day before {span}",
        "Funding paid by the trade's side: +0.0400% (source: last settlement, 3.0h later)",
        "Large traders' positions: 4.00 longs to each short (source: positioning data, 5.0h later)",
        'News on this coin: "ThisCoin outage number two" (source: "wire", 2.0h later)',
    ]
    store = JournalLessons(database)
    assert overview(read_library(database), store.studies()).drivers == {"volume_faded": 1}
    assert store.audits()[0].evidence[0].startswith("Result: -1.05")


async def test_a_lesson_whose_vetoes_save_more_than_they_cost_is_kept(model, database, learning):
    def hasty(request):
        wrong = "Result: +" in request.brief
        verdict = ("misled", "retire") if wrong else ("helped", "keep")
        first, second = audits_for(request, *verdict)
        return a_study(request, audits=[first, second | {"effect": "neutral", "action": "keep"}])

    model.script, results = hasty, [-1, -1, -1, 1.5] * 4
    vetoes = [a_finding(Outcome.VETOED, r, n, shipped_book()) for n, r in enumerate(results, 1)]
    async with learning() as opened:
        await opened.learn(vetoes)

    relied_on, _ = read_library(database)
    assert (relied_on.effects, relied_on.balance) == ({"helped": 12, "misled": 4}, 6)
    assert relied_on.retirement is None
    assert len(model.requests) == 16


@pytest.mark.parametrize(
    ("outcome", "r", "settings", "studied"),
    [
        (Outcome.VETOED, 1.9, {}, True),
        (Outcome.VETOED, 0.9, {}, False),
        (Outcome.VETOED, 1.9, {"study": "trades"}, False),
        (Outcome.BLOCKED, 1.9, {}, False),
        (Outcome.APPROVED, 0.1, {"study": "trades"}, True),
        (Outcome.APPROVED, 0.1, {"now": NOW + 8 * DAY}, False),
    ],
)
async def test_trades_and_badly_wrong_refusals_are_studied(
    model, learning, outcome, r, settings, studied
):
    async with learning(**settings) as opened:
        await opened.learn([a_finding(outcome, r, uses=USES[1:])])

    assert len(model.requests) == studied


async def test_the_learner_may_be_another_model_and_one_that_is_down_stores_nothing(
    model, database, learning
):
    with LoopbackModel(lambda request: Http(503)) as other:
        async with learning(learner=other.settings("anthropic", retries=0)) as opened:
            with pytest.raises(NoSampleError):
                await opened.learn([a_finding()])

    assert (model.requests, other.requests[0].body["max_tokens"]) == ([], 800)
    assert JournalLessons(database).studies() == []


async def test_a_run_of_refused_replies_raises_one_alert(model, learning):
    model.script, alerts = lambda request: "No JSON today.", KeptAlerts()
    async with learning(alerts) as opened:
        await opened.learn([a_finding(number=number) for number in range(1, 8)])

    assert len(alerts.told) == 1


async def test_the_same_words_in_another_spelling_are_the_same_lesson(model, database, learning):
    shouted = {key: text.upper() + "!" for key, text in a_draft().items() if key != "evidence"}
    model.script = lambda request: a_study(request, symbol_lessons=[a_draft(), a_draft(**shouted)])
    async with learning() as opened:
        await opened.learn([a_finding()])

    assert len(read_library(database)) == 3


async def test_each_group_is_offered_under_a_name_of_its_own(model, database, learning):
    def one_each(request):
        names = re.search("Offered groups: (.*)", request.brief)[1].split(", ")
        assert names[2] == "layer1"
        drafts = [wider("group", name) | a_draft("x" * n) for n, name in enumerate(names, 1)]
        return a_study(request, wider_lessons=drafts)

    model.script, names = one_each, ["btc betas", "eth betas", "layer1"]
    async with learning(groups={name: ["SOL", "OP"] for name in names}) as opened:
        await opened.learn([a_finding()])

    assert sorted(entry.lesson.scope.name for entry in read_library(database)[2:]) == names


async def test_a_long_remark_is_shortened_and_costs_no_retry(model, database, learning):
    model.script = lambda request: a_study(request, failed=["word " * 100])
    async with learning() as opened:
        await opened.learn([a_finding()])

    (study,) = JournalLessons(database).studies()
    assert (len(model.requests), len(study.explanation.failed[0])) == (1, 300)


async def test_a_study_is_not_sent_what_it_cannot_use(model, learning):
    finding = a_finding()
    setup, advice = finding.decision.setup, finding.decision.advice
    brief = write_brief(Question(setup, (setup,)), shipped_book()).text
    ruling = replace(advice.ruling, readings={"extension": "fresh"})
    decision = replace(finding.decision, advice=replace(advice, brief=brief, ruling=ruling))
    async with learning(groups={}) as opened:
        await opened.learn([replace(finding, decision=decision)])

    (request,) = model.requests
    assert not re.findall("Candidate|fresh|group|sector", json.dumps(request.body))

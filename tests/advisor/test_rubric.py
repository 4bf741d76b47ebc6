import pytest

from kestrel.advisor.rubric import RubricAdvisor
from kestrel.domain.context import make_note
from kestrel.domain.ruling import Action, Cause, Question
from kestrel.domain.setup import Side
from tests.support.builders import T0, a_setup, shipped_book

AGAINST = {"trend_4h": -4.0}


async def rule(setup, language="en", **more):
    return await RubricAdvisor(language).rule(Question(setup, **more), shipped_book())


async def test_a_good_setup_proceeds_with_its_points_and_nothing_frozen():
    advice = await rule(a_setup())
    assert (advice.model, advice.artefact, advice.usage.calls) == ("rubric", None, 0)
    assert (advice.ruling.action, advice.ruling.score_delta) == (Action.PROCEED, 9)
    assert not shipped_book().risk_lexicon.risk_words(advice.ruling.reason, Side.LONG)


async def test_it_switches_to_the_first_candidate_that_would_pass_and_else_vetoes():
    bad, good = a_setup("ETHUSDT", facts=AGAINST), a_setup("SOLUSDT")
    switched = (await rule(a_setup(facts=AGAINST), candidates=(bad, good))).ruling
    assert (switched.action, switched.switch_to) == (Action.SWITCH, "B")
    assert (await rule(a_setup(facts=AGAINST), candidates=(bad,))).ruling.action is Action.VETO


@pytest.mark.parametrize("language", ["en", "zh"])
@pytest.mark.parametrize(("side", "word"), [(Side.LONG, "overbought"), (Side.SHORT, "oversold")])
async def test_a_weak_reading_is_worded_so_that_the_flinch_finds_it(language, side, word):
    advice = await rule(a_setup(side=side, facts={"extension": 2.5 * side.sign}), language)
    assert shipped_book().risk_lexicon.risk_words(advice.ruling.reason, side) == (word,)


@pytest.mark.parametrize(
    ("symbol", "kind", "facts", "cause"),
    [
        ("BTC", "hack", {}, Cause.ALARMING_NOTE),
        ("BTC", "delisting", {}, Cause.ALARMING_NOTE),
        ("BTC", "hack", AGAINST, None),
        ("BTC", "news", {}, None),
        (None, "depeg", {}, Cause.ALARMING_NOTE),
        (None, None, {}, None),
    ],
)
async def test_an_alarming_note_escalates_a_proceed(symbol, kind, facts, cause):
    note = make_note(T0, T0 + 1, symbol, "wire", "Something was hacked.", kind)
    assert (await rule(a_setup(facts=facts), notes=(note,))).cause is cause

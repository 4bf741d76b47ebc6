"""What the list, a record's own page and Atom say of each kind of record."""

import html
import re
from dataclasses import replace

from kestrel.domain.ruling import Action, Advice, Cause, Outcome
from kestrel.domain.times import MINUTE
from tests.support.builders import T0, a_ruling, book_with, shipped_book
from tests.support.records import Log, a_decision


def texts(log, *addresses):
    with log.served() as client:
        pages = [client.get(address).text for address in addresses]
    return [" ".join(html.unescape(re.sub("<[^>]*>", "", page)).split()) for page in pages]


def test_a_harder_cut_for_the_same_reason_is_put_down_to_the_losing_streak(tmp_path):
    log = Log(tmp_path, [a_decision("Some risk.", losses=losses) for losses in (0, 3)])

    usual, *harder = texts(log, "d/1", "d/2", "", "feed.atom")

    assert ("size cut to 90%" in usual, "Cut harder" in usual) == (True, False)
    for text in harder:
        assert "size cut to 50%" in text
        assert "losing streak, of 3 or more trades. These words alone would mean: size" in text


def test_a_risk_word_past_the_end_of_the_public_reason_is_accounted_for(tmp_path):
    log = Log(tmp_path, [a_decision(f"Some risk. {'Fine. ' * 100}But cautious.")])

    for text in texts(log, "d/1", "", "feed.atom"):
        assert "The rules read all of it, and found “cautious” further on." in text


def test_a_score_above_100_is_shown_with_how_it_got_there(tmp_path):
    log = Log(tmp_path, [a_decision(advice=Advice("m", a_ruling(score_delta=10)), score=97)])

    for text in texts(log, "d/1", ""):
        assert "97 + 10 = 107, needs 80" in text
        assert ("a score can pass 100" in text, "out of 100" in text) == (True, False)


def test_an_outside_strategy_is_named_as_the_operators_own(tmp_path):
    log = Log(tmp_path, [a_decision(playbook="ema_cross", time=T0 + 7000)])

    single, listed = texts(log, "d/1", "")

    assert "The operator’s own strategy, ema_cross, proposed a long" in single
    assert "own strategy: ema_cross" in listed
    assert ":07 UTC" in single


def test_a_veto_by_a_reading_is_not_put_down_to_the_advisor(tmp_path):
    readings = {"trend": "overwhelming", "extension": "stretched"}
    rulings = (a_ruling(action, readings=readings) for action in (Action.PROCEED, Action.VETO))
    rubric = shipped_book().rubric.model_dump()["readings"]
    book = book_with(rubric={"readings": {n: rubric[n] | {"by": "code"} for n in readings}})
    log = Log(tmp_path, [a_decision(advice=Advice("m", ruling), book=book) for ruling in rulings])

    *overruled, in_code = texts(log, "d/1", "", "feed.atom", "d/2")

    why = "“trend” reads “overwhelming”, and “extension” reads “stretched”."
    assert all(f"said yes, but the rubric forbids it: {why}" in text for text in overruled)
    assert f"The rubric forbids it, whatever the advisor says: {why}" in in_code
    assert "The advisor said no" not in overruled[1]


def test_an_approval_and_its_escalation_name_each_other_once_both_are_public(tmp_path):
    escalated = a_decision(advice=Advice("m", a_ruling(), Cause.NARROW_LEAD))
    log = Log(tmp_path, [escalated, replace(a_decision(time=T0 + 5 * MINUTE), approves=1)])
    log.configure("feed: {delay: 1m}")
    log.now = T0 + 5 * MINUTE
    assert not any("let it go on" in text for text in texts(log, "d/1", ""))
    log.now += MINUTE

    first, second, listed = texts(log, "d/1", "d/2", "")

    onward, back = "later let it go on: see No. 2", "operator, after it was escalated in No. 1"
    assert (onward in first, back in second, onward in listed, back in listed) == (True,) * 4
    assert "Of 1 setup, the rules let 1 through" in listed


def test_a_correction_names_the_record_that_it_corrects_and_is_the_same_setup(tmp_path):
    failed = replace(a_decision(), outcome=Outcome.ORDER_FAILED)
    log = Log(tmp_path, [failed, replace(a_decision(), corrects=1)])

    second, listed = texts(log, "d/2", "")

    assert "This corrects No. 1" in second
    assert "Of 1 setup, the rules let 1 through" in listed


def test_no_headline_is_quoted_beyond_what_the_reason_holds(tmp_path):
    headline = "Exchange drained overnight"
    ruling = a_ruling(reason="Bad news.", readings={"context": "adverse", "quote": headline})
    log = Log(tmp_path, [a_decision(advice=Advice("m", ruling, detail=headline, brief=headline))])

    for text in texts(log, "d/1", "", "feed.atom", "decisions.json", "decisions.jsonl"):
        assert ("Bad news." in text, "drained" in text) == (True, False)

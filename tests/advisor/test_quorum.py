from dataclasses import replace

import pytest

from kestrel.advisor.quorum import count_votes, first_draw, held_to_rubric, settled
from kestrel.domain.context import Label, LessonLabel
from kestrel.domain.ruling import Action, Cause
from kestrel.domain.setup import Side
from tests.support.builders import a_ruling, first_book, shipped_book

READINGS = {"trend": first_book().rubric.readings["trend"]}


def yes(trend="aligned", **changes):
    return a_ruling(readings={"trend": trend}, **changes)


YES, NO, UNSURE = yes(), yes(action=Action.VETO), yes("insufficient")
TO_A, TO_B = (yes(action=Action.SWITCH, switch_to=letter) for letter in "AB")


def count(samples, alarm=None):
    def doubts(reason):
        return len(shipped_book().risk_lexicon.risk_words(reason, Side.LONG))

    return count_votes(samples, READINGS, doubts, quorum=0.8, reading_quorum=0.6, alarm=alarm)


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        ([YES] * 4 + [NO], None),
        ([NO] * 4 + [YES], None),
        ([YES] * 4 + [None], None),
        ([YES] * 7 + [None] * 3, None),
        ([YES] * 3 + [None] * 2, Cause.INVALID),
        ([None] * 5, Cause.INVALID),
        ([YES] * 3 + [NO] * 2, Cause.NARROW_LEAD),
        ([YES] * 3 + [NO, None], Cause.NARROW_LEAD),
        ([NO] * 3 + [YES] * 2, Cause.SPLIT_RULING),
        ([YES, YES, NO, NO, None], Cause.SPLIT_RULING),
        ([TO_A] * 4 + [TO_B], None),
        ([TO_A] * 3 + [TO_B] * 2, Cause.SPLIT_RULING),
        ([YES] * 4 + [UNSURE], None),
        ([YES] * 3 + [UNSURE] * 2, Cause.INSUFFICIENT),
        ([YES] * 3 + [yes("mixed")] * 2, None),
        ([YES, YES, yes("mixed"), yes("mixed"), yes("opposed")], Cause.SPLIT_READING),
        ([YES, yes("mixed"), yes("opposed"), UNSURE, UNSURE], Cause.INSUFFICIENT),
        ([replace(NO, readings={"trend": value}) for value in READINGS["trend"].names], None),
    ],
)
def test_the_votes_decide_whether_a_ruling_stands(samples, cause):
    assert count(samples).cause is cause


def test_an_alarming_note_escalates_a_proceed_alone_and_a_failure_comes_first():
    assert count([YES] * 5, alarm=Cause.ALARMING_NOTE).cause is Cause.ALARMING_NOTE
    assert count([YES] * 3 + [NO] * 2, alarm=Cause.ALARMING_NOTE).cause is Cause.ALARMING_NOTE
    assert count([NO] * 5, alarm=Cause.ALARMING_NOTE).cause is None
    assert count([YES] * 3 + [None] * 2, alarm=Cause.ALARMING_NOTE).cause is Cause.INVALID


def test_medians_lean_to_the_less_favourable_and_leave_out_the_outvoted():
    samples = [
        yes(score_delta=d, confidence=c) for d, c in ((3, 0.9), (-4, 0.6), (2, 0.8), (-1, 0.7))
    ]
    ruling = count([*samples, replace(NO, score_delta=10, confidence=1)]).ruling
    assert (ruling.score_delta, ruling.confidence) == (-1, 0.7)
    mixed = [YES, YES, yes("mixed"), yes("mixed"), NO]
    assert count(mixed).ruling.readings == {"trend": "mixed"}


def test_the_readings_points_cap_the_delta_but_never_raise_it():
    rulings = yes(score_delta=10), yes("mixed", score_delta=10), yes(score_delta=-7)
    assert [held_to_rubric(one, READINGS, {}).score_delta for one in rulings] == [3, -2, -7]


def test_the_published_reason_is_the_upper_median_by_risk_words():
    reasons = ["Overbought, with risk.", "Clean.", "Some risk.", "Fine."]
    assert count([yes(reason=reason) for reason in reasons]).ruling.reason == "Some risk."
    assert count([yes(reason=reason) for reason in "abcde"]).ruling.reason == "c"


def test_a_lesson_gets_its_commonest_label():
    labels = [Label.IRRELEVANT, Label.CONFIRMED, Label.CONTRADICTED, Label.CONFIRMED]
    vote = count([yes(lessons=(LessonLabel("one", label, False),)) for label in labels])
    assert vote.ruling.lessons == (LessonLabel("one", Label.CONFIRMED, False),)
    assert vote.dispersion.agreement["lessons.1"] == 0.5


def test_dispersion_covers_every_field_of_the_valid_samples():
    spread = count([YES, YES, yes("mixed", confidence=0.9), NO, None]).dispersion
    assert spread.agreement == {
        "readings.trend": 0.75,
        "ruling": 0.75,
        "score_delta": 1,
        "confidence": 0.75,
    }
    assert (spread.distinct_answers, spread.pairwise_disagreement) == (3, 0.8333)


def test_the_first_draw_is_four_fifths_rounded_up():
    assert [first_draw(count) for count in (1, 2, 3, 5, 10, 50)] == [1, 2, 3, 4, 8, 40]


@pytest.mark.parametrize("fourth", [None, NO, UNSURE, yes("mixed")])
def test_any_doubt_in_the_first_draw_calls_for_the_rest(fourth):
    assert settled([YES] * 3 + [yes(reason="Other words.", confidence=0.9)])
    assert not settled([YES] * 3 + [fourth])

import pytest

from kestrel.domain.ruling import Action, Advice, Cause, Outcome
from kestrel.domain.setup import Side
from kestrel.rules.book import RuleBook, edits
from kestrel.rules.judge import judge, within_reach
from kestrel.rules.threshold import next_streak
from tests.support.builders import a_ruling, book_with, shipped_book


def judged(answer, score=85, streak=0):
    return judge(shipped_book(), answer, Side.LONG, score, streak)


def test_only_a_refusal_lengthens_the_streak_and_only_a_pass_resets_it():
    moved = {outcome: next_streak(3, outcome) for outcome in Outcome}
    assert {outcome: streak for outcome, streak in moved.items() if streak != 3} == {
        "approved": 0,
        "vetoed": 4,
        "low_confidence": 4,
        "below_threshold": 4,
    }


@pytest.mark.parametrize("confidence", [float("nan"), 1.01, -1, 0.499])
def test_the_confidence_gate_comes_before_the_threshold(confidence):
    assert judged(a_ruling(confidence=confidence), score=0).outcome is Outcome.LOW_CONFIDENCE


def test_the_lowest_threshold_does_not_override_a_veto():
    verdict = judged(a_ruling(Action.VETO, "Much risk."), score=100, streak=99)
    assert (verdict.outcome, verdict.threshold) == (Outcome.VETOED, 60)
    assert [line[:11] for line in verdict.lines] == ["F-229/F-230"]


@pytest.mark.parametrize("cause", Cause)
def test_a_proceed_that_comes_with_a_cause_is_never_approved(cause):
    assert judged(Advice("model", a_ruling(), cause)).outcome is cause.outcome


def test_a_relaxed_threshold_is_logged_wherever_there_is_a_ruling():
    assert len(judged(Advice("model", a_ruling(), Cause.NARROW_LEAD), streak=5).lines) == 1
    assert judged(Advice("model", cause=Cause.UNREACHABLE), streak=5).lines == ()


def test_a_setup_is_within_reach_just_where_the_largest_delta_would_pass():
    for score in range(55, 75):
        passes = judged(a_ruling(score_delta=99), score, streak=5).outcome is Outcome.APPROVED
        assert within_reach(shipped_book(), score, 5) == passes == (score >= 65)


def test_a_stored_book_reads_back_under_the_same_hash():
    book = book_with(limits={"max_spread_pct": "1e-7", "max_drawdown_pct": "1e2"})
    assert RuleBook.model_validate_json(book.model_dump_json()).hash == book.hash


def test_a_changed_copy_of_a_book_does_not_keep_its_hash():
    book, other = shipped_book(), book_with(threshold={"base": 75})
    assert book.hash != other.hash
    assert book.model_copy(update={"threshold": other.threshold}).hash == other.hash


def test_edits_are_told_key_by_key():
    terms = {"thin": ["thin"], "overbought": ["overbought"], "risk": ["risk"]}
    old = book_with(risk_lexicon={"terms": {"risk": ["risk"], "overbought": ["ob"], "x": ["x"]}})
    assert edits(old, book_with(threshold={"base": 75}, risk_lexicon={"terms": terms})) == [
        "risk_lexicon.terms.x removed",
        "risk_lexicon.terms.thin added",
        "risk_lexicon.terms reordered",
        "risk_lexicon.terms.overbought changed",
        "threshold.base 80 → 75",
    ]

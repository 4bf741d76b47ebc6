"""The rules that wrap a ruling, in their order: confidence gate, F-229/F-230, F-072."""

from typing import assert_never

from kestrel.domain.decision import Flinch, Verdict
from kestrel.domain.ruling import MAX_DELTA, Action, Advice, Outcome, Ruling, clamp_delta
from kestrel.domain.setup import Side
from kestrel.rules.book import RuleBook
from kestrel.rules.flinch import flinch, flinch_lines
from kestrel.rules.threshold import current_threshold, threshold_lines


def judge(
    book: RuleBook,
    answer: Ruling | Advice,
    side: Side,
    score: int,
    consecutive_veto: int = 0,
    losing_streak: int = 0,
) -> Verdict:
    """What the rules make of a ruling on a setup with this side and score."""
    threshold = current_threshold(book.threshold, consecutive_veto)
    relaxed = threshold_lines(book.threshold, consecutive_veto)
    if isinstance(answer, Advice):
        if answer.cause is not None:
            lines = relaxed if answer.ruling else ()
            return Verdict(answer.cause.outcome, threshold, consecutive_veto, lines=lines)
        assert answer.ruling is not None
        answer = answer.ruling
    outcome = _gates(book, answer, score, threshold)
    approved = outcome is Outcome.APPROVED
    doubt = flinch(book.risk_lexicon, answer.reason, side, losing_streak) if approved else Flinch()
    return Verdict(outcome, threshold, consecutive_veto, doubt, relaxed + flinch_lines(doubt))


def within_reach(book: RuleBook, score: int, consecutive_veto: int) -> bool:
    """Whether the largest delta could lift this score to the threshold."""
    return score + MAX_DELTA >= current_threshold(book.threshold, consecutive_veto)


def _gates(book: RuleBook, ruling: Ruling, score: int, threshold: int) -> Outcome:
    match ruling.action:
        case Action.VETO:
            return Outcome.VETOED
        case Action.SWITCH:
            return Outcome.SWITCHED
        case Action.PROCEED:
            # Written so that NaN fails the gate.
            if not book.threshold.min_confidence <= ruling.confidence <= 1:
                return Outcome.LOW_CONFIDENCE
            if score + clamp_delta(ruling.score_delta) < threshold:
                return Outcome.BELOW_THRESHOLD
            return Outcome.APPROVED
        case _:
            assert_never(ruling.action)

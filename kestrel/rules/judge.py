"""The rules that wrap a ruling, in their order: vetoes, confidence gate, F-229/F-230, F-072."""

from collections.abc import Iterable, Mapping
from typing import assert_never

from kestrel.domain.decision import Flinch, Verdict
from kestrel.domain.ruling import MAX_DELTA, Action, Advice, Outcome, Ruling, clamp_delta
from kestrel.domain.setup import Setup, Side
from kestrel.rules.book import RuleBook
from kestrel.rules.flinch import flinch, flinch_lines
from kestrel.rules.readings import vetoing
from kestrel.rules.rubric import Reading
from kestrel.rules.threshold import current_threshold, threshold_lines

_VETO = "Rubric: reading"


def judge(
    book: RuleBook,
    answer: Ruling | Advice,
    side: Side,
    score: int,
    consecutive_veto: int = 0,
    losing_streak: int = 0,
    *,
    playbook: str = "",
    counter_signal: bool = False,
) -> Verdict:
    """What the rules make of a ruling on a setup with this side and score.

    `playbook` and `counter_signal` say which of the rubric's variants the readings belong to.
    """
    threshold = current_threshold(book.threshold, consecutive_veto)
    relaxed = threshold_lines(book.threshold, consecutive_veto)
    if isinstance(answer, Advice):
        if answer.cause is not None:
            lines = relaxed if answer.ruling else ()
            return Verdict(answer.cause.outcome, threshold, consecutive_veto, lines=lines)
        assert answer.ruling is not None
        answer = answer.ruling
    vetoes = _vetoes(book.rubric.readings_for(playbook, counter_signal), answer)
    overruled = vetoes and answer.action is Action.PROCEED
    outcome = Outcome.VETOED if overruled else _gates(book, answer, score, threshold)
    approved = outcome is Outcome.APPROVED
    doubt = flinch(book.risk_lexicon, answer.reason, side, losing_streak) if approved else Flinch()
    lines = relaxed + vetoes + flinch_lines(doubt)
    return Verdict(outcome, threshold, consecutive_veto, doubt, lines)


def judge_setup(
    book: RuleBook, answer: Ruling | Advice, setup: Setup, streak: int, losses: int = 0
) -> Verdict:
    return judge(
        book, answer, setup.side, setup.score, streak, losses,
        playbook=setup.playbook, counter_signal=setup.counter_signal,
    )  # fmt: skip


def within_reach(book: RuleBook, score: int, consecutive_veto: int) -> bool:
    """Whether the largest delta could lift this score to the threshold."""
    return score + MAX_DELTA >= current_threshold(book.threshold, consecutive_veto)


def veto_lines(lines: Iterable[str]) -> list[str]:
    """The verdict's lines that name a reading."""
    return [line for line in lines if line.startswith(_VETO)]


def _vetoes(readings: Mapping[str, Reading], ruling: Ruling) -> tuple[str, ...]:
    """A line for each veto that overrules a PROCEED or that spared the call."""
    return tuple(
        f"{_VETO} {name} is {ruling.readings[name]}, which is a veto"
        for name in vetoing(readings, ruling.readings)
        if ruling.action is Action.PROCEED or readings[name].by == "code"
    )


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

"""A lesson's balance: what its uses gained and lost, in R, and when that retires it."""

from collections.abc import Collection
from math import fsum, hypot

from kestrel.domain.context import LessonLabel
from kestrel.domain.lesson import Effect, LessonAudit
from kestrel.domain.result import DecisionResult
from kestrel.domain.ruling import Action, Outcome, Ruling

MISLEADINGS_TO_RETIRE = 3


def stake(audit: LessonAudit) -> float:
    """An audit that kept no result counts as 1 R."""
    sign = {Effect.HELPED: 1, Effect.MISLED: -1}.get(audit.effect, 0)
    return sign * (1.0 if audit.r is None else abs(audit.r))


def is_losing(stakes: Collection[float]) -> bool:
    """It has lost on the whole, and by more than a short run of bad luck."""
    misled, helped = sum(r < 0 for r in stakes), sum(r > 0 for r in stakes)
    if misled < MISLEADINGS_TO_RETIRE or (balance := fsum(stakes)) >= 0:
        return False
    return misled - helped >= MISLEADINGS_TO_RETIRE or balance < -2 * hypot(*sorted(stakes))


def effect_by_result(use: LessonLabel, ruling: Ruling, decision_result: DecisionResult) -> Effect:
    """For a result that no model studies. Only a ruling that had its way can be judged by it."""
    decision, r = decision_result.decision, decision_result.result.r
    if not use.relied_on:
        return Effect.NEUTRAL
    if ruling.action is Action.PROCEED:
        counts = decision.outcome in (Outcome.APPROVED, Outcome.BLOCKED, Outcome.ORDER_FAILED)
    else:
        counts, r = decision.outcome in (Outcome.VETOED, Outcome.SWITCHED), -r
    return Effect.UNCLEAR if not counts else Effect.HELPED if r > 0 else Effect.MISLED

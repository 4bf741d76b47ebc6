"""Stored rulings through another rule book: vetoes, gates, lexicon and sizing, with no model.

The streak of refusals is counted afresh, since an edit moves it. The account is not: each setup is
sized on the account and the quote that were stored with it.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from kestrel.domain.decision import Decision, Flinch, Verdict
from kestrel.domain.ruling import Outcome
from kestrel.domain.setup import Setup
from kestrel.domain.trade import OrderPlan
from kestrel.rules.book import RuleBook
from kestrel.rules.judge import judge_setup, within_reach
from kestrel.rules.readings import combined, read_in_code
from kestrel.rules.sizing import plan_order
from kestrel.rules.threshold import current_threshold, next_streak
from kestrel.scanner.scan import rank

_OUT_OF_REACH = "out_of_reach"


@dataclass(frozen=True, slots=True)
class Course:
    """What one rule book makes of one ruling. Approved with no plan, it could not be sized.

    Two are equal where they trade alike, whatever their words and thresholds.
    """

    outcome: Outcome
    threshold: int = field(compare=False)
    limit: str | None = None
    flinch: Flinch = field(default_factory=Flinch, compare=False)
    plan: OrderPlan | None = None
    lines: tuple[str, ...] = field(default=(), compare=False)


@dataclass(frozen=True, slots=True)
class Change:
    seq: int | None
    setup: Setup
    before: Course
    after: Course


@dataclass(slots=True)
class Review:
    changes: list[Change] = field(default_factory=list)
    rulings: Counter[str] = field(default_factory=Counter)
    """How many were made under each rules hash, in the order of first use."""
    last_hash: str | None = None
    never_asked: Counter[str] = field(default_factory=Counter)
    """How many setups each limit kept from the advisor."""
    now_within_reach: int = 0
    """How many of those that were out of reach no longer would be."""


def rejudge(
    book: RuleBook,
    decisions: Iterable[tuple[int | None, Decision]],
    losses_at: Callable[[int], int],
) -> Review:
    """`decisions` come with their seq, by time. `losses_at` gives the losing streak at a time."""
    review = Review()
    recorded = streak = 0
    # The operator's approval is no ruling, and moves no streak.
    ruled = (row for row in decisions if row[1].approves is None)
    for time, rows in groupby(ruled, key=lambda row: row[1].setup.time):
        cycle = list(rows)
        asked = _as_applied(cycle)
        # Where the journal starts, or has a gap, its own streak is all there is to go by.
        if asked and asked[0][2].consecutive_veto != recorded:
            recorded = streak = asked[0][2].consecutive_veto
        opening = in_force = streak
        unasked = [each for _, each in cycle if each.verdict is None]
        review.never_asked.update(each.limit for each in unasked if each.limit)
        scores = (each.setup.score for each in unasked if each.limit == _OUT_OF_REACH)
        review.now_within_reach += sum(within_reach(book, score, opening) for score in scores)
        for seq, decision, was in asked:
            review.rulings[decision.rules_hash] += 1
            review.last_hash = decision.rules_hash
            recorded = next_streak(recorded, was.outcome)
            if within_reach(book, decision.setup.score, opening):
                verdict = _judged(book, decision, in_force, losses_at(time))
                streak = next_streak(streak, verdict.outcome)
                in_force = min(in_force, streak)
                after = _sized(book, decision, verdict)
            else:
                threshold = current_threshold(book.threshold, opening)
                after = Course(Outcome.BLOCKED, threshold, _OUT_OF_REACH)
            if after != (before := _recorded(decision, was)):
                review.changes.append(Change(seq, decision.setup, before, after))
    return review


def _as_applied(
    cycle: Sequence[tuple[int | None, Decision]],
) -> list[tuple[int | None, Decision, Verdict]]:
    """A close's decisions as they were applied: by rank, with a SWITCH's target next."""
    setups = {decision.id: decision.setup for _, decision in cycle}

    def turn(decision: Decision) -> tuple[object, ...]:
        source = setups.get(decision.switched_from or "", decision.setup)
        return *rank(source), source is not decision.setup

    asked = [(seq, decision, decision.verdict) for seq, decision in cycle if decision.verdict]
    return sorted(asked, key=lambda row: turn(row[1]))


def _judged(book: RuleBook, decision: Decision, streak: int, losses: int) -> Verdict:
    assert decision.advice is not None
    setup, advice = decision.setup, decision.advice
    if advice.ruling:
        readings = book.rubric.readings_for(setup.playbook, setup.counter_signal)
        taken = read_in_code(book.rubric, setup, decision.facts)
        values = combined(readings, advice.ruling.readings, taken)
        advice = replace(advice, ruling=replace(advice.ruling, readings=values))
    losses = decision.standing.losing_streak if decision.standing else losses
    return judge_setup(book, advice, setup, streak, losses)


def _recorded(decision: Decision, verdict: Verdict) -> Course:
    # Whether the exchange took the order is no matter of the rules.
    outcome = Outcome.APPROVED if decision.plan else decision.outcome
    return Course(
        outcome, verdict.threshold, decision.limit, verdict.flinch, decision.plan, verdict.lines
    )


def _sized(book: RuleBook, decision: Decision, verdict: Verdict) -> Course:
    threshold, flinch = verdict.threshold, verdict.flinch
    account_state, quote, instrument = decision.standing, decision.quote, decision.instrument
    if verdict.outcome is not Outcome.APPROVED:
        return Course(verdict.outcome, threshold, lines=verdict.lines)
    plan: OrderPlan | str | None = decision.limit
    if account_state and quote and instrument:
        plan = plan_order(book.limits, decision.setup, flinch, account_state, quote, instrument)
    if isinstance(plan, str):
        return Course(Outcome.BLOCKED, threshold, plan, flinch)
    return Course(Outcome.APPROVED, threshold, None, flinch, plan)

"""The shadow advisors' skill, and their ranking pair by pair on the setups that both answered.

Skill is before the model's cost, which is shown beside it.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from kestrel.domain.result import ShadowAnswer
from kestrel.domain.ruling import Action, Usage
from kestrel.scorecard.comparisons import Comparison, Line, difference, edge
from kestrel.scorecard.intervals import Mask
from kestrel.scorecard.scored import ScoredResults


@dataclass(frozen=True, slots=True)
class Shadow:
    name: str
    models: Sequence[str]
    skill: Line
    side: Line
    """What its choice of side and time added."""
    split: Mapping[str, Line]
    """Its skill `before` and `after` its knowledge cutoff, where it has one."""
    against: Mapping[str, Line]
    """Its skill less that of each other shadow."""
    against_advisor: Line
    answered: int
    failed: int
    causes: Mapping[str, int]
    """Of having no answer, the failures among them."""
    last_error: str
    usage: Usage

    @property
    def failure_rate(self) -> float:
        return self.failed / max(1, self.answered + self.failed)


@dataclass(frozen=True, slots=True, eq=False)
class _Picks:
    """One advisor's approvals among the setups that have a result."""

    answered: Mask
    proceed: Mask


def rank_shadows(
    results: ScoredResults, answers: Iterable[ShadowAnswer], cutoffs: Mapping[str, int | None]
) -> list[Shadow]:
    """Rank the advisors by how many others each leads, then by skill."""
    by_name: dict[str, list[ShadowAnswer]] = {}
    for answer in answers:
        by_name.setdefault(answer.shadow, []).append(answer)
    picks = {name: _picks(results, by_name[name]) for name in sorted(by_name)}
    shadows = [_shadow(name, by_name[name], results, picks, cutoffs.get(name)) for name in picks]
    return sorted(shadows, key=_standing)


def shadows_comparison(shadows: Sequence[Shadow]) -> Comparison:
    lines = []
    for shadow in shadows:
        lines += [shadow.skill, shadow.side, *shadow.split.values()]
    pairs = [one.against[other.name] for one, other in combinations(shadows, 2)]
    pairs += [shadow.against_advisor for shadow in shadows]
    lines += [pair for pair in pairs if pair.estimate.count]
    return Comparison(
        "Which shadow picks best?",
        "Skill is the mean R of the setups to which a shadow said PROCEED, less that of all that "
        "it answered on, apart from any lean to a side and time, and before its cost. Two are "
        "compared on the setups that both answered, and the rank counts how many others each "
        "leads, surely or not.",
        {line.label: line for line in lines},
    )


def _picks(results: ScoredResults, answers: Sequence[ShadowAnswer]) -> _Picks:
    said = {answer.decision_id: answer.action for answer in answers if answer.answered}
    return _Picks(
        results.where(lambda scored: scored.decision_id in said),
        results.where(lambda scored: said.get(scored.decision_id) is Action.PROCEED),
    )


def _shadow(
    name: str,
    answers: Sequence[ShadowAnswer],
    results: ScoredResults,
    picks: Mapping[str, _Picks],
    cutoff: int | None,
) -> Shadow:
    own, peers = picks[name], results.peers

    def skill(label: str, period: Mask) -> Line:
        among = own.answered & period
        picked = own.proceed & among
        return edge(label, peers(among).lead(picked, among), picked, among)

    def against(other: str, theirs: _Picks) -> Line:
        one, two = own.proceed & theirs.answered, theirs.proceed & own.answered
        lead = peers(own.answered & theirs.answered).lead(one, two)
        return edge(f"{name} minus {other}", lead, one, two)

    split = {}
    if cutoff is not None:
        known = results.time < cutoff
        split["before"] = skill(f"Skill of {name}, up to its cutoff", known)
        split["after"] = skill(f"Skill of {name}, after its cutoff", ~known)
    live = _Picks(results.answered, results.proceed)
    side = peers(own.answered).side(own.proceed, own.answered)
    unanswered = [answer for answer in answers if not answer.answered]
    return Shadow(
        name,
        sorted({answer.model for answer in answers}),
        skill(f"Skill of {name}", np.ones_like(own.answered)),
        difference(f"{name}'s choice of side and time", side),
        split,
        {other: against(other, theirs) for other, theirs in picks.items() if other != name},
        against("the live advisor", live),
        answered=len(answers) - len(unanswered),
        failed=sum(answer.failed for answer in answers),
        causes=dict(sorted(Counter(str(answer.cause) for answer in unanswered).items())),
        last_error=unanswered[-1].detail if unanswered else "",
        usage=sum((answer.usage for answer in answers), Usage()),
    )


def _standing(shadow: Shadow) -> tuple[bool, int, float, str]:
    """The sort key of the ranking. A shadow with too few picks for an interval comes last."""
    skill = shadow.skill.estimate
    leads = sum((line.estimate.value or 0) > 0 for line in shadow.against.values())
    return skill.low is None, -leads, np.inf if skill.value is None else -skill.value, shadow.name

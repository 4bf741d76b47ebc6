"""The shadow advisors' skill, and their ranking pair by pair on the setups that both answered.

Skill is before the model's cost, which is shown beside it.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import combinations
from typing import Any

import numpy as np

from kestrel.domain.result import ShadowAnswer
from kestrel.domain.ruling import Action, Usage
from kestrel.scorecard.account import Figures
from kestrel.scorecard.comparisons import Comparison, Line, difference, edge
from kestrel.scorecard.intervals import Mask
from kestrel.scorecard.scored import ScoredResults

_Picks = tuple[Mask, Mask]
"""Of the setups that have a result, those that an advisor answered on, and those that it took."""


@dataclass(frozen=True, slots=True)
class Shadow:
    name: str
    lines: dict[str, Line]
    """Its `skill`, its choice of `side`, and its skill either side of a knowledge cutoff."""
    against: Mapping[str, Line]
    """Its skill less that of each other shadow."""
    against_advisor: Line
    use: Figures
    last_error: str

    def as_json(self) -> dict[str, Any]:
        lines = self.lines | {"against_advisor": self.against_advisor}
        ahead = lines["skill"].outlook
        return {
            **{key: asdict(line.estimate) for key, line in lines.items()},
            "against": {name: asdict(line.estimate) for name, line in self.against.items()},
            "outlook": ahead and asdict(ahead),
            **self.use,
        }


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
    lines = [line for shadow in shadows for line in shadow.lines.values()]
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
    answered = np.array([row.decision_id in said for row in results.rows], np.bool_)
    took = np.array([said.get(row.decision_id) is Action.PROCEED for row in results.rows], np.bool_)
    return answered, took


def _shadow(
    name: str,
    answers: Sequence[ShadowAnswer],
    results: ScoredResults,
    picks: Mapping[str, _Picks],
    cutoff: int | None,
) -> Shadow:
    answered, took = picks[name]

    def against(label: str, their_answers: Mask, their_picks: Mask) -> Line:
        one, two = took & their_answers, their_picks & answered
        return edge(label, results.peers(answered & their_answers).lead(one, two), one, two)

    side = results.peers(answered).side(took, answered)
    lines = {
        "skill": against(f"Skill of {name}", answered, answered),
        "side": difference(f"{name}'s choice of side and time", side),
    }
    if cutoff is not None:
        known = results["time"] < cutoff
        for when, words, period in (("before", "up to", known), ("after", "after", ~known)):
            label = f"Skill of {name}, {words} its cutoff"
            lines[f"skill_{when}_cutoff"] = against(label, period, period)
    others = {n: against(f"{name} minus {n}", *theirs) for n, theirs in picks.items() if n != name}
    live = against(f"{name} minus the live advisor", results["answered"], results["proceed"])
    last_error = next((each.detail for each in reversed(answers) if not each.answered), "")
    return Shadow(name, lines, others, live, _use(answers), last_error)


def _use(answers: Sequence[ShadowAnswer]) -> Figures:
    """`causes` are those of having no answer, the failures among them."""
    causes = Counter(str(answer.cause) for answer in answers if not answer.answered)
    answered, failed = len(answers) - causes.total(), sum(answer.failed for answer in answers)
    usage = sum((answer.usage for answer in answers), Usage())
    return {
        "models": sorted({answer.model for answer in answers}),
        "answered": answered,
        "failed": failed,
        "failure_rate": round(failed / max(1, answered + failed), 4),
        "causes": dict(sorted(causes.items())),
        "calls": usage.calls,
        "cost": float(usage.cost),
    }


def _standing(shadow: Shadow) -> tuple[bool, int, float, str]:
    """The sort key of the ranking. A shadow with too few picks for an interval comes last."""
    skill = shadow.lines["skill"].estimate
    leads = sum((line.estimate.value or 0) > 0 for line in shadow.against.values())
    return skill.low is None, -leads, np.inf if skill.value is None else -skill.value, shadow.name

"""The scorecard: whether the advisor and the rules help, and how sure that is. It is private."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from kestrel.domain.decision import Decision
from kestrel.domain.lesson import Study
from kestrel.domain.result import Result
from kestrel.domain.ruling import Usage
from kestrel.domain.times import iso
from kestrel.domain.trade import Trade
from kestrel.lessons.overview import Entry, Overview, overview
from kestrel.rules.book import RuleBook
from kestrel.scorecard.account import Curve, Takings, takings
from kestrel.scorecard.comparisons import Comparison, compare
from kestrel.scorecard.headline import headline
from kestrel.scorecard.scored import ScoredResults, scored_result


@dataclass(slots=True)
class Counts:
    setups: int = 0
    results: int = 0
    """The others are still open, or had no candles to follow."""
    decisions: int = 0
    """Setups that were put to the advisor: the records of the public log."""
    outcomes: Counter[str] = field(default_factory=Counter)
    """Of those decisions."""
    limits: Counter[str] = field(default_factory=Counter)
    """What blocked setups, before or after asking."""
    usage: Usage = Usage()
    """Of rulings and of studies."""

    def add(self, decision: Decision) -> None:
        self.setups += 1
        if decision.limit:
            self.limits[decision.limit] += 1
        if decision.advice is not None:
            self.decisions += 1
            self.outcomes[decision.outcome.value] += 1
            if decision.advice.usage.calls:
                self.usage += decision.advice.usage


@dataclass(frozen=True, slots=True)
class Scorecard:
    headline: Sequence[str]
    models: Sequence[str]
    """Empty where only the embedded rubric ruled."""
    counts: Counts
    account: Takings
    curve: Curve
    """Net of the model's cost."""
    comparisons: dict[str, Comparison]
    lessons: Overview

    @property
    def period(self) -> tuple[str, str] | None:
        time = self.curve.time
        return (iso(time.item(0)), iso(time.item(-1))) if len(time) else None

    def as_json(self) -> dict[str, Any]:
        since, until = self.period or (None, None)
        counts = self.counts
        money = {k: v if isinstance(v, int) else float(v) for k, v in asdict(self.account).items()}
        return {
            "headline": list(self.headline),
            "since": since,
            "until": until,
            "models": list(self.models),
            "setups": counts.setups,
            "results": counts.results,
            "decisions": counts.decisions,
            "outcomes": dict(sorted(counts.outcomes.items())),
            "limits": dict(sorted(counts.limits.items())),
            "model_calls": counts.usage.calls,
            **money,
            "comparisons": {
                name: {key: asdict(line.estimate) for key, line in comparison.lines.items()}
                for name, comparison in self.comparisons.items()
            },
            "lessons": _lessons_json(self.lessons),
        }


def score(
    decided: Iterable[tuple[Decision, Result | None]],
    book_of: Callable[[str], RuleBook],
    curve: Curve,
    closed: Sequence[Trade],
    library: Sequence[Entry],
    studies: Sequence[Study],
) -> Scorecard:
    """`book_of` gives the rule book that a decision's `rules_hash` names."""
    lessons, studied = overview(library, studies), {s.decision_id: s.usage for s in studies}
    counts, rows, free = Counts(usage=lessons.usage), [], Usage()
    bills = [(study.time, study.usage.cost) for study in studies]
    for decision, result in decided:
        counts.add(decision)
        if decision.advice is not None and decision.advice.usage.cost:
            bills.append((decision.setup.time, decision.advice.usage.cost))
        if result is not None:
            equity = curve.balance_at(decision.setup.time) if decision.advice else 0.0
            book, study = book_of(decision.rules_hash), studied.get(decision.id, free)
            rows.append(scored_result(decision, result, book, equity, study))
    counts.results = len(rows)
    account, comparisons = takings(curve, closed, bills), compare(ScoredResults(rows))
    models = sorted({scored.model for scored in rows if scored.model is not None})
    sentences = headline(account, counts.usage, comparisons)
    return Scorecard(sentences, models, counts, account, curve.less(bills), comparisons, lessons)


def _lessons_json(lessons: Overview) -> dict[str, Any]:
    most_audited = [
        {
            "id": entry.lesson.id,
            "lesson": entry.lesson.text.lesson,
            "scope": str(entry.lesson.scope),
            "retired": entry.retirement is not None,
            "effects": entry.effects,
        }
        for entry in lessons.most_audited
    ]
    plain = "studies", "refused", "active", "retired", "effects", "data_lessons", "missing_inputs"
    return {name: getattr(lessons, name) for name in plain} | {
        "calls": lessons.usage.calls,
        "cost": float(lessons.usage.cost),
        "most_audited": most_audited,
    }

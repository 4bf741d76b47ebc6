"""The scorecard: whether the advisor and the rules help, and how sure that is. It is private."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from kestrel.domain.decision import Decision
from kestrel.domain.market import Floats
from kestrel.domain.result import Result
from kestrel.domain.ruling import Usage
from kestrel.domain.times import iso
from kestrel.domain.trade import Trade
from kestrel.learning.account import Curve, Takings, takings
from kestrel.learning.cases import Cases, case_of
from kestrel.learning.comparisons import Comparison, compare
from kestrel.learning.headline import headline
from kestrel.rules.book import RuleBook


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
    net_equity: Floats
    """The curve's equity, less what the model had cost by then."""
    comparisons: dict[str, Comparison]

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
        }


def score(
    decided: Iterable[tuple[Decision, Result | None]],
    book_of: Callable[[str], RuleBook],
    curve: Curve,
    closed: Sequence[Trade],
) -> Scorecard:
    """`book_of` gives the rule book that a decision's `rules_hash` names."""
    counts, rows, bills = Counts(), [], np.zeros(len(curve.time) + 1)
    for decision, result in decided:
        counts.add(decision)
        if decision.advice is not None and decision.advice.usage.cost:
            bills[curve.time.searchsorted(decision.setup.time)] += float(decision.advice.usage.cost)
        if result is not None:
            equity = curve.balance_at(decision.setup.time) if decision.advice else 0.0
            rows.append(case_of(decision, result, book_of(decision.rules_hash), equity))
    counts.results = len(rows)
    account, comparisons = takings(curve, closed, counts.usage.cost), compare(Cases(rows))
    models = sorted({case.model for case in rows if case.model is not None})
    sentences = headline(account, counts.usage, comparisons)
    net_equity = curve.equity - bills[:-1].cumsum()
    return Scorecard(sentences, models, counts, account, curve, net_equity, comparisons)

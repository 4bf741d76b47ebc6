"""The scorecard: whether the advisor and the rules help, and how sure that is. It is private."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from kestrel.domain.decision import Decision
from kestrel.domain.lesson import Study
from kestrel.domain.result import Result, ShadowAnswer
from kestrel.domain.ruling import Usage
from kestrel.domain.text import counted
from kestrel.domain.times import iso
from kestrel.domain.trade import Trade
from kestrel.lessons.overview import LessonHistory, Overview, overview
from kestrel.rules.book import RuleBook
from kestrel.scorecard.account import Curve, Pnl, account_pnl
from kestrel.scorecard.comparisons import Comparison, Line, compare, comparisons_json
from kestrel.scorecard.scored import ScoredResult, ScoredResults, scored_result
from kestrel.scorecard.shadows import Shadow, rank_shadows, shadows_comparison
from kestrel.scorecard.words import headline


@dataclass(slots=True)
class Counts:
    setups: int = 0
    results: int = 0
    """The others are still open, or had no candles to follow."""
    decisions: int = 0
    """Setups that were put to the advisor: the public log's records, but for approvals."""
    outcomes: Counter[str] = field(default_factory=Counter)
    """Of those decisions."""
    limits: Counter[str] = field(default_factory=Counter)
    """What blocked setups, before or after asking."""
    usage: Usage = Usage()
    """Of rulings and of studies."""

    def add(self, decision: Decision) -> None:
        if decision.approves:  # Its setup was counted as escalated.
            return
        self.setups += 1
        if decision.limit:
            self.limits[decision.limit] += 1
        if decision.advice is not None:
            self.decisions += 1
            self.outcomes[decision.outcome.value] += 1
            if decision.advice.usage.calls:
                self.usage += decision.advice.usage


@dataclass(frozen=True, slots=True)
class Cutoffs:
    """Each model's knowledge cut-off: the first moment that it cannot have read about."""

    advisor: int | None = None
    shadows: Mapping[str, int | None] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Scorecard:
    headline: Sequence[str]
    models: Sequence[str]
    """Empty where only the embedded rubric ruled."""
    counts: Counts
    account: Pnl
    curve: Curve
    """Net of the model's cost."""
    comparisons: dict[str, Comparison]
    lessons: Overview
    shadows: Sequence[Shadow] = ()
    """The best first."""
    results: Sequence[ScoredResult] = ()

    @property
    def sections(self) -> dict[str, Comparison]:
        """The comparisons as they are shown, with that of the shadows after the advisor's."""
        first = {name: self.comparisons[name] for name in ("advisor", "knowledge_cutoff")}
        return first | {"shadows": shadows_comparison(self.shadows)} | self.comparisons

    @property
    def period(self) -> tuple[str, str] | None:
        time = self.curve.time
        return (iso(time.item(0)), iso(time.item(-1))) if len(time) else None

    @property
    def scope(self) -> str:
        """A sentence on the period and the counts that the scorecard rests on."""
        if self.period is None:
            return "No candle close has been worked yet."
        counts, (since, until) = self.counts, self.period
        # Not "put to" the model: it never sees those that the rubric vetoes in code.
        advisor = f"the advisor ({' and '.join(self.models)})" if self.models else "the advisor"
        closed = counted(self.account.trades, "closed trade")
        text = (
            f"{since[:10]} to {until[:10]}: {counted(counts.setups, 'setup')}, "
            f"{counts.decisions:,} put to {advisor}, {closed}."
        )
        if waiting := counts.setups - counts.results:
            text += f" Setups with no result yet, which are left out: {waiting:,}."
        return text

    def as_json(self) -> dict[str, Any]:
        since, until = self.period or (None, None)
        counts, advisor = self.counts, self.comparisons["advisor"].lines
        by_rubric = advisor["rubric_minus_scanner"]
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
            "comparisons": comparisons_json(self.comparisons),
            "outlook": _outlook_json(advisor.get("model_minus_scanner", by_rubric)),
            "shadows": {
                shadow.name: _shadow_json(rank, shadow)
                for rank, shadow in enumerate(self.shadows, 1)
            },
            "lessons": _lessons_json(self.lessons),
        }


def score(
    decided: Iterable[tuple[Decision, Result | None]],
    book_of: Callable[[str], RuleBook],
    curve: Curve,
    closed: Sequence[Trade],
    library: Sequence[LessonHistory],
    studies: Sequence[Study],
    answers: Iterable[ShadowAnswer] = (),
    cutoffs: Cutoffs | None = None,
) -> Scorecard:
    """Build the scorecard. `book_of` gives the rule book for a `rules_hash`."""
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
    results, cutoffs = ScoredResults(rows), cutoffs or Cutoffs()
    account, comparisons = account_pnl(curve, closed, bills), compare(results, cutoffs.advisor)
    shadows = rank_shadows(results, answers, cutoffs.shadows)
    models = sorted({scored.model for scored in rows if scored.model is not None})
    sentences = headline(account, counts.usage, comparisons, shadows)
    net = curve.less(bills)
    return Scorecard(sentences, models, counts, account, net, comparisons, lessons, shadows, rows)


def _outlook_json(line: Line) -> dict[str, Any] | None:
    return asdict(line.outlook) if line.outlook else None


def _shadow_json(rank: int, shadow: Shadow) -> dict[str, Any]:
    return {
        "rank": rank,
        "models": list(shadow.models),
        "skill": asdict(shadow.skill.estimate),
        "outlook": _outlook_json(shadow.skill),
        **{f"skill_{when}_cutoff": asdict(line.estimate) for when, line in shadow.split.items()},
        "against": {name: asdict(line.estimate) for name, line in shadow.against.items()},
        "against_advisor": asdict(shadow.against_advisor.estimate),
        "answered": shadow.answered,
        "failed": shadow.failed,
        "failure_rate": round(shadow.failure_rate, 4),
        "causes": dict(shadow.causes),
        "calls": shadow.usage.calls,
        "cost": float(shadow.usage.cost),
    }


def _lessons_json(lessons: Overview) -> dict[str, Any]:
    most_audited = [
        {
            "id": entry.lesson.id,
            "lesson": entry.lesson.text.lesson,
            "scope": str(entry.lesson.scope),
            "retired": entry.retirement is not None,
            "effects": entry.effects,
            "balance_r": entry.balance,
        }
        for entry in lessons.most_audited
    ]
    plain = "studies", "refused", "active", "retired", "effects", "data_lessons", "missing_inputs"
    return {name: getattr(lessons, name) for name in plain} | {
        "drivers": lessons.drivers,
        "calls": lessons.usage.calls,
        "cost": float(lessons.usage.cost),
        "most_audited": most_audited,
    }

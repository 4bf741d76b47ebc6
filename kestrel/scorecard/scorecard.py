"""The scorecard: whether the advisor and the rules help, and how sure that is. It is private."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import takewhile
from typing import Any

import numpy as np

from kestrel.domain.lesson import Study
from kestrel.domain.market import Floats
from kestrel.domain.result import ShadowAnswer
from kestrel.domain.ruling import Outcome
from kestrel.domain.text import counted
from kestrel.domain.times import iso
from kestrel.lessons.overview import LessonHistory, Overview, overview
from kestrel.scorecard import words
from kestrel.scorecard.account import Bill, ClosedTrade, Curve, Figures, account_pnl
from kestrel.scorecard.alone import Causes, difference, estimate_alone, smaller_sizes
from kestrel.scorecard.comparisons import Comparison, Line, compare, comparisons_json
from kestrel.scorecard.scored import ScoredResult, ScoredResults
from kestrel.scorecard.shadows import Shadow, rank_shadows, shadows_comparison
from kestrel.scorecard.trades import Breakdown, breakdowns, ratios, statistics

_HALTS = {"drawdown": "the drawdown limit", "halted": "a halt"}
_NOT_IN_RESULTS = "max_drawdown_pct", "marked_sharpe", "marked_sortino", "fees", "funding"
"""Results show neither costs nor the swings of open positions."""


@dataclass(frozen=True, slots=True)
class Counts:
    setups: int
    results: int
    """The others are still open, or had no candles to follow."""
    decisions: int
    """Setups that were put to the advisor: the public log's records, but for approvals."""
    outcomes: dict[str, int]
    """Of those decisions."""
    limits: dict[str, int]
    """What blocked setups, before or after asking."""
    model_calls: int
    """For rulings and for studies."""
    gated: dict[str, int]
    """Gated bots' `rulings`, their results `reported` or `estimated`, and `unruled` entries."""

    @property
    def all_gated(self) -> bool:
        """Then Kestrel's account has nothing to tell."""
        return 0 < self.setups == self.gated["rulings"]

    @classmethod
    def of(cls, setups: Sequence[ScoredResult], studies: int, unruled: int) -> "Counts":
        outcomes = Counter([str(row.outcome) for row in setups if row.asked])
        limits = Counter([row.limit for row in setups if row.limit])
        tallies = dict(sorted(outcomes.items())), dict(sorted(limits.items()))
        results, calls = sum([row.ended > 0 for row in setups]), sum([r.calls for r in setups])
        bots = [row for row in setups if row.gated]
        known = Counter(row.reported for row in bots if row.ended)
        gated = {"rulings": len(bots), "reported": known[True], "estimated": known[False]}
        gated["unruled"] = unruled
        return cls(len(setups), results, outcomes.total(), *tallies, calls + studies, gated)


@dataclass(frozen=True, slots=True)
class Trading:
    """An account with its closed trades: the real one, or that of the strategies alone."""

    trades: list[ClosedTrade]
    curve: Curve
    """Net of the model's cost."""
    account: Figures
    statistics: Figures

    @classmethod
    def of(cls, trades: list[ClosedTrade], curve: Curve, bills: Sequence[Bill] = ()) -> "Trading":
        net = curve.less(bills)
        marked = ratios(np.array([*net.daily_returns().values()]), "marked_")
        account = account_pnl(curve, trades, bills) | marked
        return cls(trades, net, account, statistics(trades, curve, net))

    def figures(self) -> Figures:
        return self.account | self.statistics


@dataclass(frozen=True, slots=True)
class Cutoffs:
    """Each model's knowledge cut-off: the first moment that it cannot have read about."""

    advisor: int | None = None
    shadows: Mapping[str, int | None] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Scorecard:
    opening: list[str]
    """What the trades made."""
    stopped: list[str]
    """When entries stopped, if they did."""
    models: Sequence[str]
    """Empty where only the embedded rubric ruled."""
    counts: Counts
    advised: Trading
    alone: Trading | None
    """None where the run itself was alone."""
    difference: Causes
    smaller_sizes: Causes
    breakdowns: dict[str, Breakdown]
    comparisons: dict[str, Comparison]
    lessons: Overview
    shadows: Sequence[Shadow] = ()
    """The best first."""
    results: Sequence[ScoredResult] = ()
    buy_and_hold: Floats | None = None
    """Its growth at each time of the curve, where there are candles."""

    @property
    def buy_and_hold_pct(self) -> float | None:
        held = self.buy_and_hold
        return None if held is None else round(100 * (held.item(-1) - 1), 4)

    @property
    def luck(self) -> list[str]:
        """The sentence on luck, where an advisor has answered."""
        return [words.luck(self.comparisons)] if self.alone and self.counts.decisions else []

    @property
    def headline(self) -> list[str]:
        return [*self.opening, *self.stopped, *self.luck]

    @property
    def gain(self) -> Line:
        lines = self.comparisons["advisor"].lines
        return lines.get("model_minus_scanner", lines["rubric_minus_scanner"])

    def notes(self, section: str) -> list[str]:
        if section == "advisor" and self.gain.outlook:
            return [words.outlook(self.gain.outlook, "over the scanner")]
        return words.shadow_notes(self.shadows) if section == "shadows" else []

    @property
    def sections(self) -> dict[str, Comparison]:
        """The comparisons as they are shown, with that of the shadows after the advisor's."""
        first = {name: self.comparisons[name] for name in ("advisor", "knowledge_cutoff")}
        return first | {"shadows": shadows_comparison(self.shadows)} | self.comparisons

    @property
    def period(self) -> tuple[str, str] | None:
        time = self.advised.curve.time
        return (iso(time.item(0)), iso(time.item(-1))) if len(time) else None

    @property
    def scope(self) -> str:
        """A sentence on the period and the counts that the scorecard rests on."""
        if self.period is None:
            return "No candle close has been worked yet."
        counts, (since, until) = self.counts, self.period
        # Not "put to" the model: it never sees those that the rubric vetoes in code.
        advisor = f"the advisor ({' and '.join(self.models)})" if self.models else "the advisor"
        text = f"{since[:10]} to {until[:10]}: {counted(counts.setups, 'setup')}"
        text += f", {counts.decisions:,} put to {advisor}." if self.alone else ", traded alone."
        if waiting := counts.setups - counts.results:
            text += f" Setups with no result yet, which are left out: {waiting:,}."
        return text

    def as_json(self) -> dict[str, Any]:
        since, until = self.period or (None, None)
        held = {"buy_and_hold_pct": self.buy_and_hold_pct}
        return {
            "headline": self.headline,
            "since": since,
            "until": until,
            "models": list(self.models),
            **asdict(self.counts),
            **self.advised.account,
            "statistics": self.advised.statistics | held,
            "alone": (self.alone or self.advised).figures(),
            "difference": self.difference,
            "smaller_sizes": self.smaller_sizes,
            **self.breakdowns,
            "comparisons": comparisons_json(self.comparisons),
            "outlook": self.gain.outlook and asdict(self.gain.outlook),
            "shadows": {s.name: {"rank": n} | s.as_json() for n, s in enumerate(self.shadows, 1)},
            "lessons": _lessons_json(self.lessons),
        }


def score(
    rows: Sequence[ScoredResult],
    curve: Curve,
    closed: list[ClosedTrade],
    library: Sequence[LessonHistory] = (),
    studies: Sequence[Study] = (),
    answers: Iterable[ShadowAnswer] = (),
    cutoffs: Cutoffs | None = None,
    alone: Trading | None = None,
    unruled: int = 0,
) -> Scorecard:
    """Build the scorecard from `rows`, by time. With no `alone`, that is estimated from them."""
    lessons, setups = overview(library, studies), [row for row in rows if not row.approval]
    studied = {study.decision_id: float(study.usage.cost) for study in studies}
    paid = [row for row in setups if row.cost or row.decision_id in studied]
    for row, balance in zip(paid, curve.balance_at([row.time for row in paid]), strict=True):
        cost, one_r = row.cost + studied.get(row.decision_id, 0.0), balance * row.risk_pct / 100
        row.model_r = cost / one_r if one_r > 0 else 0.0
    bills = [(s.time, float(s.usage.cost)) for s in studies] + [(r.time, r.cost) for r in paid]
    advised = Trading.of(closed, curve, bills)
    counts = Counts.of(setups, lessons.usage.calls, unruled)
    if alone is None:
        alone = Trading.of(*estimate_alone([row for row in setups if not row.gated], curve))
        alone.account.update(dict.fromkeys(_NOT_IN_RESULTS))
    results, cutoffs = ScoredResults([row for row in setups if row.ended]), cutoffs or Cutoffs()
    stoppers = Counter(() if closed else (r.cause for r in setups if r.outcome != Outcome.APPROVED))
    comparisons = compare(results, cutoffs.advisor)
    traded = comparisons["by_outcome"].lines.get(Outcome.APPROVED)
    made = words.account(advised.account, traded, counts.model_calls, stoppers, counts.setups)
    return Scorecard(
        opening=[*words.gate(counts.gated), *([] if counts.all_gated else [made])],
        stopped=_stopped(setups),
        models=sorted({row.model for row in setups if row.model is not None}),
        counts=counts,
        advised=advised,
        alone=alone,
        difference=difference(alone.trades, closed, rows),
        smaller_sizes=smaller_sizes(closed, rows),
        breakdowns=breakdowns(closed),
        comparisons=comparisons,
        lessons=lessons,
        shadows=rank_shadows(results, answers, cutoffs.shadows),
        results=results.rows,
    )


def _stopped(setups: Sequence[ScoredResult]) -> list[str]:
    """A sentence, if a halt has blocked the latest setups."""
    latest = (row for row in reversed(setups) if row.contender)
    if not (blocked := list(takewhile(lambda row: row.limit in _HALTS, latest))):
        return []
    first = blocked[-1]
    return [
        f"Entries have stopped: from {iso(first.time)[:10]} on, {_HALTS[first.cause]} blocked "
        f"every setup ({len(blocked):,})."
    ]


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

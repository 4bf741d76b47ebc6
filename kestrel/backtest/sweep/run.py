"""Many backtests under the rubric, ranked on one period and reported on a later one.

A small change moves a return, as one trade more or less decides which later ones find room. So the
winner is also weighed against luck.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from itertools import count, pairwise
from statistics import NormalDist, fmean, pvariance, variance
from typing import Any

from kestrel.backtest.replay import chosen
from kestrel.backtest.simulation import OnProgress, Period, closes_in
from kestrel.backtest.sweep.grid import Point
from kestrel.backtest.sweep.trial import Figure, SweepInputs, Trial, TrialFigures, mean_r
from kestrel.domain.errors import InputError
from kestrel.domain.fills import NEVER
from kestrel.domain.times import DAY, iso
from kestrel.scorecard.intervals import enough

RUNS = 10
"""For the winner, and as many for its rival."""
_ALPHA = 0.05
Runner = Callable[[SweepInputs, Sequence[Trial]], Iterable[TrialFigures]]
"""Gives each trial's figures, in the order of the trials."""


@dataclass(frozen=True, slots=True)
class Fold:
    ranking: Period
    later: Period
    end: int

    def as_json(self) -> dict[str, Any]:
        start, cut = iso(self.ranking.since or 0), iso(self.later.since or 0)
        later = {"since": cut, "until": iso(self.end)}
        return {"ranked_on": {"since": start, "until": cut}, "reported_on": later}


@dataclass(frozen=True, slots=True)
class Noise:
    """Returns are percentages, on the ranking period."""

    rival_rank: int
    """Of the rules as they are, or of the second where those came first."""
    winner_returns: Sequence[float]
    rival_returns: Sequence[float]
    """Each with a few approvals vetoed at random, lowest first."""
    lead: float
    needed: float
    """Luck alone gives the best of this many rule books such a lead at most one time in twenty."""
    too_few: bool
    """Neither made enough trades for their luck to be measured."""
    stands_out: bool


def weigh(
    winner: TrialFigures,
    rival: TrialFigures,
    rival_rank: int,
    shaken: tuple[Sequence[float], Sequence[float]],
    books: int,
) -> Noise:
    """Test the winner's lead against luck. `shaken` has each one's returns under random vetoes."""
    ours, theirs = map(sorted, shaken)
    gaps = [one - other for one, other in zip(winner.by_day, rival.by_day, strict=True)]
    spread = math.sqrt(max(variance(ours) + variance(theirs), len(gaps) * pvariance(gaps)))
    needed = round(NormalDist().inv_cdf(1 - _ALPHA / books) * spread, 2)
    lead = round(winner.shown["return_pct"] - rival.shown["return_pct"], 2)
    too_few = not (_enough(winner) or _enough(rival))
    stands_out = not too_few and lead > needed and fmean(ours) > fmean(theirs)
    return Noise(rival_rank, ours, theirs, lead, needed, too_few, stands_out)


def sweep(
    inputs: SweepInputs,
    points: Sequence[Point],
    folds: Sequence[Fold],
    rank_by: Figure,
    runner: Runner,
    progress: OnProgress | None = None,
) -> dict[str, Any]:
    """Choose a point in each fold, and try it on what came next. Each run has a fresh account.

    The rows and the noise are those of the last fold, which ranks on the most.
    """
    done, size = count(1), len(points)
    total = (len(folds) + 1) * size + 2 * (len(folds) - 1) + 2 * RUNS * (size > 1)

    def run(trials: Sequence[Trial]) -> list[TrialFigures]:
        found = {}
        order = sorted(range(len(trials)), key=lambda n: _scan_of(trials[n]))
        for n, figures in zip(order, runner(inputs, [trials[n] for n in order]), strict=True):
            found[n] = figures
            if progress is not None:
                progress(next(done), total)
        return [found[n] for n in range(len(trials))]

    periods = *(fold.ranking for fold in folds), folds[-1].later
    figures = run([Trial(point.book, period) for period in periods for point in points])
    *rankings, later = (figures[at : at + size] for at in range(0, len(figures), size))
    orders = [best_first(each, rank_by) for each in rankings]
    current, ranked = next(n for n, point in enumerate(points) if point.current), orders[-1]
    rival = ranked.index(current) or 1
    trials = [
        Trial(points[n].book, fold.later)
        for fold, order in zip(folds[:-1], orders, strict=False)
        for n in (order[0], current)
    ]
    for n in (ranked[0], ranked[rival]) if size > 1 else ():
        trials += [Trial(points[n].book, folds[-1].ranking, seed) for seed in range(RUNS)]
    figures, earlier = run(trials), 2 * (len(folds) - 1)
    ours, theirs = [*figures[:earlier:2], later[ranked[0]]], [*figures[1:earlier:2], later[current]]
    noise = None
    if shaken := [each.shown["return_pct"] for each in figures[earlier:]]:
        both = rankings[-1][ranked[0]], rankings[-1][ranked[rival]]
        noise = asdict(weigh(*both, rival + 1, (shaken[:RUNS], shaken[RUNS:]), size))

    def row(n: int, ranking: Sequence[TrialFigures], after: TrialFigures) -> dict[str, Any]:
        book, _ = chosen(points[n].book, inputs.recording.signals, inputs.options)
        named = {"settings": points[n].settings, "rules_hash": book.hash}
        return named | {"ranking": ranking[n].shown, "later": after.shown}

    later_ranks = {n: rank for rank, n in enumerate(best_first(later, rank_by), 1)}
    return folds[-1].as_json() | {
        "rank_by": rank_by,
        "noise": noise,
        "rows": [
            {"rank": rank, "later_rank": later_ranks[n]} | row(n, rankings[-1], later[n])
            for rank, n in enumerate(ranked, 1)
        ],
        "folds": [
            fold.as_json() | row(order[0], ranking, our) | {"current": their.shown}
            for fold, order, ranking, our, their in zip(
                folds, orders, rankings, ours, theirs, strict=True
            )
        ],
        "out_of_sample": {"chosen": _in_a_row(ours), "current": _in_a_row(theirs)},
    }


def _scan_of(trial: Trial) -> tuple[int, int, str]:
    """Trials that agree in this share a scan, if one follows the other."""
    return trial.period.since or 0, trial.period.until or 0, trial.book.playbooks.model_dump_json()


def _in_a_row(runs: Sequence[TrialFigures]) -> dict[str, Any]:
    grown = math.prod(1 + run.shown["return_pct"] / 100 for run in runs)
    return {
        "return_pct": round(100 * (grown - 1), 2) + 0.0,
        **{name: sum(run.shown[name] for run in runs) for name in ("trades", "halts")},
        "mean_r": mean_r([result for run in runs for result in run.results]),
    }


def best_first(figures: Sequence[TrialFigures], by: Figure) -> list[int]:
    """A ratio of a few trades is mostly luck, so those come after the others."""

    def key(n: int) -> tuple[bool, bool, float, float]:
        shown = figures[n].shown
        few = by != "return_pct" and not _enough(figures[n])
        return shown[by] is None, few, -(shown[by] or 0), shown["max_drawdown_pct"]

    return sorted(range(len(figures)), key=key)


def _enough(figures: TrialFigures) -> bool:
    return enough(figures.shown["trades"], figures.shown["mean_r"]["days"])


def folds_of(
    inputs: SweepInputs, points: Sequence[Point], split: int | None, folds: int
) -> list[Fold]:
    """Cut what follows the split into equal parts, at UTC midnights. Each ranks on all before it.

    The period begins when the longest warm-up ends, and has no more days than the signals have.
    """
    recording, options = inputs.recording, inputs.options
    books = [chosen(point.book, recording.signals, options)[0] for point in points]
    period, signals = options.period, recording.signals.signals if recording.signals else ()
    for name in sorted({signal.strategy for signal in signals}):
        if any(book.signals.strategies[name].gate for book in books):
            raise InputError(f"{name} has a `gate`, so it makes no trade here: remove that key")
    closes = min((closes_in(recording.histories, book, period, True) for book in books), key=len)
    start, end = closes[0], closes[-1]
    if signals and not options.with_playbooks:
        times = [signal.time or 0 for signal in signals]
        start, end = max(start, min(times) // DAY * DAY), min(end, max(times))
        if start >= end:
            raise InputError(f"no signal falls between {iso(closes[0])} and {iso(closes[-1])}")
    if split is None:
        split = (start + 2 * (end - start) // (folds + 2)) // DAY * DAY
    if not start < split < end:
        raise InputError(
            f"a split at {iso(split)} leaves one period empty: give --split a time between "
            f"{iso(start)} and {iso(end)}"
        )
    cuts = [split, *((split + n * (end - split) // folds) // DAY * DAY for n in range(1, folds))]
    if any(cut >= following for cut, following in pairwise(cuts)):
        raise InputError(f"{folds} folds leave one of them less than a day: give fewer --folds")
    return [
        Fold(Period(start, cut), Period(cut, until), min(until or NEVER, closes[-1]))
        for cut, until in zip(cuts, [*cuts[1:], period.until], strict=True)
    ]

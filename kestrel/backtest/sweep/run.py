"""Many backtests under the rubric, ranked on one period and reported on a later one.

A small change moves a return, as one trade more or less decides which later ones find room. So the
winner is also weighed against luck.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise, product
from statistics import NormalDist, fmean, pvariance, variance
from typing import Any

from kestrel.backtest.replay import chosen
from kestrel.backtest.simulation import OnProgress, Period, closes_in
from kestrel.backtest.sweep.grid import Point
from kestrel.backtest.sweep.trial import Figure, SweepInputs, Trial, TrialFigures, mean_r
from kestrel.domain.errors import InputError
from kestrel.domain.fills import NEVER
from kestrel.domain.times import DAY, iso
from kestrel.scorecard.intervals import enough, rounded

RUNS = 10
"""For the winner, and as many for its rival."""
_ALPHA = 0.05
Runner = Callable[[SweepInputs, Sequence[Trial]], Iterable[TrialFigures]]
"""Gives each trial's figures, in the order of the trials."""
_Key = tuple[int, Period, int | None]
"""A trial: its point's place in the grid, its period, and the seed of its noise."""


@dataclass(frozen=True, slots=True)
class Fold:
    ranking: Period
    later: Period
    end: int

    def as_json(self) -> dict[str, Any]:
        start, cut = iso(self.ranking.since or 0), iso(self.later.since or 0)
        later = {"since": cut, "until": iso(self.end)}
        return {"ranked_on": {"since": start, "until": cut}, "reported_on": later}


def weigh(
    winner: TrialFigures, rival: TrialFigures, shaken: Sequence[Sequence[float]], books: int
) -> dict[str, Any]:
    """Test the winner's lead against luck. `shaken` has each one's returns under random vetoes.

    Luck alone gives the best of so many `books` the lead that is `needed` one time in twenty.
    """
    ours, theirs = map(sorted, shaken)
    gaps = [one - other for one, other in zip(winner.by_day, rival.by_day, strict=True)]
    spread = math.sqrt(max(variance(ours) + variance(theirs), len(gaps) * pvariance(gaps)))
    needed = round(NormalDist().inv_cdf(1 - _ALPHA / books) * spread, 2)
    lead = round(winner.shown["return_pct"] - rival.shown["return_pct"], 2)
    too_few = not (_enough(winner) or _enough(rival))
    return {
        "winner_returns": ours,
        "rival_returns": theirs,
        "lead": lead,
        "needed": needed,
        "too_few": too_few,
        "stands_out": not too_few and lead > needed and fmean(ours) > fmean(theirs),
    }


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
    last, grid, found = folds[-1], range(len(points)), dict[_Key, TrialFigures]()
    most = (len(folds) + 1) * len(grid) + 2 * (len(folds) - 1) + 2 * RUNS * (len(grid) > 1)

    def run(wanted: Iterable[_Key]) -> None:
        keys = sorted(set(wanted) - found.keys(), key=by_scan)
        trials = [Trial(points[n].book, period, seed) for n, period, seed in keys]
        for key, figures in zip(keys, runner(inputs, trials) if keys else (), strict=True):
            found[key] = figures
            if progress is not None:
                progress(len(found), most)

    def by_scan(key: _Key) -> tuple[int, int, str]:
        """Trials that agree in this share a scan, if one follows the other."""
        n, period, _ = key
        return period.since or 0, period.until or 0, points[n].book.playbooks.model_dump_json()

    def ranks(period: Period) -> list[int]:
        return best_first([found[n, period, None] for n in grid], rank_by)

    def row(n: int, fold: Fold) -> dict[str, Any]:
        book, _ = chosen(points[n].book, inputs.recording.signals, inputs.options)
        ranking, later = (found[n, period, None].shown for period in (fold.ranking, fold.later))
        named = {"settings": points[n].settings, "rules_hash": book.hash}
        return named | {"ranking": ranking, "later": later}

    run(product(grid, [*(fold.ranking for fold in folds), last.later], [None]))
    current = next(n for n in grid if points[n].current)
    ranked, later, noise = ranks(last.ranking), ranks(last.later), None
    ours: list[_Key] = [(ranks(fold.ranking)[0], fold.later, None) for fold in folds]
    theirs: list[_Key] = [(current, fold.later, None) for fold in folds]
    place = ranked.index(current) or 1  # The rival is the second, where the current rules won.
    rivals = (ranked[0], ranked[place]) if len(grid) > 1 else ()
    shaken = [[(n, last.ranking, seed) for seed in range(RUNS)] for n in rivals]
    run(chain(ours, theirs, *shaken))
    if rivals:
        winner, rival = (found[n, last.ranking, None] for n in rivals)
        returns = [[found[key].shown["return_pct"] for key in keys] for keys in shaken]
        noise = {"rival_rank": place + 1} | weigh(winner, rival, returns, len(grid))
    return last.as_json() | {
        "rank_by": rank_by,
        "noise": noise,
        "rows": [
            {"rank": rank, "later_rank": later.index(n) + 1} | row(n, last)
            for rank, n in enumerate(ranked, 1)
        ],
        "folds": [
            fold.as_json() | row(n, fold) | {"current": found[current, fold.later, None].shown}
            for fold, (n, _, _) in zip(folds, ours, strict=True)
        ],
        "out_of_sample": {
            "chosen": _in_a_row([found[key] for key in ours]),
            "current": _in_a_row([found[key] for key in theirs]),
        },
    }


def _in_a_row(runs: Sequence[TrialFigures]) -> dict[str, Any]:
    grown = math.prod(1 + run.shown["return_pct"] / 100 for run in runs)
    return {
        "return_pct": rounded(100 * (grown - 1), 2),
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

"""Many backtests under the rubric, ranked on one period and reported on a later one.

A small change moves a return, as one trade more or less decides which later ones find room. So the
winner is also weighed against luck.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from itertools import count
from statistics import NormalDist, fmean, pvariance, variance
from typing import Any

from kestrel.backtest.simulation import OnProgress, Period, Recording, closes_in
from kestrel.backtest.sweep.grid import Point
from kestrel.backtest.sweep.trial import SweepInputs, Trial, TrialFigures
from kestrel.domain.errors import InputError
from kestrel.domain.times import DAY, iso
from kestrel.scorecard.intervals import enough

RUNS = 10
"""For the winner, and as many for its rival."""
_ALPHA = 0.05
Runner = Callable[[SweepInputs, Sequence[Trial]], Iterable[TrialFigures]]
"""Gives each trial's figures, in the order of the trials."""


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
    lead = round(winner.return_pct - rival.return_pct, 2)
    too_few = not any(enough(side.trades, side.mean_r.days) for side in (winner, rival))
    stands_out = not too_few and lead > needed and fmean(ours) > fmean(theirs)
    return Noise(rival_rank, ours, theirs, lead, needed, too_few, stands_out)


def sweep(
    inputs: SweepInputs,
    points: Sequence[Point],
    period: Period,
    split: int | None,
    runner: Runner,
    progress: OnProgress | None = None,
) -> dict[str, Any]:
    """Run every point on both periods, each with a fresh account, and rank them on the first."""
    start, split, end = _bounds(inputs.recording, points, period, split)
    periods = Period(start, split), Period(split, period.until)
    done, total = count(1), 2 * len(points) + 2 * RUNS * (len(points) > 1)

    def run(trials: Sequence[Trial]) -> list[TrialFigures]:
        found = []
        for figures in runner(inputs, trials):
            found.append(figures)
            if progress is not None:
                progress(next(done), total)
        return found

    figures = run([Trial(point.book, part) for point in points for part in periods])
    earlier, later = figures[::2], figures[1::2]
    ranked, ranked_later = _best_first(earlier), _best_first(later)
    best_first = [(points[n], earlier[n]) for n in ranked]
    return {
        "ranked_on": {"since": iso(start), "until": iso(split)},
        "reported_on": {"since": iso(split), "until": iso(end)},
        "noise": asdict(_noise(run, best_first, periods[0])) if points[1:] else None,
        "rows": [
            {
                "rank": rank,
                "later_rank": ranked_later.index(n) + 1,
                "settings": points[n].settings,
                "rules_hash": points[n].book.hash,
                "ranking": _shown(earlier[n]),
                "later": _shown(later[n]),
            }
            for rank, n in enumerate(ranked, 1)
        ],
    }


def _noise(
    run: Callable[[Sequence[Trial]], list[TrialFigures]],
    ranked: Sequence[tuple[Point, TrialFigures]],
    period: Period,
) -> Noise:
    rival = next((n for n, (point, _) in enumerate(ranked) if point.current), 0) or 1
    books = ranked[0][0].book, ranked[rival][0].book
    shaken = run([Trial(book, period, seed) for book in books for seed in range(RUNS)])
    returns = [figures.return_pct for figures in shaken]
    both = ranked[0][1], ranked[rival][1]
    return weigh(*both, rival + 1, (returns[:RUNS], returns[RUNS:]), len(ranked))


def _shown(figures: TrialFigures) -> dict[str, Any]:
    return {name: value for name, value in asdict(figures).items() if name != "by_day"}


def _best_first(figures: Sequence[TrialFigures]) -> list[int]:
    return sorted(
        range(len(figures)), key=lambda n: (-figures[n].return_pct, figures[n].max_drawdown_pct, n)
    )


def _bounds(
    recording: Recording, points: Sequence[Point], period: Period, split: int | None
) -> tuple[int, int, int]:
    """The period that all trials share. It starts when the longest warm-up ends."""
    closes = min((closes_in(recording.histories, p.book, period, True) for p in points), key=len)
    if split is None:
        split = closes[2 * len(closes) // 3] // DAY * DAY
    if not closes[0] < split < closes[-1]:
        raise InputError(
            f"a split at {iso(split)} leaves one period empty: give --split a time between "
            f"{iso(closes[0])} and {iso(closes[-1])}"
        )
    return closes[0], split, closes[-1]

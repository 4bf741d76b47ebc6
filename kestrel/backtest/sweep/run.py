"""Many replays under the rubric: ranked on one period, then reported on a later one."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from itertools import count
from typing import Any

from kestrel.backtest.simulation import OnProgress, Period, Recording, closes_in
from kestrel.backtest.sweep.grid import Point
from kestrel.backtest.sweep.noise import RUNS, Noise, weigh
from kestrel.backtest.sweep.trial import Figures, Ground, Trial
from kestrel.domain.errors import InputError
from kestrel.domain.times import DAY, iso

Runner = Callable[[Ground, Sequence[Trial]], Iterable[Figures]]
"""Gives each trial's figures, in the order of the trials."""


def sweep(
    ground: Ground,
    points: Sequence[Point],
    period: Period,
    split: int | None,
    runner: Runner,
    progress: OnProgress | None = None,
) -> dict[str, Any]:
    """Each period starts with a fresh account, and the first sees no candle of the second."""
    start, split, end = _bounds(ground.recording, points, period, split)
    periods = Period(start, split), Period(split, period.until)
    done, total = count(1), 2 * len(points) + 2 * RUNS * (len(points) > 1)

    def run(trials: Sequence[Trial]) -> list[Figures]:
        """Those that can share a scan go together."""
        order = sorted(range(len(trials)), key=lambda n: trials[n].book.playbooks.model_dump_json())
        found = {}
        for n, figures in zip(order, runner(ground, [trials[n] for n in order]), strict=True):
            found[n] = figures
            if progress is not None:
                progress(next(done), total)
        return [found[n] for n in range(len(trials))]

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
    run: Callable[[Sequence[Trial]], list[Figures]],
    ranked: Sequence[tuple[Point, Figures]],
    period: Period,
) -> Noise:
    rival = next((n for n, (point, _) in enumerate(ranked) if point.current), 0) or 1
    books = ranked[0][0].book, ranked[rival][0].book
    shaken = run([Trial(book, period, seed) for book in books for seed in range(RUNS)])
    returns = [figures.return_pct for figures in shaken]
    both = ranked[0][1], ranked[rival][1]
    return weigh(*both, rival + 1, (returns[:RUNS], returns[RUNS:]), len(ranked))


def _shown(figures: Figures) -> dict[str, Any]:
    return {name: value for name, value in asdict(figures).items() if name != "by_day"}


def _best_first(figures: Sequence[Figures]) -> list[int]:
    return sorted(
        range(len(figures)), key=lambda n: (-figures[n].return_pct, figures[n].max_drawdown_pct, n)
    )


def _bounds(
    recording: Recording, points: Sequence[Point], period: Period, split: int | None
) -> tuple[int, int, int]:
    """All start together, once the book with the longest warm-up is ready."""
    timeframe = recording.histories[0].candles.timeframe
    for point in points:
        point.book.playbooks.require_fit(timeframe)
    slowest = max((point.book for point in points), key=lambda b: b.playbooks.window(timeframe))
    closes = closes_in(recording.histories, slowest, period, all_ready=True)
    if split is None:
        split = closes[2 * len(closes) // 3] // DAY * DAY
    if not closes[0] < split < closes[-1]:
        raise InputError(
            f"a split at {iso(split)} leaves one period empty: give --split a time between "
            f"{iso(closes[0])} and {iso(closes[-1])}"
        )
    return closes[0], split, closes[-1]

"""Many replays under the rubric: ranked on one period, then reported on a later one."""

import asyncio
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kestrel.advisor.rubric import RubricAdvisor
from kestrel.advisor.settings import Language
from kestrel.backtest.simulation import OnProgress, Period, Recording, Simulation, closes_in
from kestrel.backtest.sweep.grid import Point
from kestrel.domain.errors import InputError
from kestrel.domain.paper import PaperSettings
from kestrel.domain.times import DAY, iso
from kestrel.journal import queries
from kestrel.journal.database import Database
from kestrel.journal.results import closed_trades
from kestrel.rules.book import RuleBook
from kestrel.scorecard.account import Curve, takings, trade_r
from kestrel.scorecard.intervals import Bootstrap, Estimate


@dataclass(frozen=True, slots=True)
class Ground:
    """What all trials share. It is sent to each worker once."""

    recording: Recording
    terms: PaperSettings
    language: Language


@dataclass(frozen=True, slots=True)
class Trial:
    book: RuleBook
    period: Period


@dataclass(frozen=True, slots=True)
class Figures:
    return_pct: float
    max_drawdown_pct: float
    trades: int
    halts: int
    mean_r: Estimate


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
    trials = [Trial(point.book, part) for point in points for part in periods]
    figures: list[Figures] = []
    for found in runner(ground, trials):
        figures.append(found)
        if progress is not None:
            progress(len(figures), len(trials))
    earlier, later = figures[::2], figures[1::2]
    ranked, ranked_later = _best_first(earlier), _best_first(later)
    return {
        "ranked_on": {"since": iso(start), "until": iso(split)},
        "reported_on": {"since": iso(split), "until": iso(end)},
        "rows": [
            {
                "rank": rank,
                "later_rank": ranked_later.index(n) + 1,
                "settings": points[n].settings,
                "rules_hash": points[n].book.hash,
                "ranking": asdict(earlier[n]),
                "later": asdict(later[n]),
            }
            for rank, n in enumerate(ranked, 1)
        ],
    }


def run_trial(ground: Ground, trial: Trial) -> Figures:
    simulation = Simulation(ground.recording, ground.terms, trial.book, trial.period)
    with closing(simulation), tempfile.TemporaryDirectory(prefix="kestrel-sweep-") as scratch:
        asyncio.run(simulation.run(RubricAdvisor(ground.language), Path(scratch, "log")))
        return _figures(simulation.database, len(simulation.halts))


def _figures(database: Database, halts: int) -> Figures:
    closed = [(decision.setup, trade) for _, decision, trade in closed_trades(database)]
    points = [*queries.performance(database), queries.engine_state(database).performance]
    account = takings(Curve.of(points), [trade for _, trade in closed])
    days = Bootstrap(np.array([setup.time // DAY for setup, _ in closed], np.int64))
    r = np.array([float(trade_r(setup, trade)) for setup, trade in closed])
    mean_r = days.mean(r, np.ones(len(r), np.bool_)).estimate()
    return Figures(account.return_pct, account.max_drawdown_pct, account.trades, halts, mean_r)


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

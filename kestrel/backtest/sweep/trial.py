"""One trial of a sweep, and where it runs: in processes here, or on a Dask cluster.

A trial is a backtest under the rubric, with no log and no files.
"""

import asyncio
import hashlib
import multiprocessing
import pickle
import signal
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from kestrel.advisor.rubric import RubricAdvisor
from kestrel.advisor.settings import Language
from kestrel.backtest.replay import Options, chosen
from kestrel.backtest.simulation import Period, Recording, Simulation, closes_in
from kestrel.domain.errors import InputError, KestrelError
from kestrel.domain.fills import PaperSettings
from kestrel.domain.ruling import Action, Advice, Question
from kestrel.domain.times import DAY
from kestrel.rules.book import RuleBook
from kestrel.scorecard.intervals import mean_at_one_look
from kestrel.scorecard.scorecard import Trading
from kestrel.system.garbage import collect_seldom

NOISE_VETOES = 0.02
Figure = Literal["return_pct", "sharpe", "sortino", "profit_factor", "expectancy_r", "win_rate"]
"""What trials can be ranked by."""


@dataclass(frozen=True, slots=True)
class SweepInputs:
    """What all trials share. It is sent to each worker once."""

    recording: Recording
    terms: PaperSettings
    language: Language
    options: Options


@dataclass(frozen=True, slots=True)
class Trial:
    book: RuleBook
    period: Period
    noise: int | None = None
    """With this seed, a few approvals are vetoed at random."""


@dataclass(frozen=True, slots=True)
class TrialFigures:
    shown: dict[str, Any]
    """Named as in a backtest's summary."""
    by_day: tuple[float, ...]
    """What each UTC day added to the return."""
    results: tuple[tuple[int, float], ...]
    """Each trade's UTC day and its R."""


def run_trial(inputs: SweepInputs, trial: Trial) -> TrialFigures:
    collect_seldom()  # No worker has been through the command line.
    book, file = chosen(trial.book, inputs.recording.signals, inputs.options)
    closes = closes_in(inputs.recording.histories, book, trial.period)
    if file and not any(closes[0] <= (signal.time or 0) <= closes[-1] for signal in file.signals):
        file = None  # A fold may have none, which a backtest would take for a mistake.
    recording = replace(inputs.recording, signals=file)
    with closing(Simulation(recording, inputs.terms, book, trial.period, only_trades=True)) as run:
        asyncio.run(run.run(_NoisyRubric(inputs.language, False, trial.noise), log=None))
        return figures_of(run.trading(), len(run.halts))


def figures_of(trading: Trading, halts: int) -> TrialFigures:
    curve, figures = trading.curve, trading.figures()
    results = tuple((trade.opened // DAY, trade.r) for trade in trading.trades)
    ends = curve.growth[np.diff((curve.time - 1) // DAY, append=-1) != 0]
    by_day = tuple((100 * np.diff(ends, prepend=curve.growth[0])).round(4).tolist())
    shown = {name: figures[name] for name in (*get_args(Figure), "max_drawdown_pct", "trades")}
    return TrialFigures(shown | {"halts": halts, "mean_r": mean_r(results)}, by_day, results)


def mean_r(results: Sequence[tuple[int, float]]) -> dict[str, Any]:
    days, r = np.array(results).reshape(-1, 2).T
    return asdict(mean_at_one_look(days.astype(np.int64), r))


@dataclass(frozen=True)
class _NoisyRubric(RubricAdvisor):
    seed: int | None = None

    async def rule(self, question: Question, book: RuleBook) -> Advice:
        advice = await super().rule(question, book)
        if self.seed is not None and advice.ruling and advice.ruling.action is Action.PROCEED:
            draw = hashlib.sha256(f"{self.seed} {question.setup.id}".encode()).digest()[:4]
            if int.from_bytes(draw) < NOISE_VETOES * 2**32:
                return replace(advice, ruling=replace(advice.ruling, action=Action.VETO))
        return advice


_inputs: SweepInputs
"""In a pool's worker: what it was started with."""


def in_processes(
    workers: int, inputs: SweepInputs, trials: Sequence[Trial]
) -> Iterator[TrialFigures]:
    if workers == 1:
        yield from (run_trial(inputs, trial) for trial in trials)
        return
    # A fork would copy the locks of whatever threads are running, such as the progress bar's.
    fresh = multiprocessing.get_context("spawn")
    # By file: sending it down the pipe would block for ever if a worker died while starting.
    with tempfile.NamedTemporaryFile(prefix="kestrel-sweep-") as file:
        pickle.dump(inputs, file)
        file.flush()
        pool = ProcessPoolExecutor(min(workers, len(trials)), fresh, _start_worker, (file.name,))
        try:
            yield from pool.map(_run_in_worker, trials)
        except BrokenProcessPool:
            message = "a worker died, perhaps out of memory: try fewer --workers"
            raise KestrelError(message) from None
        finally:
            pool.shutdown(cancel_futures=True)


def on_dask(address: str, inputs: SweepInputs, trials: Sequence[Trial]) -> Iterator[TrialFigures]:
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError("--dask needs Dask: pip install 'kestrel[dask]'") from None
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler answers at {address} ({error}): "
            "give the address that `dask scheduler` prints, such as tcp://HOST:8786"
        ) from None
    with client:
        if not client.nthreads():
            raise InputError(f"{address} has no workers: start one with `dask worker {address}`")
        try:
            (shared,) = client.scatter([inputs], broadcast=True, hash=False)
            futures = [client.submit(run_trial, shared, trial, pure=False) for trial in trials]
            yield from (future.result() for future in futures)
        except (OSError, ImportError, CancelledError, KilledWorker) as error:
            raise KestrelError(
                f"the cluster at {address} failed ({error}): check that it is up, and that its "
                "scheduler and workers have this release of Kestrel"
            ) from None


def _start_worker(path: str) -> None:
    global _inputs
    _inputs = pickle.loads(Path(path).read_bytes())
    # Ctrl-C reaches the workers too: they end at once, and leave the talking to the parent.
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def _run_in_worker(trial: Trial) -> TrialFigures:
    return run_trial(_inputs, trial)

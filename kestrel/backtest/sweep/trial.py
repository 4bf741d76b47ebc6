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
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kestrel.advisor.rubric import RubricAdvisor
from kestrel.advisor.settings import Language
from kestrel.backtest.simulation import Period, Recording, Simulation
from kestrel.domain.errors import InputError, KestrelError
from kestrel.domain.fills import PaperSettings
from kestrel.domain.ruling import Action, Advice, Question
from kestrel.domain.setup import Setup
from kestrel.domain.times import DAY
from kestrel.domain.trade import Trade
from kestrel.journal.queries import engine_state
from kestrel.journal.results import closed_trades
from kestrel.rules.book import RuleBook
from kestrel.scorecard.account import Curve, account_pnl, trade_r
from kestrel.scorecard.intervals import Bootstrap, Estimate

NOISE_VETOES = 0.02


@dataclass(frozen=True, slots=True)
class SweepInputs:
    """What all trials share. It is sent to each worker once."""

    recording: Recording
    terms: PaperSettings
    language: Language


@dataclass(frozen=True, slots=True)
class Trial:
    book: RuleBook
    period: Period
    noise: int | None = None
    """With this seed, a few approvals are vetoed at random."""


@dataclass(frozen=True, slots=True)
class TrialFigures:
    return_pct: float
    max_drawdown_pct: float
    trades: int
    halts: int
    mean_r: Estimate
    by_day: tuple[float, ...]
    """What each UTC day added to `return_pct`."""


def run_trial(inputs: SweepInputs, trial: Trial) -> TrialFigures:
    with closing(Simulation(inputs.recording, inputs.terms, trial.book, trial.period)) as run:
        asyncio.run(run.run(_NoisyRubric(inputs.language, trial.noise), log=None))
        curve = Curve.of([*run.kept.hours, engine_state(run.database).performance])
        closed = [(decision.setup, trade) for _, decision, trade in closed_trades(run.database)]
        return figures_of(curve, closed, len(run.halts))


def figures_of(curve: Curve, closed: Sequence[tuple[Setup, Trade]], halts: int) -> TrialFigures:
    account = account_pnl(curve, [trade for _, trade in closed])
    days = Bootstrap(np.array([setup.time // DAY for setup, _ in closed], np.int64))
    r = np.array([float(trade_r(setup, trade)) for setup, trade in closed])
    mean_r = days.mean(r, np.ones(len(r), np.bool_)).estimate()
    ends = curve.growth[np.diff((curve.time - 1) // DAY, append=-1) != 0]
    by_day = tuple((100 * np.diff(ends, prepend=curve.growth[0])).round(4).tolist())
    totals = account.return_pct, account.max_drawdown_pct, account.trades
    return TrialFigures(*totals, halts, mean_r, by_day)


@dataclass(frozen=True, slots=True)
class _NoisyRubric:
    language: Language
    seed: int | None

    async def rule(self, question: Question, book: RuleBook) -> Advice:
        advice = await RubricAdvisor(self.language, every_brief=False).rule(question, book)
        ruling = advice.ruling
        if self.seed is None or ruling is None or ruling.action is not Action.PROCEED:
            return advice
        draw = hashlib.sha256(f"{self.seed} {question.setup.id}".encode()).digest()[:4]
        if int.from_bytes(draw) >= NOISE_VETOES * 2**32:
            return advice
        return replace(advice, ruling=replace(ruling, action=Action.VETO))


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

"""Where a sweep's trials run: in processes here, or on a Dask cluster. Workers need no files."""

import gc
import multiprocessing
import pickle
import signal
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from kestrel.backtest.sweep.trial import Figures, Ground, Trial, run_trial
from kestrel.domain.errors import InputError, KestrelError

GARBAGE_THRESHOLD = 100_000
"""A trial makes little cyclic garbage, and a search for it goes through the whole scan."""

_ground: Ground
"""In a pool's worker: what it was started with."""


def in_processes(workers: int, ground: Ground, trials: Sequence[Trial]) -> Iterator[Figures]:
    if workers == 1:
        yield from (run_trial(ground, trial) for trial in trials)
        return
    # A fork would copy the locks of whatever threads are running, such as the progress bar's.
    fresh = multiprocessing.get_context("spawn")
    # By file: sending it down the pipe would block for ever if a worker died while starting.
    with tempfile.NamedTemporaryFile(prefix="kestrel-sweep-") as file:
        pickle.dump(ground, file)
        file.flush()
        pool = ProcessPoolExecutor(min(workers, len(trials)), fresh, _start_worker, (file.name,))
        try:
            yield from pool.map(_run_in_worker, trials)
        except BrokenProcessPool:
            message = "a worker died, perhaps out of memory: try fewer --workers"
            raise KestrelError(message) from None
        finally:
            pool.shutdown(cancel_futures=True)


def on_dask(address: str, ground: Ground, trials: Sequence[Trial]) -> Iterator[Figures]:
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
            (shared,) = client.scatter([ground], broadcast=True, hash=False)
            futures = [client.submit(run_trial, shared, trial, pure=False) for trial in trials]
            yield from (future.result() for future in futures)
        except (OSError, ImportError, CancelledError, KilledWorker) as error:
            raise KestrelError(
                f"the cluster at {address} failed ({error}): check that it is up, and that its "
                "scheduler and workers have this release of Kestrel"
            ) from None


def _start_worker(path: str) -> None:
    global _ground
    gc.set_threshold(GARBAGE_THRESHOLD)
    _ground = pickle.loads(Path(path).read_bytes())
    # Ctrl-C reaches the workers too: they end at once, and leave the talking to the parent.
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def _run_in_worker(trial: Trial) -> Figures:
    return run_trial(_ground, trial)

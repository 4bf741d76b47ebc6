"""Runs the daemon's jobs and tasks. One that fails is logged, alerted and run again, alone."""

import asyncio
import inspect
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from apscheduler.schedulers.asyncio import AsyncIOScheduler
from loguru import logger

from kestrel.domain.errors import KestrelError
from kestrel.domain.ports import Alerts
from kestrel.system.clock import backoff, end_task

Job = Callable[[], object]
"""Plain or async."""

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0


class Supervisor:
    def __init__(self, alerts: Alerts) -> None:
        self._alerts = alerts
        self._failing: dict[str, type[Exception]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        # It warns of each run that it holds back behind a slow one, which in an outage is all.
        logging.getLogger("apscheduler.scheduler").setLevel(logging.ERROR)
        # By default a job that is a second late is dropped.
        once_however_late = {"misfire_grace_time": None, "coalesce": True, "max_instances": 1}
        self.scheduler = AsyncIOScheduler(timezone=UTC, job_defaults=once_however_late)
        self.scheduler.start()
        self.keep("the schedule", self._follow_clock_changes)

    def every(self, seconds: float, name: str, job: Job) -> None:
        """Run `job` now and then at intervals, never twice at once."""

        async def run() -> None:
            if task := asyncio.current_task():
                self._own(task)
            # APScheduler would log a cancellation as the job's failure.
            with suppress(asyncio.CancelledError), self.guard(name):
                if inspect.isawaitable(running := job()):
                    await running

        now = datetime.now(UTC)
        self.scheduler.add_job(run, "interval", seconds=seconds, id=name, next_run_time=now)

    def keep(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        """Run `work` in the background until it returns, and start it anew whenever it fails."""
        self._own(asyncio.create_task(self._keep(name, work), name=name))

    @contextmanager
    def guard(self, name: str) -> Iterator[None]:
        """An exception in the block becomes a fault, which a later clean pass clears."""
        try:
            yield
        except Exception as error:
            expected = isinstance(error, KestrelError)
            if not expected and self._failing.get(name) is not type(error):
                logger.opt(exception=error).error("A bug in {}:", name)
            self._failing[name] = type(error)
            cause = error if expected else f"{type(error).__name__}: {error}"
            self._alerts.fault(f"failed: {name}", f"Kestrel goes on, but {name} failed: {cause}")
        else:
            self._recovered(name)

    async def aclose(self) -> None:
        self.scheduler.pause()
        await asyncio.sleep(0)  # A job that was just handed out has yet to make itself known.
        await asyncio.gather(*map(end_task, self._tasks))
        self.scheduler.shutdown(wait=False)

    def _recovered(self, name: str) -> None:
        if self._failing.pop(name, None):
            self._alerts.clear(f"failed: {name}")

    def _own(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _keep(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        pauses, loop = backoff(_FIRST_PAUSE, _LONGEST_PAUSE), asyncio.get_running_loop()
        while True:
            started = time.monotonic()
            steady = loop.call_later(_LONGEST_PAUSE, self._recovered, name)
            with self.guard(name):
                try:
                    return await work()
                finally:
                    steady.cancel()
            if time.monotonic() - started > _LONGEST_PAUSE:
                pauses = backoff(_FIRST_PAUSE, _LONGEST_PAUSE)
            await asyncio.sleep(next(pauses))

    async def _follow_clock_changes(self) -> None:
        """APScheduler goes by the wall clock: set that back an hour, and it sleeps for an hour."""
        while True:
            await asyncio.sleep(1)
            now = datetime.now(UTC)
            for job in self.scheduler.get_jobs():
                if job.next_run_time > now + 2 * job.trigger.interval:
                    job.modify(next_run_time=now)

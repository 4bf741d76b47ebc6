"""Protects a position without waiting for any reply.

Reconciliation reads before it acts, so an exchange that answers late, or wrongly, holds it up. The
guard acts whenever the last proof of a stop-loss has grown old. What it sends is reduce-only, and
so is harmless where it turns out not to have been needed.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from math import inf
from typing import Any, TypeVar

from kestrel.execution.parts import OrderTiming

T = TypeVar("T")


class Guard:
    """Its times are those of `time.monotonic`."""

    def __init__(self, timing: OrderTiming) -> None:
        self._timing = timing
        self._proof_ends = self._rest_ends = -inf
        self._sooner = asyncio.Event()
        self._timer: asyncio.Task[None] | None = None
        self._requests: set[asyncio.Task[Any]] = set()
        self._bug: BaseException | None = None

    def start(self, protect: Callable[[], None]) -> None:
        """`protect` is called every few seconds for as long as there is no proof."""
        if self._timer is None:
            self.rest()
            self._timer = self._own(self._run(protect))

    def proven(self, as_of: float) -> None:
        """There was a stop-loss, or no position, when a request sent at `as_of` was answered."""
        self._proof_ends = max(self._proof_ends, as_of + self._timing.proof)

    def disproven(self) -> None:
        """Reconciliation has seen no stop-loss, and has a moment to send one itself."""
        if self._proof_ends > time.monotonic():
            self._proof_ends = time.monotonic() + self._timing.blind / 2
            self._sooner.set()

    def rest(self) -> None:
        """Something was sent just now."""
        self._rest_ends = time.monotonic() + self._timing.blind

    def send(self, request: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Its reply is waited for in the background."""
        self.rest()
        self._requests.add(task := self._own(request))
        task.add_done_callback(self._requests.discard)
        return task

    def raise_bug(self) -> None:
        if bug := self._bug:
            self._bug = None
            raise bug

    def stop(self) -> list[asyncio.Task[Any]]:
        tasks = [task for task in (self._timer, *self._requests) if task]
        for task in tasks:
            task.cancel()
        return tasks

    async def _run(self, protect: Callable[[], None]) -> None:
        while True:
            self._sooner.clear()
            if (wait := max(self._proof_ends, self._rest_ends) - time.monotonic()) > 1e-3:
                with suppress(TimeoutError):
                    async with asyncio.timeout(wait):
                        await self._sooner.wait()
            else:
                self.rest()
                protect()

    def _own(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        task.add_done_callback(self._keep_bug)
        return task

    def _keep_bug(self, task: asyncio.Task[Any]) -> None:
        if not task.cancelled():
            self._bug = task.exception() or self._bug

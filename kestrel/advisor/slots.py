"""Bounds the calls under way. Rulings go first come, first served; spare work gets what is left."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")
Work = Callable[[], Coroutine[Any, Any, T]]


class Slots:
    def __init__(self, count: int) -> None:
        self._free = asyncio.Semaphore(count)
        self._rulings = 0
        self._idle = asyncio.Event()
        self._one_spare = asyncio.Lock()
        self._spare: asyncio.Task[Any] | None = None

    async def run(self, work: Work[T]) -> T:
        self._rulings += 1
        self._idle.clear()
        try:
            if self._spare and self._free.locked():
                self._spare.cancel()
                self._spare = None
            async with self._free:
                return await work()
        finally:
            self._rulings -= 1
            if not self._rulings:
                self._idle.set()

    async def run_spare(self, work: Work[T]) -> T:
        """Starts when no ruling is calling. If one needs its slot, it stops and starts over."""
        async with self._one_spare:
            while True:
                while self._rulings:
                    await self._idle.wait()
                async with self._free:
                    task = asyncio.create_task(work())
                    self._spare = task
                    try:
                        await asyncio.wait([task])
                    finally:
                        self._spare = None
                        task.cancel()
                        await asyncio.wait([task])
                if not task.cancelled():
                    return task.result()

"""Lets those who ask at the same moment share one request, which has not yet been sent."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

K = TypeVar("K")
T = TypeVar("T")


class Batch(Generic[K, T]):
    def __init__(self, read: Callable[[list[K]], Awaitable[T]], wait: Callable[[], float]) -> None:
        """`read` is given what each asked for, once the seconds of `wait` have passed."""
        self._read, self._wait = read, wait
        self._next: tuple[asyncio.Task[T], list[K]] | None = None

    async def ask(self, key: K) -> T:
        if self._next is None:
            keys: list[K] = []
            self._next = asyncio.create_task(self._run(keys)), keys
            self._next[0].add_done_callback(lambda done: done.cancelled() or done.exception())
        task, keys = self._next
        keys.append(key)
        return await asyncio.shield(task)

    async def _run(self, keys: list[K]) -> T:
        await asyncio.sleep(max(0.001, self._wait()))
        self._next = None
        return await self._read(keys)

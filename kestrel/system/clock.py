"""Time on this machine: its clock, the pauses between tries, and the ending of a task."""

import asyncio
import math
import time
from collections.abc import Coroutine, Iterator
from itertools import count
from typing import Any


def wall_time() -> int:
    return time.time_ns() // 1_000_000


def backoff(
    first: float, longest: float = math.inf, *, factor: float = 2, tries: int | None = None
) -> Iterator[float]:
    """Yield pauses that grow from `first` by `factor` to `longest`: `tries` times or for ever."""
    pause = first
    for _ in count() if tries is None else range(tries):
        yield pause
        pause = min(factor * pause, longest)


async def end_task(task: asyncio.Task[None] | None) -> None:
    """Cancel the task until it has ended, as a library may swallow a cancellation."""
    while task and task.cancel():
        await asyncio.wait([task], timeout=3)


async def cancellable(work: Coroutine[Any, Any, None]) -> None:
    """Run work that may swallow a cancellation, as `wait_for` can. A task group sends only one."""
    task = asyncio.create_task(work)
    try:
        await asyncio.shield(task)
    finally:
        await end_task(task)

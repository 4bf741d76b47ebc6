"""Runs the engine's tasks on the spot, for an advisor that never waits.

It spares each ruling two turns of the event loop. Python 3.12 has this as `eager_task_factory`.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def instant_tasks() -> Iterator[None]:
    loop = asyncio.get_running_loop()
    usual = loop.get_task_factory()
    loop.set_task_factory(_finished)
    try:
        yield
    finally:
        loop.set_task_factory(usual)


def _finished(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> Any:
    future = loop.create_future()
    try:
        work.send(None)
    except StopIteration as end:
        future.set_result(end.value)
    except Exception as error:
        future.set_exception(error)
    else:
        work.close()
        raise RuntimeError("a task that was taken to be instant has had to wait")
    return future

import asyncio
from contextlib import suppress

from kestrel.system.clock import cancellable


async def test_work_that_swallows_one_cancellation_still_ends():
    async def work():
        with suppress(asyncio.CancelledError):
            await asyncio.Future()
        await asyncio.Future()

    task = asyncio.create_task(cancellable(work()))
    await asyncio.sleep(0.01)
    task.cancel()
    await asyncio.wait([task], timeout=20)
    assert task.cancelled()

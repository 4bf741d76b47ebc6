from contextlib import AsyncExitStack

import pytest

from tests.execution.rig import BTC, ETH, Rig
from tests.loopback.venue import VENUES, LoopbackVenue, Terms, steady


@pytest.fixture
async def make_rig():
    async with AsyncExitStack() as stack:

        async def make(name, histories=None, check_time=False, **terms):
            histories = histories or [steady(BTC, 100), steady(ETH, 100)]
            terms = Terms(**{"spread_pct": 0} | terms)
            # Signatures are held to the clock only where that is the point: this one stands still.
            options = {"ticking": False, "check_time": check_time, "check_rate": False}
            venue = await stack.enter_async_context(
                LoopbackVenue(histories, terms=terms, **options)
            )
            rig = Rig(venue, name)
            stack.push_async_callback(rig.stop)
            await rig.start()
            return rig

        yield make


@pytest.fixture(params=VENUES)
def name(request):
    return request.param


@pytest.fixture
async def rig(make_rig, name):
    return await make_rig(name)

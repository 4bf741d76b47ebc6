"""200 symbols through real ccxt, paced as on a real venue, against the venues' own limits.

The minutes that this takes are skipped: the clock jumps whenever everything is waiting.
"""

import asyncio
import selectors
import time
from dataclasses import replace

import pytest

from kestrel.domain.times import DAY, HOUR, MINUTE, SECOND
from kestrel.market.live import MarketTiming
from kestrel.market.synthetic import START, synthetic_market
from tests.loopback.venue import VENUES, LoopbackVenue
from tests.support.builders import BAR
from tests.support.trading import market_of

SYMBOLS = 200
SETTLEMENT = START + 9 * DAY + 8 * HOUR


class SkippingSelector(selectors.DefaultSelector):
    seconds = 1000.0

    def select(self, timeout=None):
        ready = super().select(0 if timeout is not None and timeout < 1 else 0.002)
        if not ready and timeout:
            self.seconds += min(timeout, 1) + 1e-6
        return ready


@pytest.fixture
def run_skipping(monkeypatch):
    selector = SkippingSelector()
    monkeypatch.setattr(time, "monotonic", lambda: selector.seconds)
    monkeypatch.setattr(time, "monotonic_ns", lambda: int(selector.seconds * 1e9))
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selector)) as runner:
        yield runner.run


@pytest.mark.parametrize("exchange", VENUES)
def test_200_symbols_stay_within_the_rate_limits_and_no_cycle_is_stale(run_skipping, exchange):
    (history,) = synthetic_market(10, coins=1)
    histories = [replace(history, symbol=f"C{n}USDT") for n in range(SYMBOLS)]
    # Only Binance charges by a page's length: as much for 500 as for the shipped rules' 832.
    window = 500 if exchange == "binanceusdm" else 20

    async def three_closes():
        async with (
            LoopbackVenue(histories, start=SETTLEMENT - 5 * MINUTE) as venue,
            market_of(venue, exchange, paced=True, top=SYMBOLS) as market,
        ):
            started = venue.now()
            await market.advance(SETTLEMENT - BAR, window, ())
            assert venue.now() - started <= (MarketTiming().first_loads + 10) * SECOND
            assert 0 < len(market.universe()) <= SYMBOLS
            for close in (SETTLEMENT, SETTLEMENT + BAR):
                await asyncio.sleep((close - venue.now()) / SECOND + 0.01)
                await market.advance(close, window, ())
                assert venue.now() - close < 20 * SECOND
                assert [len(h.candles) for h in market.universe()] == [window] * SYMBOLS
            assert {h.funding.time[-1] for h in market.universe()} == {SETTLEMENT}
            # The rest is left for orders, which share the address's limits.
            assert 0.1 < venue.meter.peak < 0.95

    run_skipping(three_closes())

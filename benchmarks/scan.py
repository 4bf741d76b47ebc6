"""A candle close over 200 symbols takes under 100 ms of scanning, on the live market's windows."""

import asyncio
import statistics
import sys
import time

from kestrel.domain.times import DAY, SECOND
from kestrel.market.synthetic import START, TIMEFRAME, synthetic_market
from kestrel.scanner.scan import Scanner
from tests.support.builders import shipped_book
from tests.support.source import FakeSource, live_market

SYMBOLS = 200
TARGET_MS = 100
CLOSES = range(START + 10 * DAY, START + 12 * DAY, TIMEFRAME)


async def measure():
    """CPU milliseconds of scanning at each close, and the number of setups."""
    source, playbooks = FakeSource(synthetic_market(13, coins=SYMBOLS), 0), shipped_book().playbooks
    scanner, timings, found = Scanner(), [], 0
    async with live_market(source, top=SYMBOLS) as market:
        for close in CLOSES:
            source.time = close + 3 * SECOND
            await market.advance(close, playbooks.window(TIMEFRAME), ())
            assert len(market.universe()) == SYMBOLS
            start = time.process_time()
            found += len(scanner.setups(market.universe(), playbooks, close))
            timings.append(1000 * (time.process_time() - start))
    return timings, found


def main():
    timings, found = asyncio.run(measure())
    print(f"{len(CLOSES)} closes over {SYMBOLS} synthetic symbols, with {found} setups.")
    print(
        f"CPU time a close: median {statistics.median(timings):.1f} ms, most {max(timings):.1f} ms."
    )
    met = found > 0 and max(timings) < TARGET_MS
    print(f"Target: every close under {TARGET_MS} ms. {'Met' if met else 'MISSED'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())

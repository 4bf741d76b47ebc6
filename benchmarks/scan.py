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
RUNS = 3
CLOSES = range(START + 10 * DAY, START + 12 * DAY, TIMEFRAME)


def timed(universe, playbooks, close):
    start = time.process_time()
    setups = Scanner().setups(universe, playbooks, close)
    return 1000 * (time.process_time() - start), len(setups)


async def measure():
    """CPU milliseconds of scanning at each close, and the number of setups."""
    source, playbooks = FakeSource(synthetic_market(13, coins=SYMBOLS), 0), shipped_book().playbooks
    timings, found = [], 0
    async with live_market(source, top=SYMBOLS) as market:
        for close in CLOSES:
            source.time = close + 3 * SECOND
            await market.advance(close, playbooks.window(TIMEFRAME), ())
            assert len(market.universe()) == SYMBOLS
            runs = [timed(market.universe(), playbooks, close) for _ in range(RUNS)]
            milliseconds, count = min(runs)
            timings.append(milliseconds)
            found += count
    return timings, found


def main():
    timings, found = asyncio.run(measure())
    print(f"{len(CLOSES)} closes over {SYMBOLS} synthetic symbols, with {found} setups.")
    print(f"Each is the best of {RUNS} runs. The slowest is a move that most coins share.")
    print(
        f"CPU time a close: median {statistics.median(timings):.1f} ms, most {max(timings):.1f} ms."
    )
    met = found > 0 and max(timings) < TARGET_MS
    print(f"Target: every close under {TARGET_MS} ms. {'Met' if met else 'MISSED'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())

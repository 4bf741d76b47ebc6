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
RUNS = 3


def timed(universe, playbooks, close):
    start = time.process_time()
    setups = Scanner().setups(universe, playbooks, close)
    return 1000 * (time.process_time() - start), len(setups)


async def measure(playbooks, closes):
    """CPU milliseconds of scanning at each close, and the number of setups."""
    source = FakeSource(synthetic_market((closes[-1] - START) // DAY + 2, coins=SYMBOLS), 0)
    timings, found = [], 0
    async with live_market(source, top=SYMBOLS) as market:
        for close in closes:
            source.time = close + 3 * SECOND
            await market.advance(close, playbooks.window(TIMEFRAME), ())
            assert len(market.universe()) == SYMBOLS
            runs = [timed(market.universe(), playbooks, close) for _ in range(RUNS)]
            milliseconds, count = min(runs)
            timings.append(milliseconds)
            found += count
    return timings, found


def main(playbooks, closes, target_ms):
    timings, found = asyncio.run(measure(playbooks, closes))
    print(f"{len(closes)} closes over {SYMBOLS} synthetic symbols, with {found} setups.")
    print(f"CPU time a close, the best of {RUNS} runs:", end=" ")
    print(f"median {statistics.median(timings):.1f} ms, most {max(timings):.1f} ms.")
    met = found > 0 and max(timings) < target_ms
    print(f"Target: every close under {target_ms} ms. {'Met' if met else 'MISSED'}.")
    return 0 if met else 1


if __name__ == "__main__":
    two_days = range(START + 10 * DAY, START + 12 * DAY, TIMEFRAME)
    sys.exit(main(shipped_book().playbooks, two_days, target_ms=100))

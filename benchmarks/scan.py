"""A candle close over 200 symbols takes under 100 ms of scanning, on the live market's windows."""

import asyncio
import statistics
import sys
import time

from kestrel.domain.times import DAY, SECOND
from kestrel.engine.depth import HistoryDepth
from kestrel.market.synthetic import START, TIMEFRAME, synthetic_market
from kestrel.scanner.evaluation import Scope
from kestrel.scanner.exit_signals import ExitSignals
from kestrel.scanner.scan import Scanner
from tests.support.builders import shipped_book
from tests.support.source import FakeSource, live_market

SYMBOLS = 200
RUNS = 3


def timed(work, *arguments):
    start = time.process_time()
    result = work(*arguments)
    return 1000 * (time.process_time() - start), result


async def measure(playbooks, closes):
    """CPU milliseconds of scanning at each close, and the number of setups."""
    source = FakeSource(synthetic_market((closes[-1] - START) // DAY + 2, coins=SYMBOLS), 0)
    timings, found, still_open = [], 0, []
    async with live_market(source, top=SYMBOLS) as market:
        depth = HistoryDepth(market, (), 0)
        exits = ExitSignals(lambda: Scope(playbooks, market.universe(), None, market.history))
        for close in closes:
            source.time = close + 3 * SECOND
            await depth.advance(close, playbooks, (), {})
            assert len(market.universe()) == SYMBOLS
            leaving, ended = timed(exits.first, still_open)
            runs = [
                timed(Scanner().setups, market.universe(), playbooks, close) for _ in range(RUNS)
            ]
            timings.append(leaving + min(milliseconds for milliseconds, _ in runs))
            still_open = [setup for setup in still_open if setup.id not in ended] + runs[0][1]
            found += len(runs[0][1])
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

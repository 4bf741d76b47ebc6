"""Ten custom playbooks and the built-in three scan 200 symbols in under 150 ms a close."""

import asyncio
import statistics
import sys
import time

from kestrel.domain.times import DAY, SECOND
from kestrel.market.synthetic import START, TIMEFRAME, synthetic_market
from kestrel.scanner.playbooks import Playbooks
from kestrel.scanner.scan import Scanner
from tests.support.builders import shipped_book
from tests.support.source import FakeSource, live_market

SYMBOLS = 200
TARGET_MS = 150
RUNS = 3
# Two midnights, at which the bars of every timeframe close together.
CLOSES = range(START + 60 * DAY, START + 61 * DAY + 1, TIMEFRAME)

_CROSS = "crosses_above({0}, {1})", "crosses_below({0}, {1})"
_PLAYBOOKS = [
    ("15m", "close > ago(highest(high, 20))", "close < ago(lowest(low, 20))"),
    ("15m", "crosses_above(rsi(close, 14), 30)", "crosses_below(rsi(close, 14), 70)"),
    ("15m", *(f"{c.format('macd(close)', 'macd_signal(close)')} and adx(14) > 25" for c in _CROSS)),
    (
        "15m",
        "close < bb_lower(close) and trend_4h > 1",
        "close > bb_upper(close) and trend_4h < -1",
    ),
    (
        "15m",
        *(f"{way}change(close) > 2 * atr(14) and volume > 2 * sma(volume, 50)" for way in "+-"),
    ),
    ("1h", *(cross.format("sma(close, 20)", "sma(close, 80)") for cross in _CROSS)),
    ("1h", "funding < 0 and change(close, 12) > 0", "funding > 0.03 and change(close, 12) < 0"),
    ("1h", *(cross.format("close", "ema(close, 200)") for cross in _CROSS)),
    ("4h", *(cross.format("ema(close, 9)", "ema(close, 21)") for cross in _CROSS)),
    ("1d", *(cross.format("close", "sma(close, 50)") for cross in _CROSS)),
]


def ten_playbooks():
    custom = {
        f"playbook_{n}": dict(zip(("timeframe", "long", "short"), row, strict=True))
        for n, row in enumerate(_PLAYBOOKS)
    }
    return Playbooks.model_validate(shipped_book().playbooks.model_dump() | {"custom": custom})


def timed(universe, playbooks, close):
    start = time.process_time()
    setups = Scanner().setups(universe, playbooks, close)
    return 1000 * (time.process_time() - start), len(setups)


async def measure():
    """CPU milliseconds of scanning at each close, and the number of setups."""
    source = FakeSource(synthetic_market(62, coins=SYMBOLS), 0)
    playbooks, timings, found = ten_playbooks(), [], 0
    async with live_market(source, top=SYMBOLS) as market:
        for close in CLOSES:
            source.time = close + 3 * SECOND
            await market.advance(close, playbooks.window(TIMEFRAME), ())
            assert len(market.universe()) == SYMBOLS
            milliseconds, count = min(
                timed(market.universe(), playbooks, close) for _ in range(RUNS)
            )
            timings.append(milliseconds)
            found += count
    return timings, found


def main():
    timings, found = asyncio.run(measure())
    print(f"{len(CLOSES)} closes over {SYMBOLS} synthetic symbols, with {found} setups.")
    print(f"Each is the best of {RUNS} runs. At midnight every timeframe has a bar to scan.")
    print(
        f"CPU time a close: median {statistics.median(timings):.1f} ms, most {max(timings):.1f} ms."
    )
    met = found > 0 and max(timings) < TARGET_MS
    print(f"Target: every close under {TARGET_MS} ms. {'Met' if met else 'MISSED'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())

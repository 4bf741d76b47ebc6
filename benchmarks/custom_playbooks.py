"""Ten custom playbooks and the built-in three scan 200 symbols in under 150 ms a close."""

import sys

from benchmarks.scan import main
from kestrel.domain.times import DAY
from kestrel.market.synthetic import START, TIMEFRAME
from kestrel.scanner.playbooks import Playbooks
from tests.support.builders import shipped_book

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


if __name__ == "__main__":
    sys.exit(main(ten_playbooks(), CLOSES, target_ms=150))

"""One trial in vectorbt's own environment: a breakout with a 2% stop-loss and a 4% take-profit."""

import sys
import time
from pathlib import Path
from statistics import median

import pandas as pd
import vectorbt as vbt

files = {
    p.name: pd.read_csv(p, index_col=0) for p in sorted(Path(sys.argv[1]).glob("*-15m.csv.gz"))
}
opens, high, low, close = (
    pd.DataFrame({name: file[column] for name, file in files.items()})
    for column in ("open", "high", "low", "close")
)
longs, shorts = close > high.rolling(20).max().shift(), close < low.rolling(20).min().shift()


def trial():
    began = time.process_time()
    prices = {"open": opens, "high": high, "low": low}
    portfolio = vbt.Portfolio.from_signals(
        close, longs, short_entries=shorts, sl_stop=0.02, tp_stop=0.04, fees=0.0005, **prices
    )
    portfolio.total_return()
    return time.process_time() - began, portfolio


_, first = trial()
seconds = median(trial()[0] for _ in range(5))
print(f"{seconds:.2f} s of CPU a trial, once compiled; {first.trades.count().sum():,} trades")

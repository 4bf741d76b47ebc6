"""Reads a folder of candle files, with funding beside them. Subfolders are not read."""

from pathlib import Path

import numpy as np

from kestrel.domain.errors import InputError
from kestrel.domain.market import Candles, History, Series


def read_folder(folder: Path) -> list[History]:
    """One history a symbol, all of one timeframe, in the order of their names."""
    histories = []
    for path in sorted(folder.glob("*-[0-9]*.csv.gz")):
        symbol = path.name.split("-")[0]
        time, *columns = np.loadtxt(path, delimiter=",", skiprows=1).T.copy()
        candles = Candles(int(np.diff(time).min()), time.astype(np.int64), *columns)
        funding = Series()
        if (beside := folder / f"{symbol}-funding.csv.gz").exists():
            settled, rate = np.loadtxt(beside, delimiter=",", skiprows=1).T.copy()
            funding = Series(settled.astype(np.int64), rate)
        histories.append(History(symbol, candles, funding))
    if not histories:
        raise InputError(f"{folder} holds no candle files, such as BTCUSDT-15m.csv.gz")
    return histories

"""The candles around decisions, for charts. A file beside the journal, which nothing else needs:
it may be deleted, and it is no part of a backup.
"""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from kestrel.domain.errors import JournalError
from kestrel.domain.market import Candles
from kestrel.domain.times import DAY

KEPT = 400 * DAY

_TABLE = """CREATE TABLE IF NOT EXISTS candle (symbol TEXT, time INTEGER, timeframe INTEGER,
open REAL, high REAL, low REAL, close REAL, volume REAL, PRIMARY KEY (symbol, time))
WITHOUT ROWID"""


def store_candles(path: Path, candles: Mapping[str, Candles]) -> None:
    """Store candles by symbol, and drop that symbol's candles older than KEPT."""
    with _opened(path, "rwc") as database:
        database.execute("PRAGMA journal_mode=WAL")
        database.execute("PRAGMA synchronous=NORMAL")
        database.execute(_TABLE)
        for symbol, c in candles.items():
            columns = (v.tolist() for v in (c.time, c.open, c.high, c.low, c.close, c.volume))
            rows = ((symbol, c.timeframe, *row) for row in zip(*columns, strict=True))
            database.executemany(
                "INSERT OR REPLACE INTO candle (symbol, timeframe, time, open, high, low, close, "
                "volume) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                rows,
            )
            old = symbol, c.time.item(-1) - KEPT
            database.execute("DELETE FROM candle WHERE symbol = ? AND time < ?", old)
        database.commit()


def read_candles(
    path: Path, symbol: str, since: int, until: int, margin: int = 0
) -> Candles | None:
    """The candles that open between the two times, or within `margin` candles of them."""
    if not path.exists():
        return None
    with _opened(path, "ro") as database:
        any_one = "SELECT timeframe FROM candle WHERE symbol = ? ORDER BY time DESC LIMIT 1"
        reach = margin * sum(database.execute(any_one, (symbol,)).fetchone() or ())
        rows = database.execute(
            "SELECT timeframe, time, open, high, low, close, volume FROM candle "
            "WHERE symbol = ? AND time BETWEEN ? AND ? ORDER BY time",
            (symbol, since - reach, until + reach),
        ).fetchall()
    if not rows:
        return None
    _, time, *columns = np.array(rows, np.float64).T
    return Candles(rows[-1][0], time.astype(np.int64), *columns)


def pack_candles(path: Path, candles: Mapping[str, Candles]) -> None:
    """Write a backtest's candles by symbol. As rows of a table they would take seconds."""
    packed: dict[str, Any] = {
        f"{symbol}.{c.timeframe}": np.rec.fromarrays(
            (c.time, c.open, c.high, c.low, c.close), formats="i8,f4,f4,f4,f4"
        )
        for symbol, c in candles.items()
    }
    np.savez(path, **packed)


def unpack_candles(path: Path, symbol: str) -> Candles | None:
    try:
        with np.load(path) as packed:
            for name in packed.files:
                if name.rpartition(".")[0] == symbol:
                    rows, timeframe = packed[name], int(name.rpartition(".")[2])
                    opens, high, low, close = (rows[f"f{n}"].astype(float) for n in (1, 2, 3, 4))
                    return Candles(timeframe, rows["f0"], opens, high, low, close, 0 * close)
    except (OSError, ValueError, EOFError, BadZipFile):
        raise JournalError(f"{path} is missing or damaged: run the backtest again.") from None
    return None


@contextmanager
def _opened(path: Path, mode: str) -> Iterator[sqlite3.Connection]:
    try:
        address = f"{path.absolute().as_uri()}?mode={mode}"
        with closing(sqlite3.connect(address, timeout=1, uri=True)) as database:
            yield database
    except sqlite3.Error as error:
        raise JournalError(f"{path}: {error}. It only serves charts, and may be deleted") from error

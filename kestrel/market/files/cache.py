"""Keeps large candle files as they were read, so that the next replay need not parse them again.

An entry goes by the bytes of its file and of the readers, so it is never stale. One that is
damaged, or cannot be written, only costs the time that it would have saved.
"""

import hashlib
import os
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from kestrel.domain.market import Candles
from kestrel.market.files.candles import CandleFile, read_candles
from kestrel.system.files import drafted

SMALLEST_FILE = 100_000
MOST_BYTES = 1 << 30

_READERS = "market/files/*.py", "domain/market.py", "domain/times.py", "system/text.py"
_HEAD = 5
"""An entry is 8-byte numbers: the CRC of all the others, four counts, then the six columns."""


def cached_candles(path: Path) -> CandleFile:
    if (entry := _entry_for(path)) is None:
        return read_candles(path)
    with suppress(OSError, ValueError):
        return _load(entry)
    file = read_candles(path)
    # The file may have been replaced while it was read.
    if _entry_for(path) == entry:
        with suppress(OSError):
            _store(entry, file)
            _trim(entry.parent)
    return file


def _entry_for(path: Path) -> Path | None:
    try:
        if path.stat().st_size < SMALLEST_FILE:
            return None
        with path.open("rb") as file:
            key = hashlib.file_digest(file, lambda: hashlib.sha256(_readers())).hexdigest()
        if not (root := Path(os.environ.get("XDG_CACHE_HOME", ""))).is_absolute():
            root = Path.home() / ".cache"
    except (OSError, RuntimeError):
        return None
    return root / "kestrel/candles" / key


@cache
def _readers() -> bytes:
    package = Path(__file__).parents[2]
    sources = sorted(source for pattern in _READERS for source in package.glob(pattern))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).digest()


def _load(entry: Path) -> CandleFile:
    stored = np.fromfile(entry, np.int64)
    check, timeframe, rows, has_volume, outside = stored[:_HEAD].tolist()
    if check != zlib.crc32(stored[1:].data):
        raise ValueError(f"{entry} is damaged")
    time, *others = stored[_HEAD:].reshape(6, -1)
    with suppress(OSError):
        os.utime(entry)
    candles = Candles(timeframe, time, *(column.view(np.float64) for column in others))
    return CandleFile(candles, rows, bool(has_volume), outside)


def _store(entry: Path, file: CandleFile) -> None:
    c = file.candles
    head = np.array([0, c.timeframe, file.rows, file.has_volume, file.outside_range], np.int64)
    columns = c.time, c.open, c.high, c.low, c.close, c.volume
    stored = np.concatenate([head, *(column.view(np.int64) for column in columns)])
    stored[0] = zlib.crc32(stored[1:].data)
    entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with drafted(entry, shared=True) as draft, draft.open("xb") as out:
        out.write(stored.data)


def _trim(folder: Path) -> None:
    """Those that were used longest ago go first."""
    size = 0
    for status, path in sorted(((p.stat(), p) for p in folder.iterdir()), key=_newest_first):
        if (size := size + status.st_size) > MOST_BYTES:
            path.unlink(missing_ok=True)


def _newest_first(entry: tuple[os.stat_result, Path]) -> int:
    return -entry[0].st_mtime_ns

"""Keeps large candle files as they were read, so that the next replay need not parse them again.

An entry goes by the bytes of its file and of the readers, so it is never stale. One that is
damaged, or cannot be written, only costs the time that it would have saved.
"""

import hashlib
import os
import zipfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from kestrel.domain.market import Candles
from kestrel.market.files.candles import CandleFile, read_candles
from kestrel.system.files import drafted

SMALLEST_FILE = 100_000
MOST_BYTES = 1 << 30

_COLUMNS = ("time", "open", "high", "low", "close", "volume")


def cached_candles(path: Path) -> CandleFile:
    if (entry := _entry_for(path)) is None:
        return read_candles(path)
    with suppress(OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile):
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
        root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    except (OSError, RuntimeError):
        return None
    return root / "kestrel/candles" / f"{key}.npz"


@cache
def _readers() -> bytes:
    here = Path(__file__)
    sources = *sorted(here.parent.glob("*.py")), here.parents[2] / "system/text.py"
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).digest()


def _load(entry: Path) -> CandleFile:
    with entry.open("rb") as file, np.load(file) as stored:
        timeframe, rows, has_volume, outside = stored["counts"].tolist()
        candles = Candles(timeframe, *(stored[name] for name in _COLUMNS))
    with suppress(OSError):
        os.utime(entry)
    return CandleFile(candles, rows, bool(has_volume), outside)


def _store(entry: Path, file: CandleFile) -> None:
    counts = file.candles.timeframe, file.rows, file.has_volume, file.outside_range
    entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with drafted(entry, shared=True) as draft, draft.open("xb") as out:
        np.savez(out, counts=counts, **{name: getattr(file.candles, name) for name in _COLUMNS})


def _trim(folder: Path) -> None:
    """Those that were used longest ago go first."""
    size = 0
    for status, path in sorted(((p.stat(), p) for p in folder.iterdir()), key=_newest_first):
        if (size := size + status.st_size) > MOST_BYTES:
            path.unlink(missing_ok=True)


def _newest_first(entry: tuple[os.stat_result, Path]) -> int:
    return -entry[0].st_mtime_ns

"""Downloads candles and funding into files that replay reads.

The files are the only record of progress. Each is replaced whole, and a run asks for what they
lack, so one that was interrupted at any point is finished by running it again.
"""

import asyncio
import fcntl
import gzip
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from kestrel.domain.errors import ExchangeError, InputError
from kestrel.domain.market import Candles, Series, Times, joined, joined_series
from kestrel.domain.ports import MarketSource
from kestrel.domain.text import csv_bytes
from kestrel.domain.times import HOUR, span_text
from kestrel.market.files.candles import missing_candles, read_candles, read_series
from kestrel.market.pages import candle_pages, funding_pages, no_candles
from kestrel.system.clock import backoff
from kestrel.system.files import write_whole

Rows = TypeVar("Rows", Candles, Series)

_LONGEST_FUNDING_INTERVAL = 8 * HOUR
# A file is rewritten whenever that would take no more than a tenth of the time.
_SAVE_SPACING = 10


@dataclass(frozen=True, slots=True)
class Downloaded:
    """What a symbol's files hold now."""

    symbol: str
    candles: int
    added: int
    first_open_time: int | None
    last_open_time: int | None
    missing_candles: int
    funding_rates: int
    error: str | None


@contextmanager
def claim_folder(folder: Path, exchange: str) -> Iterator[None]:
    """Keeps out a second download, and another exchange's prices."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".venue").open("a+", encoding="utf-8", errors="replace") as mark:
        try:
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another download is writing to {folder}: let it finish") from None
        mark.seek(0)
        if not (earlier := mark.read().strip()):
            print(exchange, file=mark, flush=True)
        elif earlier != exchange:
            raise InputError(f"{folder} holds {earlier}'s data: give {exchange}'s another --out")
        yield


@dataclass(frozen=True, slots=True)
class Downloader:
    source: MarketSource
    folder: Path
    timeframe: int
    reached: Callable[[int], object] = lambda time: None
    """Told each page's last open time, for a progress bar."""
    pauses: Sequence[float] = tuple(backoff(1, 15, factor=4, tries=3))
    """Seconds before each further try."""

    async def symbol(self, symbol: str, since: int, until: int) -> Downloaded:
        """Candles that open from `since` on and had closed by `until`. Rows on disk are kept."""
        step, error = self.timeframe, None
        since, until = -(-since // step) * step, until // step * step
        before = len(self._held_candles(symbol))
        try:
            await self._patiently(lambda: self._candles(symbol, since, until))
            if len(opens := self._held_candles(symbol).time):
                first = max(since, opens.item(0))
                await self._patiently(lambda: self._funding(symbol, first, until))
        except ExchangeError as failure:
            error = str(failure)
        candles, rates = self._held_candles(symbol), len(self._held_funding(symbol).time)
        if not (count := len(candles)):
            return Downloaded(symbol, 0, 0, None, None, 0, rates, error)
        first, last, missing = candles.time.item(0), candles.time.item(-1), missing_candles(candles)
        return Downloaded(symbol, count, count - before, first, last, missing, rates, error)

    async def _patiently(self, attempt: Callable[[], Awaitable[None]]) -> None:
        for pause in self.pauses:
            try:
                return await attempt()
            except ExchangeError:
                await asyncio.sleep(pause)
        return await attempt()

    async def _candles(self, symbol: str, since: int, until: int) -> None:
        held, step = self._held_candles(symbol), self.timeframe

        async def pages() -> AsyncIterator[Candles]:
            for last, end in _holes(held.time, since - step, until, step):
                async for page in candle_pages(self.source, symbol, step, last + step, end):
                    if len(page):
                        self.reached(page.time.item(-1))
                    yield page

        await _add(self._path(symbol, span_text(step)), held, pages(), joined)

    async def _funding(self, symbol: str, since: int, until: int) -> None:
        held = self._held_funding(symbol)

        async def pages() -> AsyncIterator[Series]:
            holes = _holes(held.time, since - 1, until, 1)
            for last, end in holes:
                if last < since or end == until or end - last > _LONGEST_FUNDING_INTERVAL:
                    async for page in funding_pages(self.source, symbol, last + 1, end):
                        yield page

        await _add(self._path(symbol, "funding"), held, pages(), joined_series)

    def _held_candles(self, symbol: str) -> Candles:
        path = self._path(symbol, span_text(self.timeframe))
        if not path.exists():
            return no_candles(self.timeframe)
        return replace(read_candles(path).candles, timeframe=self.timeframe)

    def _held_funding(self, symbol: str) -> Series:
        path = self._path(symbol, "funding")
        return read_series(path, "rate") if path.exists() else Series()

    def _path(self, symbol: str, kind: str) -> Path:
        return self.folder / f"{symbol}-{kind}.csv.gz"


def _holes(times: Times, after: int, before: int, step: int) -> list[tuple[int, int]]:
    """Neighbours, among `times` and the two ends, that are more than `step` apart."""
    edges = np.concatenate(([after], times[(times > after) & (times < before)], [before]))
    return [(edges.item(n), edges.item(n + 1)) for n in (np.diff(edges) > step).nonzero()[0]]


async def _add(
    path: Path, held: Rows, pages: AsyncIterator[Rows], join: Callable[..., Rows]
) -> None:
    unsaved: list[Rows] = []
    due = 0.0
    try:
        async for page in pages:
            if len(page.time):
                unsaved.append(page)
            if unsaved and (began := time.monotonic()) >= due:
                held, unsaved = join(held, *unsaved), []
                _write(path, held)
                due = began + _SAVE_SPACING * (time.monotonic() - began)
    finally:
        if unsaved:
            _write(path, join(held, *unsaved))


def _write(path: Path, rows: Candles | Series) -> None:
    if isinstance(rows, Series):
        values = {"rate": rows.value}
    else:
        values = {name: getattr(rows, name) for name in ("open", "high", "low", "close", "volume")}
    columns = (rows.time.tolist(), *(column.tolist() for column in values.values()))
    content = csv_bytes(("timestamp", *values), zip(*columns, strict=True))
    try:
        write_whole(path, gzip.compress(content, 5, mtime=0))
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}") from None

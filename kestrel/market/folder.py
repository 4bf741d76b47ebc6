"""Reads a folder of candle files, with funding beside them. Subfolders are not read."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kestrel.domain.errors import InputError
from kestrel.domain.market import (
    LONG_CANDLES,
    Candles,
    History,
    Series,
    extended,
    joined_series,
)
from kestrel.domain.symbols import Pair
from kestrel.domain.text import counted, one_line
from kestrel.domain.times import HOUR, iso, span_text
from kestrel.market.files.candles import (
    CandleFile,
    finished_rows,
    missing_candles,
    read_candles,
    read_rates,
    require_one_market,
)
from kestrel.market.files.names import FileKind, kind_of, pair_in, pair_of
from kestrel.market.files.table import NoDataError, NoTableError

_DEAD_FOR = 6 * HOUR
"""How long a market has no volume before it counts as stopped, unless the data ends first."""


@dataclass(frozen=True, slots=True)
class MarketData:
    histories: list[History]
    """One a symbol, all of one timeframe, in the order of their names."""
    flaws: list[str]
    """A sentence for each symbol's gaps, duplicates and other oddities."""


def read_data(folder: Path, timeframe: int | None = None) -> MarketData:
    """A symbol may be spread over several files. `timeframe` picks one where there are several."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder: give the folder that holds the candle files")
    files: dict[Pair, list[CandleFile]] = {}
    funding: dict[Pair, dict[Path, Series]] = {}
    longer: dict[Pair, dict[int, list[CandleFile]]] = {}
    data = MarketData([], [])
    for path in sorted(path for path in folder.iterdir() if not path.is_dir()):
        try:
            if kind_of(path) is FileKind.FUNDING:
                rates = read_rates(path)
                funding.setdefault(pair_of(path), {})[path] = rates
            elif kind_of(path) is FileKind.CANDLES:
                file, pair = read_candles(path), pair_of(path)
                if timeframe is None or file.candles.timeframe == timeframe:
                    files.setdefault(pair, []).append(file)
                elif (length := file.candles.timeframe) in LONG_CANDLES and length > timeframe:
                    longer.setdefault(pair, {}).setdefault(length, []).append(file)
        except (NoDataError, NoTableError) as error:
            if isinstance(error, NoTableError) and pair_in(path):
                raise
            data.flaws.append(f"{one_line(path.name)}: passed over, as it holds no market data")
    timeframe = _only_timeframe(folder, files, timeframe)
    for symbol, pair in _by_symbol(folder, files).items():
        candles = _on_the_grid(symbol, files[pair], timeframe)
        rates = joined_series(Series(), *funding.pop(pair, {}).values())
        data.flaws.extend(f"{symbol}: {flaw}" for flaw in _flaws(files[pair], candles))
        for since, until, count in _stopped(candles):
            candles = replace(candles, settled=(*candles.settled, since))
            paid = (rates.time <= since) | (rates.time > until)
            rates = Series(rates.time[paid], rates.value[paid])
            data.flaws.append(
                f"{symbol} has no volume from {iso(since)}, for {counted(count, 'candle')}, as "
                "after a delisting: positions are closed, and nothing is entered there"
            )
        earlier = {n: _on_the_grid(symbol, own, n) for n, own in longer.get(pair, {}).items()}
        earlier = {n: extended(own, candles) for n, own in earlier.items()}
        data.histories.append(History(symbol, candles, rates, earlier))
    data.flaws.extend(
        f"{''.join(pair)}: {min(paths).name} is not used, as no candles have that symbol"
        for pair, paths in sorted(funding.items())
    )
    return data


def _by_symbol(folder: Path, pairs: Iterable[Pair]) -> dict[str, Pair]:
    found: dict[str, Pair] = {}
    for pair in sorted(pairs, key=lambda pair: pair.symbol):
        if (other := found.setdefault(pair.symbol, pair)) != pair:
            both = f"{pair.base} in {other.quote} and in {pair.quote}"
            raise InputError(f"{folder} holds {both}, and both stand for {pair.symbol}: keep one")
    return found


def _only_timeframe(folder: Path, files: dict[Pair, list[CandleFile]], asked: int | None) -> int:
    found = sorted({file.candles.timeframe for own in files.values() for file in own} - {0})
    if not found:
        which = span_text(asked) if asked else "15m"
        # freqtrade keeps them in data/EXCHANGE/futures.
        inner = sorted(path.name for path in folder.iterdir() if path.is_dir())[:5]
        hint = f". Subfolders are not read: name one, such as {one_line(', '.join(inner))}"
        raise InputError(
            f"{folder} holds no candle files, such as BTCUSDT-{which}.csv{hint * bool(inner)}"
        )
    if len(found) > 1:
        raise InputError(
            f"{folder} holds candles of {' and '.join(map(span_text, found))}: "
            "keep one timeframe in a folder, or pick one with --timeframe"
        )
    return found[0]


def _on_the_grid(symbol: str, files: Sequence[CandleFile], timeframe: int) -> Candles:
    candles, *others = parts = [file.candles for file in files]
    if others:
        columns = ((p.time, p.open, p.high, p.low, p.close, p.volume) for p in parts)
        times, *values = map(np.concatenate, zip(*columns, strict=True))
        opens, _, _, closes, volume = values
        require_one_market(f"{symbol}'s files", times, closes)
        time, rows = finished_rows(times, opens, volume)
        candles = Candles(timeframe, time, *(column[rows] for column in values))
    candles = replace(candles, timeframe=timeframe)
    if (candles.time % timeframe).any():
        raise InputError(
            f"{symbol}'s {span_text(timeframe)} candles do not open on the UTC grid: "
            "export them with their open times, in UTC or with their offset"
        )
    return candles


def _stopped(candles: Candles) -> Iterator[tuple[int, int, int]]:
    """The first open, the last close and the length of each run in which nothing was traded."""
    idle = (candles.volume == 0) & (candles.high == candles.low)
    edges = np.diff(idle, prepend=False, append=False).nonzero()[0].tolist()
    for first, end in zip(edges[::2], edges[1::2], strict=True):
        if (end - first) * candles.timeframe >= _DEAD_FOR or end == len(candles) > first + 1:
            until = candles.time.item(end - 1) + candles.timeframe
            yield candles.time.item(first), until, end - first


def _flaws(files: Sequence[CandleFile], candles: Candles) -> Iterator[str]:
    if missing := missing_candles(candles):
        yield f"missing candles, left as gaps: {missing}"
    if duplicates := sum(file.rows for file in files) - len(candles):
        yield f"duplicate times, of which one was kept: {duplicates}"
    if outside := sum(file.outside_range for file in files):
        yield f"candles that open or close beyond their own high or low: {outside}"
    if not all(file.has_volume for file in files):
        yield "a file has no volume, without which the scanner finds no setups in it"

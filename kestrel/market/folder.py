"""Reads a folder of candle files, with funding beside them. Subfolders are not read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kestrel.domain.errors import InputError
from kestrel.domain.market import Candles, History, Series, joined, joined_series
from kestrel.domain.text import one_line
from kestrel.domain.times import span_text
from kestrel.market.files.candles import CandleFile, missing_candles, read_candles, read_series
from kestrel.market.files.names import FileKind, kind_of, pair_in, symbol_of
from kestrel.market.files.table import NoTableError

# freqtrade keeps the rate in a candle's open.
_RATE = ("rate", "fundingrate", "lastfundingrate", "资金费率", "open")
_LARGEST_RATE = 0.1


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
    files: dict[str, list[CandleFile]] = {}
    funding: dict[str, list[Path]] = {}
    data = MarketData([], [])
    for path in sorted(path for path in folder.iterdir() if not path.is_dir()):
        if kind_of(path) is FileKind.FUNDING:
            funding.setdefault(symbol_of(path), []).append(path)
        elif kind_of(path) is FileKind.CANDLES:
            try:
                file, symbol = read_candles(path), symbol_of(path)
            except NoTableError:
                if pair_in(path):
                    raise
                data.flaws.append(f"{one_line(path.name)}: passed over, as it is not market data")
                continue
            if timeframe is None or file.candles.timeframe == timeframe:
                files.setdefault(symbol, []).append(file)
    timeframe = _only_timeframe(folder, files, timeframe)
    for symbol in sorted(files):
        candles = _on_the_grid(symbol, files[symbol], timeframe)
        data.histories.append(History(symbol, candles, read_funding(funding.get(symbol, []))))
        data.flaws.extend(f"{symbol}: {flaw}" for flaw in _flaws(files[symbol], candles))
    data.flaws.extend(
        f"{symbol}: {funding[symbol][0].name} is not used, as no candles have that symbol"
        for symbol in sorted(funding.keys() - files.keys())
    )
    return data


def _only_timeframe(folder: Path, files: dict[str, list[CandleFile]], asked: int | None) -> int:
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
    candles = joined(*(file.candles for file in files)) if files[1:] else files[0].candles
    candles = replace(candles, timeframe=timeframe)
    if (candles.time % timeframe).any():
        raise InputError(
            f"{symbol}'s {span_text(timeframe)} candles do not open on the UTC grid: "
            "export them with their open times, in UTC or with their offset"
        )
    return candles


def read_funding(paths: Sequence[Path]) -> Series:
    parts = [Series(), *(read_series(path, *_RATE) for path in paths)]
    for path, part in zip(paths, parts[1:], strict=True):
        if np.abs(part.value).max() > _LARGEST_RATE:
            raise InputError(
                f"{path} has a rate over 10%: write 0.01% as 0.0001, or with its % sign"
            )
    return joined_series(*parts)


def _flaws(files: Sequence[CandleFile], candles: Candles) -> Iterator[str]:
    if missing := missing_candles(candles):
        yield f"missing candles, left as gaps: {missing}"
    if duplicates := sum(file.rows for file in files) - len(candles):
        yield f"duplicate times, of which the first was kept: {duplicates}"
    if outside := sum(file.outside_range for file in files):
        yield f"candles that open or close beyond their own high or low: {outside}"
    if not all(file.has_volume for file in files):
        yield "a file has no volume, without which the scanner finds no setups in it"

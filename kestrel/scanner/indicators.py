"""Indicators with finite windows, so that a window of candles and a whole history agree.

Wilder's and exponential averages remember every candle they have seen; these use plain means.
"""

from dataclasses import dataclass

import numpy as np
import talib

from kestrel.domain.market import Candles, Floats, Times


def snap(values: Floats, digits: int = 2) -> Floats:
    """Round off the noise that a running sum gathers, which depends on where it started.

    Prices on a coarse tick land exactly on halves, so the rounding edge is moved off them.
    """
    scale = 10.0**digits
    snapped: Floats = np.floor(values * scale + 0.500001) / scale
    return snapped


def ratio(top: Floats, bottom: Floats, least: Floats | float) -> Floats:
    """NaN where the divisor is under `least`, and so may be nothing but that noise."""
    return top / np.where(bottom > least, bottom, np.nan)


def known_or(values: Floats, otherwise: float) -> Floats:
    """Many times quicker than `nan_to_num` on the few values of one close."""
    return np.where(np.isnan(values), otherwise, values)


def previous(values: Floats, bars: int = 1) -> Floats:
    shifted = np.empty(len(values))
    shifted[:bars], shifted[bars:] = np.nan, values[:-bars]
    return shifted


def rsi(close: Floats, bars: int) -> Floats:
    """Cutler's RSI: the net move as a share of the whole way travelled."""
    travelled = talib.SUM(np.abs(close - previous(close)), bars)
    return snap(50 + 50 * ratio(close - previous(close, bars), travelled, close * 1e-9), 1)


@dataclass(frozen=True, slots=True)
class Bars:
    """Higher-timeframe bars, aligned to UTC. The last may be unfinished: use `last_closed`."""

    end: Times
    close: Floats
    atr: Floats

    def last_closed(self, times: Times) -> Times:
        return self.end.searchsorted(times, "right") - 1


def resample(candles: Candles, span: int, atr_bars: int) -> Bars:
    bucket = candles.time // span
    later = (bucket[1:] != bucket[:-1]).nonzero()[0] + 1
    starts = np.concatenate(([0], later))
    close = candles.close[np.concatenate((later - 1, [-1]))]
    high, low = np.maximum.reduceat(candles.high, starts), np.minimum.reduceat(candles.low, starts)
    atr = talib.SMA(talib.TRANGE(high, low, close), atr_bars)
    return Bars((bucket[starts] + 1) * span, close, atr)

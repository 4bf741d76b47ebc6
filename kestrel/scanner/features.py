"""The market's features at chosen candles: trend, regime, volume, funding and cascades.

Their indicators use plain means over finite windows, so that a window of candles and a whole
history agree. One that cannot be measured, as in a market that does not move, is NaN.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import talib
from numpy.typing import NDArray

from kestrel.domain.market import Candles, Floats, History, Series, Times, grouped
from kestrel.domain.setup import Features, Regime
from kestrel.domain.times import DAY, HOUR
from kestrel.scanner.playbooks import Indicators, Playbooks

Mask = NDArray[np.bool_]
_SPANS = HOUR, 4 * HOUR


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
    bars = grouped(candles, span)
    atr = talib.SMA(talib.TRANGE(bars.high, bars.low, bars.close), atr_bars)
    return Bars(bars.time + span, bars.close, atr)


class Inputs(NamedTuple):
    """One value for each chosen candle. `_1h` and `_4h` are of the last bar closed by then."""

    high: Floats
    low: Floats
    close: Floats
    rsi: Floats
    volume: Floats
    usual_volume: Floats
    close_4h: Floats
    mean_4h: Floats
    atr_4h: Floats
    close_1h: Floats
    mean_1h: Floats
    atr_1h: Floats
    atr_of_an_hour: Floats
    usual_atr_1h: Floats
    short_mean_1h: Floats
    regime_start_1h: Floats
    travelled_1h: Floats
    hour_volume: Floats
    """The mean of the last hour's candles. What ends in `_before` is from before those."""
    close_before: Floats
    atr_before: Floats
    usual_volume_before: Floats
    funding_rate: Floats
    funding_interval: Times
    funding_age: Times


def read_inputs(history: History, rows: Times, rsi: Floats, lengths: Indicators) -> Inputs:
    candles = history.candles
    closed, an_hour = candles.time[rows] + candles.timeframe, max(1, HOUR // candles.timeframe)
    before = rows - an_hour
    spans = [span if span % candles.timeframe == 0 else candles.timeframe for span in _SPANS]
    hourly, four = (resample(candles, span, lengths.atr_bars) for span in spans)
    hour, bar = hourly.last_closed(closed), four.last_closed(closed)
    travelled = talib.SUM(np.abs(hourly.close - previous(hourly.close)), lengths.regime_bars)
    usual_volume = talib.SMA(candles.volume, lengths.volume_bars)
    rate, interval, age = _funding(history.funding, closed)
    return Inputs(
        high=candles.high[rows],
        low=candles.low[rows],
        close=candles.close[rows],
        rsi=rsi[rows],
        volume=candles.volume[rows],
        usual_volume=usual_volume[rows - 1],
        close_4h=four.close[bar],
        mean_4h=talib.SMA(four.close, lengths.trend_bars)[bar],
        atr_4h=four.atr[bar],
        close_1h=hourly.close[hour],
        mean_1h=talib.SMA(hourly.close, lengths.trend_bars)[hour],
        atr_1h=hourly.atr[hour],
        # Longer candles hold no hour. A range grows with the square root of time.
        atr_of_an_hour=hourly.atr[hour] * math.sqrt(HOUR / spans[0]),
        usual_atr_1h=talib.SMA(hourly.atr, lengths.trend_bars)[hour],
        short_mean_1h=talib.SMA(hourly.close, lengths.extension_bars)[hour],
        regime_start_1h=hourly.close[hour - lengths.regime_bars],
        travelled_1h=travelled[hour],
        hour_volume=candles.volume[rows[:, None] - np.arange(an_hour)].sum(axis=1) / an_hour,
        close_before=candles.close[before],
        atr_before=hourly.atr[hourly.last_closed(candles.time[before] + candles.timeframe)],
        usual_volume_before=usual_volume[before],
        funding_rate=rate,
        funding_interval=interval,
        funding_age=age,
    )


def inputs_of(history: History, rows: range, playbooks: Playbooks) -> Inputs:
    """The inputs of a run of candles, from no more of the history than they need."""
    earlier, lengths = playbooks.warm_up(history.candles.timeframe) - 1, playbooks.indicators
    candles = history.candles[rows.start - earlier : rows.stop]
    recent, strength = History("", candles, history.funding), rsi(candles.close, lengths.rsi_bars)
    return read_inputs(recent, np.arange(earlier, len(candles)), strength, lengths)


def concatenated(parts: list[Inputs]) -> Inputs:
    return Inputs(*map(np.concatenate, zip(*parts, strict=True)))


def _funding(funding: Series, closed: Times) -> tuple[Floats, Times, Times]:
    """The last rate settled before the close: one settled at it may not be published yet."""
    if len(funding.time) < 2:
        return np.full(len(closed), np.nan), np.zeros_like(closed), np.zeros_like(closed)
    last = funding.time.searchsorted(closed) - 1
    settled, rate = funding.time[last], np.where(last >= 1, funding.value[last], np.nan)
    return rate, settled - funding.time[last - 1], closed - settled


@dataclass(frozen=True, slots=True)
class FeatureColumns:
    """One value for each chosen candle. `Facts` explains those that it shares."""

    trend_4h: Floats
    trend_1h: Floats
    efficiency: Floats
    volatility: Floats
    atr_pct: Floats
    rsi: Floats
    extension: Floats
    volume_ratio: Floats
    funding_pct: Floats
    cascade: Floats
    finish: Floats
    """Where the candle closed in its range, from -1 at the low to 1 at the high."""

    def facts(self, at: int, lengths: Indicators) -> Features:
        if self.volatility.item(at) >= lengths.volatile_ratio:
            regime = Regime.VOLATILE
        elif self.efficiency.item(at) >= lengths.trending_efficiency:
            regime = Regime.TRENDING
        else:
            regime = Regime.RANGING
        funding = self.funding_pct.item(at)
        return Features(
            trend_4h=self.trend_4h.item(at),
            trend_1h=self.trend_1h.item(at),
            regime=regime,
            volatility=self.volatility.item(at),
            atr_pct=self.atr_pct.item(at),
            rsi=self.rsi.item(at),
            extension=self.extension.item(at),
            volume_ratio=self.volume_ratio.item(at),
            funding_pct=None if math.isnan(funding) else funding,
            cascade=int(self.cascade.item(at)),
        )

    def measured(self) -> Mask:
        needed = self.trend_4h + self.trend_1h + self.efficiency + self.volatility
        # A delisted contract's candles go on, flat and with no volume.
        return np.isfinite(needed + self.rsi + self.extension) & (self.volume_ratio > 0)


def measure(raw: Inputs, lengths: Indicators) -> FeatureColumns:
    close, atr, least = raw.close, raw.atr_1h, raw.close * 1e-9
    return FeatureColumns(
        trend_4h=_trend(raw.close_4h, raw.mean_4h, raw.atr_4h),
        trend_1h=_trend(raw.close_1h, raw.mean_1h, atr),
        efficiency=snap(ratio(np.abs(raw.close_1h - raw.regime_start_1h), raw.travelled_1h, least)),
        volatility=snap(ratio(atr, raw.usual_atr_1h, least)),
        atr_pct=snap(100 * raw.atr_of_an_hour / close, 4),
        rsi=raw.rsi,
        extension=snap(ratio(close - raw.short_mean_1h, atr, least)),
        volume_ratio=_volume_ratio(raw.volume, raw.usual_volume),
        funding_pct=_funding_pct(raw),
        cascade=_cascade(raw, lengths),
        finish=known_or(snap(ratio(2 * close - raw.high - raw.low, raw.high - raw.low, least)), 0),
    )


def _trend(close: Floats, mean: Floats, atr: Floats) -> Floats:
    return snap(ratio(close - mean, atr, close * 1e-9))


def _volume_ratio(volume: Floats, usual: Floats) -> Floats:
    return snap(ratio(volume, usual, np.maximum(volume * 1e-6, 1e-6)))


def _funding_pct(raw: Inputs) -> Floats:
    hours = np.clip(np.rint(raw.funding_interval / HOUR), 1, 8)
    return np.where(raw.funding_age <= DAY, snap(100 * raw.funding_rate * 8 / hours, 4), np.nan)


def _cascade(raw: Inputs, lengths: Indicators) -> Floats:
    """Candles hold no liquidations, so a cascade is told by its mark: a violent, heavy hour."""
    move = snap(ratio(raw.close - raw.close_before, raw.atr_before, raw.close * 1e-9))
    heavy = _volume_ratio(raw.hour_volume, raw.usual_volume_before) >= lengths.cascade_volume
    return np.where(heavy & (np.abs(move) >= lengths.cascade_atr), np.sign(move), 0.0)

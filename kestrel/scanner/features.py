"""The market's features at chosen candles: trend, regime, volume, funding and cascades.

A feature that cannot be measured, as in a market that does not move, is NaN.
"""

from dataclasses import dataclass

import numpy as np
import talib
from numpy.typing import NDArray

from kestrel.domain.market import Floats, History, Series, Times
from kestrel.domain.setup import Facts, Regime
from kestrel.domain.times import DAY, HOUR
from kestrel.scanner.indicators import Bars, known_or, previous, ratio, resample, snap
from kestrel.scanner.playbooks import Indicators


@dataclass(frozen=True, slots=True)
class Features:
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

    def facts(self, at: int, lengths: Indicators) -> Facts:
        if self.volatility[at] >= lengths.volatile_ratio:
            regime = Regime.VOLATILE
        elif self.efficiency[at] >= lengths.trending_efficiency:
            regime = Regime.TRENDING
        else:
            regime = Regime.RANGING
        funding = self.funding_pct.item(at)
        return Facts(
            trend_4h=self.trend_4h.item(at),
            trend_1h=self.trend_1h.item(at),
            regime=regime,
            volatility=self.volatility.item(at),
            atr_pct=self.atr_pct.item(at),
            rsi=self.rsi.item(at),
            extension=self.extension.item(at),
            volume_ratio=self.volume_ratio.item(at),
            funding_pct=None if np.isnan(funding) else funding,
            cascade=int(self.cascade.item(at)),
        )

    def measured(self) -> NDArray[np.bool_]:
        needed = self.trend_4h + self.trend_1h + self.efficiency + self.volatility
        return np.isfinite(needed + self.rsi + self.extension + self.volume_ratio)


def measure(history: History, rows: Times, rsi: Floats, lengths: Indicators) -> Features:
    candles = history.candles
    closed, close = candles.time[rows] + candles.timeframe, candles.close[rows]
    hourly = resample(candles, HOUR, lengths.atr_bars)
    hour = hourly.last_closed(closed)
    atr, least = hourly.atr[hour], close * 1e-9
    travelled = talib.SUM(np.abs(hourly.close - previous(hourly.close)), lengths.regime_bars)
    net = np.abs(hourly.close[hour] - hourly.close[hour - lengths.regime_bars])
    short_mean = talib.SMA(hourly.close, lengths.extension_bars)[hour]
    usual_volume = talib.SMA(candles.volume, lengths.volume_bars)
    high, low = candles.high[rows], candles.low[rows]
    return Features(
        trend_4h=_trend(resample(candles, 4 * HOUR, lengths.atr_bars), closed, lengths),
        trend_1h=_trend(hourly, closed, lengths),
        efficiency=snap(ratio(net, travelled[hour], least)),
        volatility=snap(ratio(atr, talib.SMA(hourly.atr, lengths.trend_bars)[hour], least)),
        atr_pct=snap(100 * atr / close, 4),
        rsi=rsi[rows],
        extension=snap(ratio(close - short_mean, atr, least)),
        volume_ratio=_volume_ratio(candles.volume[rows], usual_volume[rows - 1]),
        funding_pct=_funding_pct(history.funding, closed),
        cascade=_cascade(history, rows, hourly, usual_volume, lengths),
        finish=known_or(snap(ratio(2 * close - high - low, high - low, least)), 0),
    )


def _trend(bars: Bars, closed: Times, lengths: Indicators) -> Floats:
    bar = bars.last_closed(closed)
    close, mean = bars.close[bar], talib.SMA(bars.close, lengths.trend_bars)[bar]
    return snap(ratio(close - mean, bars.atr[bar], close * 1e-9))


def _volume_ratio(volume: Floats, usual: Floats) -> Floats:
    return snap(ratio(volume, usual, np.maximum(volume * 1e-6, 1e-6)))


def _funding_pct(funding: Series, closed: Times) -> Floats:
    """The last rate settled before the close: one settled at it may not be published yet."""
    if len(funding.time) < 2:
        return np.full(len(closed), np.nan)
    last = funding.time.searchsorted(closed) - 1
    hours = np.rint((funding.time[last] - funding.time[last - 1]) / HOUR)
    hours = np.minimum(np.maximum(hours, 1), 8)
    known = (last >= 1) & (closed - funding.time[last] <= DAY)
    return np.where(known, snap(100 * funding.value[last] * 8 / hours, 4), np.nan)


def _cascade(
    history: History, rows: Times, hourly: Bars, usual_volume: Floats, lengths: Indicators
) -> Floats:
    """Candles hold no liquidations, so a cascade is told by its mark: a violent, heavy hour."""
    candles = history.candles
    an_hour = HOUR // candles.timeframe
    before = rows - an_hour
    close = candles.close[rows]
    atr = hourly.atr[hourly.last_closed(candles.time[before] + candles.timeframe)]
    move = snap(ratio(close - candles.close[before], atr, close * 1e-9))
    volume = candles.volume[rows[:, None] - np.arange(an_hour)].sum(axis=1) / an_hour
    heavy = _volume_ratio(volume, usual_volume[before]) >= lengths.cascade_volume
    return np.where(heavy & (np.abs(move) >= lengths.cascade_atr), np.sign(move), 0.0)

"""The market's features at chosen candles: trend, regime, volume, funding and cascades.

A feature that cannot be measured, as in a market that does not move, is NaN.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kestrel.domain.market import Floats
from kestrel.domain.setup import Facts, Regime
from kestrel.domain.times import DAY, HOUR
from kestrel.scanner.indicators import known_or, ratio, snap
from kestrel.scanner.inputs import Inputs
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


def measure(raw: Inputs, lengths: Indicators) -> Features:
    close, atr, least = raw.close, raw.atr_1h, raw.close * 1e-9
    return Features(
        trend_4h=_trend(raw.close_4h, raw.mean_4h, raw.atr_4h),
        trend_1h=_trend(raw.close_1h, raw.mean_1h, atr),
        efficiency=snap(ratio(np.abs(raw.close_1h - raw.regime_start_1h), raw.travelled_1h, least)),
        volatility=snap(ratio(atr, raw.usual_atr_1h, least)),
        atr_pct=snap(100 * atr / close, 4),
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

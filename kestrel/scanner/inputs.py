"""What the features are made of, read off one symbol's history at chosen candles."""

from typing import NamedTuple

import numpy as np
import talib

from kestrel.domain.market import Floats, History, Series, Times
from kestrel.domain.times import HOUR
from kestrel.scanner.indicators import previous, resample
from kestrel.scanner.playbooks import Indicators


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
    closed, an_hour = candles.time[rows] + candles.timeframe, HOUR // candles.timeframe
    before = rows - an_hour
    hourly, four = (resample(candles, span, lengths.atr_bars) for span in (HOUR, 4 * HOUR))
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


def concatenated(parts: list[Inputs]) -> Inputs:
    return Inputs(*map(np.concatenate, zip(*parts, strict=True)))


def _funding(funding: Series, closed: Times) -> tuple[Floats, Times, Times]:
    """The last rate settled before the close: one settled at it may not be published yet."""
    if len(funding.time) < 2:
        return np.full(len(closed), np.nan), np.zeros_like(closed), np.zeros_like(closed)
    last = funding.time.searchsorted(closed) - 1
    settled, rate = funding.time[last], np.where(last >= 1, funding.value[last], np.nan)
    return rate, settled - funding.time[last - 1], closed - settled

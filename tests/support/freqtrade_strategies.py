"""Strategies for real freqtrade. tests/test_freqtrade.py has each as a playbook too."""

import talib
from freqtrade.strategy import IStrategy


class SlowChannel(IStrategy):
    """Both ways out of a 20-day range, until the 10-day range is left the other way."""

    can_short, startup_candle_count, stoploss, minimal_roi = True, 500, -0.25, {}

    def populate_indicators(self, df, metadata):
        highs = {f"high_{n}": df.high.rolling(n).max().shift() for n in (240, 480)}
        return df.assign(
            **highs, **{f"low_{n}": df.low.rolling(n).min().shift() for n in (240, 480)}
        )

    def populate_entry_trend(self, df, metadata):
        return df.assign(enter_long=df.close > df.high_480, enter_short=df.close < df.low_480)

    def populate_exit_trend(self, df, metadata):
        return df.assign(exit_long=df.close < df.low_240, exit_short=df.close > df.high_240)


class TrendPullback(IStrategy):
    """Pullbacks in the trend of two EMAs, held until it turns or a return table is met."""

    can_short, startup_candle_count, stoploss = True, 999, -0.3
    minimal_roi = {"0": 0.2, "4320": 0.1, "14400": 0.04}  # noqa: RUF012

    def populate_indicators(self, df, metadata):
        gap = talib.EMA(df.close, 50) - talib.EMA(df.close, 200)
        return df.assign(gap=gap, rsi=talib.RSI(df.close, 14))

    def populate_entry_trend(self, df, metadata):
        long, short = (df.gap > 0) & (df.rsi < 35), (df.gap < 0) & (df.rsi > 65)
        return df.assign(enter_long=long, enter_short=short)

    def populate_exit_trend(self, df, metadata):
        return df.assign(exit_long=df.gap < 0, exit_short=df.gap > 0)

"""Each indicator against TA-Lib, on real candles. docs/playbooks.md states these tolerances."""

import numpy as np
import pytest
import talib

from kestrel.market.files.candles import read_candles
from kestrel.scanner.expressions.functions import FUNCTIONS
from tests.support.playbooks import evaluated, term_of

EXACT = 1e-9
OF_THE_PRICE, POINTS = "a share of the price", "points"

REFERENCES = {
    "sma(close, 50)": (lambda c: talib.SMA(c.close, 50), EXACT, OF_THE_PRICE),
    "sum(close, 7)": (lambda c: talib.SUM(c.close, 7), EXACT, OF_THE_PRICE),
    "highest(high, 21)": (lambda c: talib.MAX(c.high, 21), 0, POINTS),
    "lowest(low, 21)": (lambda c: talib.MIN(c.low, 21), 0, POINTS),
    "change(close, 10)": (lambda c: talib.MOM(c.close, 10), 0, POINTS),
    "ago(close, 10)": (lambda c: c.close - talib.MOM(c.close, 10), EXACT, OF_THE_PRICE),
    "change_pct(close, 10)": (lambda c: talib.ROC(c.close, 10), EXACT, POINTS),
    "stdev(close, 20)": (lambda c: talib.STDDEV(c.close, 20), 1e-7, OF_THE_PRICE),
    "bb_upper(close, 20, 2)": (lambda c: talib.BBANDS(c.close, 20, 2, 2)[0], 1e-7, OF_THE_PRICE),
    "bb_middle(close, 20)": (lambda c: talib.BBANDS(c.close, 20, 2, 2)[1], EXACT, OF_THE_PRICE),
    "bb_lower(close, 20, 2)": (lambda c: talib.BBANDS(c.close, 20, 2, 2)[2], 1e-7, OF_THE_PRICE),
    "ema(close, 9)": (lambda c: talib.EMA(c.close, 9), 3e-4, OF_THE_PRICE),
    "ema(close, 200)": (lambda c: talib.EMA(c.close, 200), 3e-4, OF_THE_PRICE),
    "macd(close)": (lambda c: talib.MACD(c.close)[0], 3e-4, OF_THE_PRICE),
    "macd_signal(close)": (lambda c: talib.MACD(c.close)[1], 3e-4, OF_THE_PRICE),
    "macd_hist(close)": (lambda c: talib.MACD(c.close)[2], 3e-4, OF_THE_PRICE),
    "atr(14)": (lambda c: talib.ATR(c.high, c.low, c.close, 14), 3e-5, OF_THE_PRICE),
    "rsi(close, 14)": (lambda c: talib.RSI(c.close, 14), 0.2, POINTS),
    "adx(14)": (lambda c: talib.ADX(c.high, c.low, c.close, 14), 0.2, POINTS),
    "plus_di(14)": (lambda c: talib.PLUS_DI(c.high, c.low, c.close, 14), 0.2, POINTS),
    "minus_di(14)": (lambda c: talib.MINUS_DI(c.high, c.low, c.close, 14), 0.2, POINTS),
}
# TA-Lib starts an endless average from a plain one, which it takes this long to forget.
SETTLED = 2000


@pytest.fixture(scope="module", params=["BTCUSDT", "SOLUSDT"])
def candles(request, shared):
    return read_candles(shared / f"data/candles/{request.param}-15m.csv.gz").candles


@pytest.mark.parametrize("text", REFERENCES)
def test_an_indicator_agrees_with_ta_lib(candles, text):
    reference, tolerance, unit = REFERENCES[text]
    error = np.abs(evaluated(text, candles) - reference(candles))

    assert (error / candles.close if unit == OF_THE_PRICE else error)[SETTLED:].max() <= tolerance


@pytest.mark.parametrize("text", REFERENCES)
def test_an_indicator_has_the_same_bits_from_its_window_as_from_the_whole_history(candles, text):
    whole, window = evaluated(text, candles), max(term_of(text).reads.values()) + 1

    for end in (5000, 5001, 12_345):
        assert evaluated(text, candles[end - window : end])[-1] == whole[end - 1]
        assert np.isnan(evaluated(text, candles[end - window + 1 : end])[-1])


def test_every_indicator_is_compared():
    no_indicators = {"abs", "min", "max", "known", "crosses_above", "crosses_below"}

    assert {text.split("(")[0] for text in REFERENCES} == FUNCTIONS.keys() - no_indicators

"""Each indicator against TA-Lib on a whole history. The manual states the tolerances."""

import numpy as np
import pytest
import talib

from kestrel.market.files.candles import read_candles
from kestrel.market.synthetic import synthetic_market
from kestrel.scanner.expressions.indicators import all_functions
from tests.support.playbooks import evaluated, term_of, window_of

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
    "ema(close, 9)": (lambda c: talib.EMA(c.close, 9), 1e-4, OF_THE_PRICE),
    "ema(close, 200)": (lambda c: talib.EMA(c.close, 200), 1e-4, OF_THE_PRICE),
    "macd(close)": (lambda c: talib.MACD(c.close)[0], 1e-4, OF_THE_PRICE),
    "macd_signal(close)": (lambda c: talib.MACD(c.close)[1], 1e-4, OF_THE_PRICE),
    "macd_hist(close)": (lambda c: talib.MACD(c.close)[2], 1e-4, OF_THE_PRICE),
    "atr(14)": (lambda c: talib.ATR(c.high, c.low, c.close, 14), 1e-4, OF_THE_PRICE),
    "sar()": (lambda c: talib.SAR(c.high, c.low), 1e-4, OF_THE_PRICE),
    "supertrend(10, 3)": (
        lambda c: talib.SUPERTREND(c.high, c.low, c.close)[0],
        1e-4,
        OF_THE_PRICE,
    ),
    "ha_open()": (lambda c: talib.HA(c.open, c.high, c.low, c.close)[0], EXACT, OF_THE_PRICE),
    "rsi(close, 14)": (lambda c: talib.RSI(c.close, 14), 0.02, POINTS),
    "adx(14)": (lambda c: talib.ADX(c.high, c.low, c.close, 14), 0.02, POINTS),
    "plus_di(14)": (lambda c: talib.PLUS_DI(c.high, c.low, c.close, 14), 0.02, POINTS),
    "cci(14)": (lambda c: talib.CCI(c.high, c.low, c.close, 14), 0.02, POINTS),
    "stoch_slowd(14, 3, 4)": (
        lambda c: talib.STOCH(c.high, c.low, c.close, 14, 3, 0, 4)[1],
        0.02,
        POINTS,
    ),
    "cdlhammer()": (lambda c: talib.CDLHAMMER(c.open, c.high, c.low, c.close), 0, POINTS),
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


def test_every_function_has_the_same_bits_from_its_window_as_from_the_whole_history():
    candles, refused = synthetic_market(days=30, coins=1)[0].candles, []
    for name, function in all_functions().items():
        needed = ["5" for default in function.settings.values() if default is None]
        text = f"{name}({', '.join([*('close', 'open')[: len(function.series)], *needed])})"
        try:
            term_of(text)
        except ValueError:
            refused.append(name.partition("_")[0])
            continue
        whole, window = evaluated(text, candles), window_of(text, candles.timeframe)
        # Both ends of a block, and places within it.
        for end in (2560, 2561, 2600, 2687, 2688, 2689):
            alone = evaluated(text, candles[end - window : end])[-1]
            np.testing.assert_array_equal(alone, whole[end - 1], text)

    running_totals = {"ad", "asi", "cumsum", "nvi", "obv", "pvi", "pvt", "wad"}
    assert set(refused) == running_totals | {"maxindex", "minindex", "minmaxindex", "zigzag"}

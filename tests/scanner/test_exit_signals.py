import pytest

from kestrel.domain.setup import Formula, Side
from kestrel.scanner.exit_signals import rests_on_own_candles
from tests.support.builders import a_setup


@pytest.mark.parametrize(
    ("condition", "own"),
    [
        ('rsi > 70 and close < on("4h", sma(close, 20))', True),
        ('close < sma(of("BTC", close), 3)', False),
        ("rank(close) > 3", False),
        ("breadth < 40", False),
        ("funding > 0.1", False),
    ],
)
def test_a_condition_that_reads_more_than_its_own_candles_waits_for_them(condition, own):
    assert rests_on_own_candles(a_setup(exit_when=Formula(condition, Side.LONG))) is own

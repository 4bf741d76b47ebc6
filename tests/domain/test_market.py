import numpy as np
import pytest

from kestrel.domain.market import Candles
from tests.support.builders import BAR, T0


@pytest.mark.parametrize("bars", [[], [0], [0, 1, 2], [0, 2, 3]])
def test_a_candle_counts_from_the_moment_of_its_close_with_or_without_gaps(bars):
    opens = T0 + BAR * np.array(bars, np.int64)
    candles = Candles(BAR, opens, *np.ones((5, len(bars))))
    times = [T0 + bar * BAR + off for bar in range(-2, 7) for off in (-1, 0, 1)]
    closed = [sum(opened + BAR <= time for opened in opens) for time in times]

    assert [candles.closed_by(time) for time in times] == closed
    assert candles.closed_by_each(np.array(times)).tolist() == closed

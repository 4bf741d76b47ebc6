"""The stop-loss's fill in a violent candle, against the 5-minute candles inside that candle.

A real fill lies between the trigger and the worst price of the five minutes in which it fell.
"""

import sys

import numpy as np

from benchmarks.replay import CANDLES, check
from kestrel.domain.fills import is_violent, stop_fill
from kestrel.domain.market import closed_bars
from kestrel.domain.times import HOUR, MINUTE, span_text
from kestrel.market.folder import read_data


def slippages(fine, bars, row):
    """For stop-losses all along both wicks, in percent: the rule's, and the five minutes' worst."""
    inside = fine[fine.closed_by(bars.time.item(row)) : fine.closed_by(bars.time.item(row + 1))]
    opened = bars.open.item(row)
    for sign, extremes in ((1, inside.low), (-1, inside.high)):
        worst = sign * (sign * extremes).min()
        for trigger in opened * (1 - sign * np.arange(0.01, (1 - worst / opened) * sign, 0.005)):
            at = ((extremes - trigger) * sign <= 0).argmax()
            fills = stop_fill(bars, row, trigger, worst), inside.close[at], extremes[at]
            yield [100 * sign * (1 - fill / trigger) for fill in fills]


def measure(histories, span):
    found = {True: [], False: []}
    count = violent = 0
    for history in histories:
        bars = closed_bars(history.candles, span)
        for row in range(1, len(bars) - 1):
            wild = is_violent(bars, row)
            count, violent = count + 1, violent + wild
            if wild or not row % 10:
                found[wild] += slippages(history.candles, bars, row)
    (rule, close, worst), (_, calm_close, calm_worst) = (np.mean(found[k], axis=0) for k in found)
    print(
        f"{span_text(span)}: {violent:,} of {count:,} candles are violent. Past a stop-loss, the "
        f"five minutes' worst is {worst:.2f}% and their close {close:.2f}%; in other candles, "
        f"{calm_worst:.2f}% and {calm_close:.2f}%"
    )
    figure = f"the rule fills {rule:.2f}% past it, {rule / worst:.0%} of the way to that worst"
    return check(1 / 3 <= rule / worst <= 2 / 3, figure, "a third to two thirds")


def main():
    histories = read_data(CANDLES / "spot-5m").histories
    return [measure(histories, span) for span in (15 * MINUTE, HOUR, 4 * HOUR)].count(False)


if __name__ == "__main__":
    sys.exit(main())

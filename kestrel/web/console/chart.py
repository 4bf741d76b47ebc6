"""Lays out a setup's candles, with its plan and what became of it. Places are percentages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from kestrel.domain.decision import Decision
from kestrel.domain.market import Candles
from kestrel.domain.text import amount
from kestrel.domain.trade import AdjustmentState, Trade, TradeFill
from kestrel.scorecard.report.page import Scale, date_labels

BEFORE, _AFTER, _MOST_BARS = 40, 12, 110
_LABEL_GAP = 7


@dataclass(frozen=True, slots=True)
class Level:
    kind: str
    line: str
    """An SVG path in a box of 100 by 100, as are the candles."""
    label: str
    place: float


@dataclass(frozen=True, slots=True)
class CandleChart:
    timeframe: int
    wicks: dict[str, str]
    bodies: dict[str, str]
    """These two by `up` and `down`."""
    levels: list[Level]
    marks: list[tuple[float, float, str, str]]
    """Where, what kind, and in words."""
    dates: list[tuple[float, str]]
    begins: float


def candle_chart(
    candles: Candles,
    decision: Decision,
    trade: Trade | None,
    ended: int,
    exits: Sequence[TradeFill] = (),
) -> CandleChart | None:
    """None where no candle is near."""
    setup, step = decision.setup, candles.timeframe
    near = candles.time.searchsorted([setup.time - BEFORE * step, ended + _AFTER * step])
    if not len(bars := _merged(candles[near[0] : near[1]])):
        return None
    plan, marks = trade.plan if trade else decision.plan or setup, list(_marks(trade, exits))
    entry = trade.entry_price if trade and trade.opened else setup.entry
    stops = [(setup.time, plan.stop), *(mark[:2] for mark in marks if mark[2] == "stop")]
    prices = [entry, plan.target or entry, plan.stop, *(mark[1] for mark in marks)]
    low, high = min(bars.low.min(), *map(float, prices)), max(bars.high.max(), *map(float, prices))
    first = min(bars.time.item(0), setup.time)
    last = max(bars.time.item(-1) + bars.timeframe, setup.time, *(mark[0] for mark in marks))
    last += max(bars.timeframe, (setup.time - first) // 3 - (last - setup.time))
    margin = (high - low) / 25 or 1
    x, y = Scale(first, last).at, Scale(high + margin, low - margin).at

    def level(kind: str, steps: list[tuple[int, Decimal]]) -> Level:
        moves = "".join(f"H{x(time)}V{y(float(price))}" for time, price in steps[1:])
        line, price = f"M{x(setup.time)} {y(float(steps[0][1]))}{moves}H100", steps[-1][1]
        return Level(kind, line, amount(price), y(float(price)))

    wicks, bodies, width = {"up": "", "down": ""}, {"up": "", "down": ""}, bars.timeframe
    columns = bars.time, bars.open, bars.high, bars.low, bars.close
    for time, opened, top, bottom, closed in zip(*(c.tolist() for c in columns), strict=True):
        way = "up" if closed >= opened else "down"
        left, right = time + width * 0.2, time + width * 0.8
        wicks[way] += f"M{x(time + width / 2)} {y(top)}V{y(bottom)}"
        bodies[way] += f"M{x(left)} {y(opened)}H{x(right)}V{y(closed)}H{x(left)}Z"
    levels = [level("target", [(0, plan.target)])] if plan.target else []
    levels.append(level("entry", [(0, entry)]))
    if not (trade and trade.opened) or trade.placed_stop:
        levels.append(level("stop", stops))
    return CandleChart(
        width,
        wicks,
        bodies,
        _spread(levels),
        [(x(time), y(float(price)), kind, words) for time, price, kind, words in marks],
        [(x(time), label) for time, label in date_labels(first, last)],
        x(setup.time),
    )


def _marks(
    trade: Trade | None, exits: Sequence[TradeFill]
) -> Iterator[tuple[int, Decimal, str, str]]:
    if trade is None or trade.opened is None:
        return
    yield trade.opened, trade.entry_price, "entry", f"Entry at {amount(trade.entry_price)}"
    for move in trade.moves:
        if move.stop and move.state is AdjustmentState.DONE:
            yield move.time, move.stop, "stop", move.text
    for fill in exits:
        words = f"Exit of {amount(fill.quantity)} at {amount(fill.price)}"
        yield fill.time, fill.price, "exit", words


def _merged(candles: Candles) -> Candles:
    """Into longer ones, until they are few enough to tell apart."""
    if len(candles) <= _MOST_BARS:
        return candles
    span = candles.timeframe * 2 ** int(np.ceil(np.log2(len(candles) / _MOST_BARS)))
    time, starts = np.unique(candles.time // span * span, return_index=True)
    return Candles(
        span,
        time,
        candles.open[starts],
        np.maximum.reduceat(candles.high, starts),
        np.minimum.reduceat(candles.low, starts),
        candles.close[np.append(starts[1:], len(candles)) - 1],
        np.add.reduceat(candles.volume, starts),
    )


def _spread(levels: list[Level]) -> list[Level]:
    """Move labels apart, so that a stop-loss at break-even does not hide the entry's."""
    spread, free = [], 0.0
    for level in sorted(levels, key=lambda level: level.place):
        spread.append(Level(level.kind, level.line, level.label, max(level.place, free)))
        free = spread[-1].place + _LABEL_GAP
    return spread

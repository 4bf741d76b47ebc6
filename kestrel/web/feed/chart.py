"""Lays out the threshold over time, with a dot for each decision. Places are percentages."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise

from kestrel.domain.times import DAY, HOUR
from kestrel.publiclog.record import Record

_TIME_STEPS = (HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY, 2 * DAY, 3 * DAY, 7 * DAY)
_MOST_TICKS = 6


@dataclass(frozen=True, slots=True)
class Chart:
    line: str
    """An SVG path in a box of 100 by 100."""
    dots: list[tuple[float, float, Record]]
    levels: list[tuple[float, int]]
    ticks: list[tuple[float, datetime]]
    highest: int
    lowest: int
    """Of the thresholds."""


def draw_chart(records: Sequence[Record]) -> Chart:
    records = sorted(records, key=lambda record: (record.millis, record.seq))
    thresholds = [record.threshold for record in records]
    scores = thresholds + [record.adjusted for record in records]
    bottom, top = min(scores) - 4, max(scores) + 4
    margin = max((records[-1].millis - records[0].millis) // 50, HOUR)
    start, end = records[0].millis - margin, records[-1].millis + margin

    def x(time: int) -> float:
        return round(100 * (time - start) / (end - start), 2)

    def y(score: int) -> float:
        return round(100 * (top - score) / (top - bottom), 2)

    # A record shows the threshold that the one before it brought about, so the step goes there.
    steps = (
        f"H{x(min(cause.millis + margin // 4, record.millis))}V{y(record.threshold)}"
        for cause, record in pairwise(records)
        if record.threshold != cause.threshold
    )
    rung = 10 * (1 + (top - bottom) // 100)
    return Chart(
        f"M0 {y(thresholds[0])}{''.join(steps)}H100",
        [(x(record.millis), y(record.adjusted), record) for record in records],
        [(y(score), score) for score in range(bottom + -bottom % rung, top, rung)],
        [(x(time), moment) for time, moment in _ticks(start, end) if 4 < x(time) < 96],
        max(thresholds),
        min(thresholds),
    )


def _ticks(start: int, end: int) -> list[tuple[int, datetime]]:
    step = next((step for step in _TIME_STEPS if end - start <= step * _MOST_TICKS), 30 * DAY)
    times = range(start + -start % step, end, step)
    return [(time, datetime.fromtimestamp(time / 1000, UTC)) for time in times]

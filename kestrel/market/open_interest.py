"""The change in open interest that a brief shows."""

from kestrel.domain.market import Series
from kestrel.domain.times import DAY, HOUR

_TOLERANCE = 2 * HOUR


def change_pct(series: Series, close: int) -> float | None:
    """The change over the day before `close`, or None where either end was not measured."""
    now, before = _at(series, close), _at(series, close - DAY)
    return round(100 * (now / before - 1), 1) if now and before else None


def _at(series: Series, time: int) -> float | None:
    row = int(series.time.searchsorted(time)) - 1
    return series.value.item(row) if row >= 0 and time - series.time[row] <= _TOLERANCE else None

"""An estimate with its interval, and the interval for one look at a table of setups.

That comes from resampling days, not setups: coins move together, so a day's setups are one piece of
evidence. Days are drawn in runs, since a day's luck lingers. The seed is fixed. A verdict on the
advisor or a rule is looked at daily, and takes its interval from `sequence`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kestrel.domain.market import Floats, Times

MIN_COUNT = 30
MIN_DAYS = 20

_DRAWS = 2000
_SEED = 72
_PLACES = 4
_STEP = 2.0**-24

Mask = NDArray[np.bool_]


class Sign(StrEnum):
    """Whether the 95% interval lies above zero, below it or across it."""

    ABOVE = "above_zero"
    BELOW = "below_zero"
    UNCLEAR = "not_told_from_zero"
    TOO_FEW = "too_few_to_tell"


@dataclass(frozen=True, slots=True)
class Estimate:
    value: float | None
    count: int
    days: int
    sign: Sign
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(
        cls, value: float, count: int, days: int, bounds: tuple[float, float] | None = None
    ) -> "Estimate":
        if not math.isfinite(value):
            return cls(None, count, days, Sign.TOO_FEW)
        if bounds is None:
            return cls(_rounded(value), count, days, Sign.TOO_FEW)
        low, high = map(_rounded, bounds)
        sign = Sign.ABOVE if low > 0 else Sign.BELOW if high < 0 else Sign.UNCLEAR
        return cls(_rounded(value), count, days, sign, low, high)


def grouped(keys: Sequence[Any]) -> tuple[list[Any], Times]:
    """The distinct keys in order, and each row's place among them."""
    places = {key: place for place, key in enumerate(sorted(set(keys)))}
    return list(places), np.fromiter(map(places.get, keys), np.int64, len(keys))


def enough(count: int, days: int) -> bool:
    return count >= MIN_COUNT and days >= MIN_DAYS


class Bootstrap:
    def __init__(self, day_of_row: Times) -> None:
        days, self._day = np.unique(day_of_row, return_inverse=True)
        self._days, self._weights = len(days), _weights(len(days))

    def means(
        self, values: Floats, group_of_row: Times | int = 0, groups: int = 1
    ) -> list[Estimate]:
        cell, shape = group_of_row * self._days + self._day, (groups, self._days)
        sums, counts = (
            np.bincount(cell, v, math.prod(shape)).reshape(shape) for v in (values, None)
        )
        # Sums of whole steps are exact, so the machine's threads cannot change a last digit.
        steps = np.round(sums / _STEP) * _STEP
        with np.errstate(invalid="ignore", divide="ignore"):
            means = (steps @ self._weights.T) / (counts @ self._weights.T)
        return list(map(_estimate, means, counts))


def _estimate(means: Floats, by_day: Times) -> Estimate:
    """`means` has the mean as it was, and then that of each resampling."""
    actual, usable = means[0], means[1:][np.isfinite(means[1:])]
    count, days = int(by_day.sum()), int(np.count_nonzero(by_day))
    if not enough(count, days) or len(usable) < 0.99 * _DRAWS:
        return Estimate.of(actual, count, days)
    # Few runs understate their own spread. With this, simulated intervals hold near 95%.
    widening = 1 + 3 * _run_of(days) / days
    low, high = actual + (np.quantile(usable, (0.025, 0.975)) - actual) * widening
    return Estimate.of(actual, count, days, (low, high))


def _weights(days: int) -> Floats:
    """How often each day counts: once as it was, and then in each resampling."""
    if not days:
        return np.ones((1 + _DRAWS, 0))
    # RandomState, unlike Generator, promises the same stream in every NumPy release.
    random, run = np.random.RandomState(_SEED), _run_of(days)
    weights = np.ones((1 + _DRAWS, days))
    # A hundred at a time, or this would be the peak of a replay's memory.
    for part in np.split(weights[1:], _DRAWS // 100):
        starts = random.randint(days, size=(len(part), -(-days // run), 1))
        drawn = (starts + np.arange(run)).reshape(len(part), -1)[:, :days] % days
        drawn += days * np.arange(len(part))[:, None]
        part[:] = np.bincount(drawn.ravel(), minlength=part.size).reshape(part.shape)
    return weights


def _run_of(days: int) -> int:
    """The usual cube root. A fixed run stays too narrow however much history there is."""
    return round(math.cbrt(days))


def _rounded(number: float) -> float:
    return round(float(number), _PLACES) + 0.0

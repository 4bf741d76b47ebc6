"""Estimates and their intervals. Coins move together, so a day's setups are one piece of evidence.

A verdict is looked at daily, so its interval is a confidence sequence: Lai's mixture for a mean of
unknown variance (1976). That is exact for independent normal days, and measured on real ones by
`benchmarks/verdicts.py`.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kestrel.domain.market import Floats, Times
from kestrel.domain.times import DAY

MIN_COUNT, MIN_DAYS = 30, 20
EDGE = 0.1
"""In R: the edge that a verdict on picks is designed to find soonest."""
_ALPHA, _ALPHA_NEAR_EDGE = 0.05, 0.035
_PRIOR_DAYS = 8
"""Makes the bound tightest after two or three months. It changes its power, never its validity."""
_POWER = 0.84
"""The standard errors by which an edge must clear the bound to be found four times in five."""
_LINGERS = 6
"""A day shares its luck with that many after it: a result can take two, and a leaning a week."""
_RARE_SWING = 3.0
"""In R: a winner that another exit turns into a loser."""
_DAYS_FOR_A_SPREAD = 7
_A_MONDAY = 4
_PEERS = 15
"""Fewer add noise of their own, and more leave a week's leaning in."""
LONGEST_WAIT = 3650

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
    def of(cls, value: float, count: int, days: int, reach: float | None = None) -> "Estimate":
        if reach is None or not math.isfinite(value):
            return cls(rounded(value) if math.isfinite(value) else None, count, days, Sign.TOO_FEW)
        low, high = rounded(value - reach), rounded(value + reach)
        sign = Sign.ABOVE if low > 0 else Sign.BELOW if high < 0 else Sign.UNCLEAR
        return cls(rounded(value), count, days, sign, low, high)


def grouped(keys: Sequence[Any]) -> tuple[list[Any], Times]:
    """The distinct keys in order, and each row's place among them."""
    places = {key: place for place, key in enumerate(sorted(set(keys)))}
    return list(places), np.fromiter(map(places.get, keys), np.int64, len(keys))


def enough(count: int, days: int) -> bool:
    return count >= MIN_COUNT and days >= MIN_DAYS


@dataclass(frozen=True, slots=True)
class Outlook:
    """What the data can show. An edge counts as seen where four runs in five would find it."""

    smallest_edge: float | None
    """None while there is too little for any verdict."""
    edge: float
    more_days: int | None
    """Until `edge` would be seen, at the pace so far. None where that is over LONGEST_WAIT."""


@dataclass(frozen=True, eq=False)
class Statistic:
    value: float
    """NaN where it has none."""
    pulls: Floats
    """How far each calendar day moved the value. They add up to zero."""
    count: int
    days: int
    unseen: float = 0.0
    """The error from rare results, which the days may not have shown yet."""

    def __sub__(self, other: "Statistic") -> "Statistic":
        """The difference, paired by day. It has the smaller of the two counts."""
        count, days = min(self.count, other.count), min(self.days, other.days)
        unseen = max(self.unseen, other.unseen)
        return Statistic(self.value - other.value, self.pulls - other.pulls, count, days, unseen)

    def estimate(self, errors: float | None = None) -> Estimate:
        """With the interval for any number of looks, or else that of so many standard errors."""
        if not enough(self.count, self.days):
            return Estimate.of(self.value, self.count, self.days)
        error = self._error()
        reach = (errors or self._bound(self.days, error)) * error
        return Estimate.of(self.value, self.count, self.days, reach)

    def outlook(self, edge: float) -> Outlook | None:
        """How small an edge could show, and when `edge` would. None with no spread to go by."""
        if self.days < _DAYS_FOR_A_SPREAD or not (error := self._error()) > 1e-9:
            return None
        moved = np.flatnonzero(self.pulls)
        span = max(self.days, int(moved[-1] - moved[0]) + 1)

        def smallest(more_days: int) -> float:
            growth = 1 + more_days / span
            days = round(self.days * growth)
            if not enough(round(self.count * growth), days):
                return math.inf
            later = error / math.sqrt(growth)
            return (self._bound(days, later) + _POWER) * later

        wait = bisect_left(range(LONGEST_WAIT + 1), True, key=lambda more: smallest(more) <= edge)
        now = round(smallest(0), 4) if enough(self.count, self.days) else None
        return Outlook(now, edge, wait if wait <= LONGEST_WAIT else None)

    def _error(self) -> float:
        """The standard error. Correlation between days can only widen it (Newey and West)."""
        pulls = self.pulls
        shared = sum(
            2 * (1 - lag / (_LINGERS + 1)) * float((pulls[lag:] * pulls[:-lag]).sum())
            for lag in range(1, _LINGERS + 1)
        )
        variance = float((pulls * pulls).sum()) + max(0.0, shared) + self.unseen**2
        return math.sqrt(variance * self.days / (self.days - 1))

    def _bound(self, days: int, error: float) -> float:
        return bound(days)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Lead(Statistic):
    """One set of picks against another."""

    lean: float
    independent: float
    """The variance, if each pick is a piece of evidence of its own."""

    def _error(self) -> float:
        return math.sqrt(self.lean * super()._error() ** 2 + (1 - self.lean) * self.independent)

    def _bound(self, days: int, error: float) -> float:
        return edge_bound(days, error)


def edge_bound(days: int, error: float) -> float:
    """The bound for picks: about 2.6 standard errors where EDGE should show, and 3.5 elsewhere.

    Up to that point it is O'Brien and Fleming's, and after it the interval stays as it is until
    `bound` gives a narrower one. A random walk ends beyond the first with some chance, touches it
    with twice that, and touches either with three times.
    """
    least = NormalDist().inv_cdf(1 - _ALPHA_NEAR_EDGE / 6)
    ratio = max(error, 1e-9) * (least + _POWER) / EDGE
    normal = least * max(ratio, 1 / ratio)
    student = normal * (1 + (normal**2 + 1) / (4 * (days - 1)))
    return min(student, bound(days, _ALPHA - _ALPHA_NEAR_EDGE))


def bound(days: int, alpha: float = _ALPHA) -> float:
    """The bound in standard errors: about 3, where a single look would need 2."""
    weight = days + _PRIOR_DAYS
    crossing = weight * (1 - (alpha**2 * _PRIOR_DAYS / weight) ** (1 / days))
    return math.sqrt((days - 1) * crossing / (days - crossing))


class Days:
    """Statistics of rows that each belong to a day."""

    def __init__(self, day_of_row: Times) -> None:
        self.day = day_of_row - (day_of_row.min() if len(day_of_row) else 0)

    def mean(self, values: Floats, rows: Mask) -> Statistic:
        return self.ratio(np.where(rows, values, 0.0), rows)

    def exit_gain(self, gains: Floats, rows: Mask) -> Statistic:
        """A tighter exit gains a little often, and loses much seldom. Until that first loss it
        would look sure to pay, so the interval allows for two more (as Agresti and Coull do).
        """
        mean = self.mean(gains, rows)
        return replace(mean, unseen=math.sqrt(2) * _RARE_SWING / max(mean.count, 1))

    def ratio(self, values: Floats, rows: Mask) -> Statistic:
        """The sum of all the values, shared among `rows`."""
        value = float(values.sum()) / int(rows.sum()) if rows.any() else math.nan
        return self._statistic(value, values - value * rows, rows)

    def correlation(self, x: Floats, y: Floats, rows: Mask) -> Statistic:
        if not rows.any() or min(x[rows].std(), y[rows].std()) < 1e-6:
            return self._statistic(math.nan, np.zeros(len(rows)), rows)
        x, y = (np.where(rows, (v - v[rows].mean()) / v[rows].std(), 0.0) for v in (x, y))
        value = float((x * y)[rows].mean())
        return self._statistic(value, x * y - value * (x * x + y * y) / 2, rows)

    def _statistic(self, value: float, residuals: Floats, rows: Mask) -> Statistic:
        count, days = int(rows.sum()), np.count_nonzero(np.bincount(self.day[rows]))
        pulls = np.bincount(self.day, residuals) / max(count, 1)
        return Statistic(value, pulls, count, int(days))


def mean_at_one_look(day_of_row: Times, values: Floats) -> Estimate:
    mean = Days(day_of_row).mean(values, np.ones(len(values), np.bool_))
    # Few days understate their own spread. With this, simulated intervals hold near 95%.
    return mean.estimate(1.96 + 3 * _LINGERS / max(mean.days, 1))


class Peers:
    """Compares two sets of picks, and judges their lean to a side and time apart.

    A model that leans to one side for a week has made one bet, however many setups it takes. So a
    result counts against its peers', as far as the picks lean. Picks that do not lean have made as
    many bets as they are, and count whole.

    A setup's peers are the next of its side, from its own close on. Earlier ones would not do: the
    model sees how they are going, so buying after every fall would beat them with no skill.
    """

    def __init__(self, time: Times, long: Mask, r: Floats, among: Mask) -> None:
        """`time` must not fall. Only rows `among` are peers, and one with none is its own."""
        self._days, self._weeks = Days(time // DAY), Days((time // DAY - _A_MONDAY) // 7)
        self._cells = [2 * span.day + long for span in (self._days, self._weeks)]
        self._r, self.usual = r, r.copy()
        for rows in map(np.flatnonzero, (among & long, among & ~long)):
            times, own, sums = time[rows], r[rows], np.append(0, r[rows].cumsum())
            first = times.searchsorted(times)
            end = np.maximum(times.searchsorted(times, "right"), first + 1 + _PEERS)
            end = end.clip(max=len(rows))
            count, total = end - first - 1, sums[end] - sums[first] - own
            self.usual[rows] = np.divide(total, count, out=own, where=count > 0)

    def lead(self, one: Mask, other: Mask, bill: Floats | float = 0.0) -> Statistic:
        """By how much the picks of `one`, which pay `bill`, beat those of `other`, lean apart."""
        weights, lean = self._contrast(one, other)
        beyond, either = self._r - lean * self.usual, one | other
        lead = self._days.ratio(beyond * one - bill, one) - self._days.mean(beyond, other)
        shares = weights * (beyond - beyond[either].sum() / max(either.sum(), 1))
        return _Lead(**vars(lead), lean=lean, independent=float(np.square(shares).sum()))

    def side(self, one: Mask, other: Mask) -> Statistic:
        """The rest of the difference between their means. Its `days` are weeks."""
        apart = self._contrast(one, other)[1] * self.usual
        return self._weeks.mean(apart, one) - self._weeks.mean(apart, other)

    def _contrast(self, one: Mask, other: Mask) -> tuple[Floats, float]:
        """Each row's weight in the difference of the means, and the lean, from 0 to 1.

        The lean is the share of the picks' imbalance, by side and day or week, that chance does not
        explain (one less the inverse of Kish's design effect). No result enters into it.
        """
        weights = one / max(one.sum(), 1) - other / max(other.sum(), 1)
        chance = np.square(weights).sum()
        found = max(np.square(np.bincount(cell, weights)).sum() for cell in self._cells)
        return weights, float(1 - chance / max(found, chance)) if chance else 1.0


def rounded(number: float, places: int = 4) -> float:
    """Never minus zero."""
    return round(float(number), places) + 0.0

"""Intervals that hold however often they are looked at: a confidence sequence over days.

A day's setups are one piece of evidence. The bound is Lai's mixture for a mean of unknown variance
(1976): exact for independent normal days, and measured on real ones by `benchmarks/verdicts.py`.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace

import numpy as np

from kestrel.domain.market import Floats, Times
from kestrel.domain.times import DAY
from kestrel.scorecard.intervals import Estimate, Mask, enough

_ALPHA = 0.05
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


@dataclass(frozen=True, slots=True)
class Outlook:
    """What the data can show. An edge counts as seen where four runs in five would find it."""

    smallest_edge: float | None
    """None while there is too little for any verdict."""
    edge: float
    more_days: int | None
    """Until `edge` would be seen, at the pace so far. None where that is over LONGEST_WAIT."""


@dataclass(frozen=True, slots=True, eq=False)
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

    def estimate(self) -> Estimate:
        if not enough(self.count, self.days):
            return Estimate.of(self.value, self.count, self.days)
        reach = bound(self.days) * self._error()
        return Estimate.of(
            self.value, self.count, self.days, (self.value - reach, self.value + reach)
        )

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
            return (bound(days) + _POWER) * error / math.sqrt(growth)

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


def bound(days: int) -> float:
    """The bound in standard errors: about 3, where a single look would need 2."""
    weight = days + _PRIOR_DAYS
    crossing = weight * (1 - (_ALPHA**2 * _PRIOR_DAYS / weight) ** (1 / days))
    return math.sqrt((days - 1) * crossing / (days - crossing))


class Days:
    """Statistics of rows that each belong to a day."""

    def __init__(self, day_of_row: Times) -> None:
        self._day = day_of_row - (day_of_row.min() if len(day_of_row) else 0)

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
        count, days = int(rows.sum()), np.count_nonzero(np.bincount(self._day[rows]))
        pulls = np.bincount(self._day, residuals) / max(count, 1)
        return Statistic(value, pulls, count, int(days))


class Peers:
    """Compares picks with setups of the same side and time, and judges the choice of side apart.

    A model that leans to one side for a week has made one bet, however many setups it takes.
    A setup's peers are the next of its side, from its own close on. Earlier ones would not do: the
    model sees how they are going, so buying after every fall would beat them with no skill.
    """

    def __init__(self, time: Times, long: Mask, r: Floats, among: Mask) -> None:
        """`time` must not fall. Only rows `among` are peers, and one with none is its own."""
        self._days, self._weeks = Days(time // DAY), Days((time // DAY - _A_MONDAY) // 7)
        self._usual = r.copy()
        for rows in map(np.flatnonzero, (among & long, among & ~long)):
            times, own, sums = time[rows], r[rows], np.append(0, r[rows].cumsum())
            first = times.searchsorted(times)
            end = np.maximum(times.searchsorted(times, "right"), first + 1 + _PEERS)
            end = end.clip(max=len(rows))
            count, total = end - first - 1, sums[end] - sums[first] - own
            self._usual[rows] = np.divide(total, count, out=own, where=count > 0)
        self.beyond = r - self._usual

    def lead(self, one: Mask, other: Mask, bill: Floats | float = 0.0) -> Statistic:
        """By how much more the picks of `one`, which pay `bill`, beat their peers than `other`."""
        return self._days.ratio(self.beyond * one - bill, one) - self._days.mean(self.beyond, other)

    def side(self, one: Mask, other: Mask) -> Statistic:
        """The rest of the difference between their means. Its `days` are weeks."""
        return self._weeks.mean(self._usual, one) - self._weeks.mean(self._usual, other)

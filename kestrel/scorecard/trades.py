"""The usual statistics of closed trades. Each follows from trades.csv and the starting equity."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

from kestrel.domain.market import Candles, Floats, Times
from kestrel.domain.times import DAY, HOUR, iso, span_text
from kestrel.scorecard.account import ClosedTrade, Curve, Figures
from kestrel.scorecard.intervals import grouped, rounded

_YEAR = 365
_HOURS = 1, 4, 12, 24, 72, 168, 720
_HOLDING_TIMES = *(f"up to {span_text(hours * HOUR)}" for hours in _HOURS), "over 30d"

Breakdown = dict[str, dict[str, float]]
"""By key, the `trades`, their `net` and their `r`."""


def statistics(trades: Sequence[ClosedTrade], curve: Curve, net_curve: Curve) -> Figures:
    """Only `cagr_pct` takes `net_curve`, which has the model's cost taken off."""
    net, r = np.array([t.net for t in trades]), np.array([t.r for t in trades])
    hours = np.array([t.closed - t.opened for t in trades]) / HOUR
    count = np.float64(len(trades))
    years = np.ptp(curve.time) / DAY / _YEAR if len(curve.time) else 0
    with np.errstate(all="ignore"):
        return {
            "win_rate": _figure((net > 0).sum() / count),
            "profit_factor": _figure(net[net > 0].sum() / -net[net < 0].sum()),
            "expectancy_r": _figure(r.sum() / count),
            **ratios(_daily_returns(trades, net, curve)),
            "cagr_pct": _figure(100 * (np.power(net_curve.grown, 1 / years) - 1))
            if years
            else None,
            "mean_holding_hours": _figure(hours.sum() / count),
            "longest_holding_hours": _figure(hours.max(initial=-np.inf)),
        }


def ratios(daily: Floats, prefix: str = "") -> Figures:
    daily = daily if len(daily) > 1 else np.zeros(2)
    spreads = {"sharpe": daily.std(ddof=1), "sortino": np.sqrt(np.square(daily.clip(max=0)).mean())}
    yearly = daily.mean() * math.sqrt(_YEAR)
    return {prefix + name: _figure(yearly / (spreads[name] or np.nan)) for name in spreads}


def _figure(number: float) -> float | None:
    return rounded(number) if np.isfinite(number) else None


def _daily_returns(trades: Sequence[ClosedTrade], net: Floats, curve: Curve) -> Floats:
    """What was closed on each UTC day of the period, over the closed equity at its start."""
    if not len(curve.time):
        return np.zeros(0)
    days = np.arange(curve.time[0] // DAY, curve.time[-1] // DAY + 1)
    closed = np.array([trade.closed // DAY for trade in trades], np.int64).clip(days[0], days[-1])
    made = np.bincount(closed - days[0], net, len(days))
    paid_in = curve.paid_in[curve.row_at(days * DAY)]
    equity = paid_in + made.cumsum() - made
    returns: Floats = np.divide(made, equity, out=np.zeros(len(days)), where=equity > 0)
    return returns


def breakdowns(trades: Sequence[ClosedTrade]) -> dict[str, Breakdown]:
    month = cache(lambda day: iso(day * DAY)[:7])
    net, r = np.array([t.net for t in trades]), np.array([t.r for t in trades])
    months = [month(trade.closed // DAY) for trade in trades]
    lengths = np.searchsorted(_HOURS, [(t.closed - t.opened) / HOUR for t in trades])

    def totals(keys: Sequence[Any], name: Callable[[Any], str] = str) -> Breakdown:
        names, groups = grouped(keys)
        counts, nets, rs = (np.bincount(groups, values).tolist() for values in (None, net, r))
        return {
            name(key): {"trades": n, "net": rounded(made, 2), "r": rounded(gain)}
            for key, n, made, gain in zip(names, counts, nets, rs, strict=True)
        }

    return {
        "by_month": totals(months),
        "by_year": totals([text[:4] for text in months]),
        "by_exit": totals([trade.exit for trade in trades]),
        "by_holding_time": totals(lengths.tolist(), _HOLDING_TIMES.__getitem__),
        "pnl_by_symbol": totals([trade.symbol for trade in trades]),
        "pnl_by_playbook": totals([trade.playbook for trade in trades]),
    }


def buy_and_hold(markets: Iterable[Candles], time: Times) -> Floats | None:
    """The growth of equal sums put into each symbol at the first time, or when it is listed."""
    held = []
    for candles in markets:
        if len(candles) and len(time) and candles.time[-1] + candles.timeframe > time[0]:
            rows = candles.time.searchsorted(time - candles.timeframe, "right") - 1
            prices = candles.close[rows.clip(0)]
            held.append(prices / prices[0])
    return np.mean(held, axis=0) if held else None

"""The strategies with nothing in between, and what each thing in between gained or cost."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from heapq import heappop, heappush
from operator import attrgetter

import numpy as np

from kestrel.domain.trade import Exit
from kestrel.scorecard.account import ClosedTrade, Curve
from kestrel.scorecard.intervals import rounded
from kestrel.scorecard.scored import FLINCH, ScoredResult

OTHER = "other"
Causes = dict[str, dict[str, float]]
"""By cause, the `setups` that it changed and the `r` that it gained."""

_IMPOSED = {Exit.OPERATOR, Exit.ALARM, Exit.UNPROTECTED, Exit.OUTSIDE, Exit.LIQUIDATION}
_ALSO_ALONE = {"", "symbol_held"}


def estimate_alone(rows: Sequence[ScoredResult], curve: Curve) -> tuple[list[ClosedTrade], Curve]:
    """Trade each result whose symbol is free, sized on closed equity: a home has no candles."""
    if not len(curve.time):
        return [], curve
    paid_in = curve.paid_in
    balances = paid_in[curve.row_at([row.time for row in rows])].tolist()
    trades, held, free_from, closed = [], list[tuple[int, float]](), dict[str, int](), 0.0
    for row, paid in zip(rows, balances, strict=True):
        if row.time < free_from.get(row.symbol, 0) or not row.contender:
            continue
        free_from[row.symbol] = end = row.held_until
        while held and held[0][0] <= row.time:
            closed += heappop(held)[1]
        if row.ended:
            r = row.r if row.managed_r is None else row.managed_r
            net = r * max(0, paid + closed) * row.risk_pct / 100
            heappush(held, (end, net))
            names = row.decision_id, row.symbol, row.playbook
            trades.append(ClosedTrade(*names, row.time, end, "", net, r))
    booked = curve.time[:-1].searchsorted([trade.closed for trade in trades])
    made = np.bincount(booked, [trade.net for trade in trades], len(curve.time))
    balance = paid_in + (profit := made.cumsum())
    kept = np.divide(balance, balance - made, out=np.zeros(len(made)), where=balance - made > 0)
    growth = np.append(1, kept[1:].clip(0).cumprod())
    return trades, Curve(curve.time, balance, profit, growth)


def difference(
    alone: Sequence[ClosedTrade], advised: Sequence[ClosedTrade], rows: Sequence[ScoredResult]
) -> Causes:
    """The causes, which add up to the R of `advised` less that of `alone`.

    A refusal leaves its symbol free for a setup that the strategy alone had no room for, and that
    trade may block another. These count towards the cause that set them off.
    """
    theirs, ours = ({trade.decision_id: trade for trade in side} for side in (alone, advised))
    causes = {row.decision_id: row.cause for row in rows if row.cause}
    gains, last = defaultdict[str, list[float]](list), dict[str, str]()
    either = sorted((theirs | ours).values(), key=attrgetter("opened"))  # Refusals come first.
    for trade in either:
        key = trade.decision_id
        before, after, cause = theirs.get(key), ours.get(key), causes.get(key, "")
        if after and after.exit in _IMPOSED and before and before.exit != after.exit:
            cause = f"exit.{after.exit}"
        elif before and after:
            cause = cause or OTHER
        elif after or cause in _ALSO_ALONE:
            cause = last.get(trade.symbol, OTHER)
        elif cause == FLINCH:  # Approved, and still open.
            cause = OTHER
        gain = (after.r if after else 0.0) - (before.r if before else 0.0)
        if cause != OTHER or abs(gain) > 1e-6:
            gains[cause].append(gain)
        last[trade.symbol] = cause
    other = _causes({OTHER: gains.pop(OTHER, [])})
    return _causes(gains) | other


def smaller_sizes(advised: Sequence[ClosedTrade], rows: Sequence[ScoredResult]) -> Causes:
    """What `difference` leaves out, as a trade's R is the same at any size."""
    smaller = {row.decision_id: row for row in rows if row.cap or row.position_scale < 1}
    gains = defaultdict[str, list[float]](list)
    for trade in advised:
        if (row := smaller.get(trade.decision_id)) and row.cap:
            gains[row.cap].append(trade.r * (row.capped_to - 1))
        if row and row.position_scale < 1:
            gains[FLINCH].append(trade.r * row.capped_to * (row.position_scale - 1))
    return _causes(gains)


def _causes(gains: Mapping[str, list[float]]) -> Causes:
    """The largest first."""
    sums = {cause: rounded(math.fsum(each)) for cause, each in gains.items()}
    order = sorted(sums, key=lambda cause: (-abs(sums[cause]), cause))
    return {cause: {"setups": len(gains[cause]), "r": sums[cause]} for cause in order}

"""The strategies with nothing in between, and what each thing in between gained or cost."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kestrel.domain.trade import Exit
from kestrel.scorecard.account import ClosedTrade, Curve
from kestrel.scorecard.scored import FLINCH, ScoredResult

OTHER = "other"

_IMPOSED = {Exit.OPERATOR, Exit.ALARM, Exit.UNPROTECTED, Exit.OUTSIDE, Exit.LIQUIDATION}
_ALSO_ALONE = {"", "symbol_held"}


def estimate_alone(rows: Sequence[ScoredResult], curve: Curve) -> tuple[list[ClosedTrade], Curve]:
    """Trade each result whose symbol is free, at the account's risk: a home has no candles."""
    free_from, taken = dict[str, int](), []
    for row in rows:
        if row.ended and row.contender and row.time >= free_from.get(row.symbol, 0):
            free_from[row.symbol] = row.ended
            taken.append(row)
    trades, balances = [], curve.balance_at([row.time for row in taken])
    for row, balance in zip(taken, balances, strict=True):
        r = row.r if row.managed_r is None else row.managed_r
        names = row.decision_id, row.symbol, row.playbook
        net = r * balance * row.risk_pct / 100
        trades.append(ClosedTrade(*names, row.time, row.ended, "", net, r))
    if not len(curve.time):
        return trades, curve
    booked = curve.time[:-1].searchsorted([trade.closed for trade in trades])
    made = np.bincount(booked, [trade.net for trade in trades], len(curve.time))
    share = np.divide(made, curve.balance, out=np.zeros(len(made)), where=curve.balance > 0)
    growth, profit = (1 + share).clip(0).cumprod(), made.cumsum()
    balance = curve.balance - curve.profit + curve.profit[0] + profit
    return trades, replace(curve, balance=balance, profit=profit, growth=growth)


def difference(
    alone: Sequence[ClosedTrade], advised: Sequence[ClosedTrade], rows: Sequence[ScoredResult]
) -> dict[str, dict[str, float]]:
    """By cause, the `setups` that it changed and their `r`. They add up to advised less alone.

    A refusal leaves its symbol free for a setup that the strategy alone had no room for, and that
    trade may block another. These count towards the cause that set them off.
    """
    theirs, ours = ({trade.decision_id: trade for trade in side} for side in (alone, advised))
    causes = {row.decision_id: row.cause for row in rows}
    counts, gains, last = Counter[str](), defaultdict[str, float](float), dict[str, str]()
    either = sorted((ours | theirs).values(), key=lambda t: (t.opened, t.decision_id not in theirs))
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
        counts[cause] += cause != OTHER or abs(gain) > 1e-4
        gains[cause] += gain
        last[trade.symbol] = cause
    named = sorted(gains.keys() - {OTHER}, key=lambda cause: (-abs(gains[cause]), cause))
    return {c: {"setups": counts[c], "r": round(gains[c], 4) + 0.0} for c in (*named, OTHER)}

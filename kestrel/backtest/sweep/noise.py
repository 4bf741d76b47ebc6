"""Whether a sweep's winner stands out from luck.

One trade more or less changes which later ones find room, so a return moves with any small change.
And two rule books of equal worth make different trades, of which one set does better.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, pvariance, variance

from kestrel.backtest.sweep.trial import Figures
from kestrel.scorecard.intervals import enough

RUNS = 10
"""For the winner, and as many for its rival."""

_ALPHA = 0.05


@dataclass(frozen=True, slots=True)
class Noise:
    """Returns are percentages, on the ranking period."""

    rival_rank: int
    """Of the rules as they are, or of the second where those came first."""
    winner_returns: Sequence[float]
    rival_returns: Sequence[float]
    """Each with a few approvals vetoed at random, lowest first."""
    lead: float
    needed: float
    """Luck alone gives the best of this many rule books such a lead at most one time in twenty."""
    too_few: bool
    """Neither made enough trades for their luck to be measured."""
    stands_out: bool


def weigh(
    winner: Figures,
    rival: Figures,
    rival_rank: int,
    shaken: tuple[Sequence[float], Sequence[float]],
    books: int,
) -> Noise:
    """`shaken` has each one's returns under vetoes: a lead that they undo hung on a few trades."""
    ours, theirs = map(sorted, shaken)
    gaps = [one - other for one, other in zip(winner.by_day, rival.by_day, strict=True)]
    spread = math.sqrt(max(variance(ours) + variance(theirs), len(gaps) * pvariance(gaps)))
    needed = round(NormalDist().inv_cdf(1 - _ALPHA / books) * spread, 2)
    lead = round(winner.return_pct - rival.return_pct, 2)
    too_few = not any(enough(side.trades, side.mean_r.days) for side in (winner, rival))
    stands_out = not too_few and lead > needed and fmean(ours) > fmean(theirs)
    return Noise(rival_rank, ours, theirs, lead, needed, too_few, stands_out)

"""Whether a sweep's winner stands out from luck.

One trade more or less changes which later ones find room, so a return moves with any small change.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, variance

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
    stands_out: bool


def weigh(
    lead: float, rival_rank: int, winner: Sequence[float], rival: Sequence[float], books: int
) -> Noise:
    """A lead must also outlast the vetoes, or it hung on a trade or two."""
    spread = math.sqrt(variance(winner) + variance(rival))
    needed = round(NormalDist().inv_cdf(1 - _ALPHA / books) * spread, 2)
    stands_out = lead > needed and fmean(winner) > fmean(rival)
    return Noise(rival_rank, sorted(winner), sorted(rival), round(lead, 2), needed, stands_out)

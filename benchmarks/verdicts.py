"""Advisors with a planted edge, on real results, judged every day as an operator would.

It needs `data/candles` in a `shared` folder beside the checkout. The results are those of a replay
with the shipped rules, for the setups that the rubric passes: what a shadow is asked about. Each
look sees only the results that were known by the end of that day.
"""

import asyncio
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kestrel.advisor.rubric import RubricAdvisor, rubric_ruling
from kestrel.backtest.replay import read_recording, resuming
from kestrel.domain.ruling import Action, Question
from kestrel.domain.times import DAY
from kestrel.journal.results import decided
from kestrel.scorecard.intervals import MIN_DAYS, Days, Peers, Sign
from tests.support.builders import shipped_book
from tests.support.replays import simulated

CANDLES = Path(__file__).resolve().parents[2] / "shared/data/candles"
RUNS, RUNS_FOR_A_TARGET = 200, 1000
"""With 200 runs, chance moves a share by up to three points."""
FIRST_SEED = 10_000
"""The method was chosen on the seeds below 1,000."""
MOST_FALSE, FOUND = 0.06, 0.8
DAYS_TO_FIND = {0.2: 45, 0.1: 100}


@dataclass(frozen=True)
class Results:
    time: np.ndarray
    known: np.ndarray
    """In days from the first setup's."""
    long: np.ndarray
    r: np.ndarray

    @property
    def day(self):
        return self.time // DAY

    def peers(self, among):
        return Peers(self.time, self.long, self.r, among)

    def only(self, rows):
        return Results(self.time[rows], self.known[rows], self.long[rows], self.r[rows])


async def real_results():
    """Of every setup that the rubric passes, and of those that the limits let it be asked about.

    Then each flinch's day, and what its tighter stop gained.
    """
    book, (recording, _) = resuming(shipped_book(), "24h"), read_recording(CANDLES, None)
    async with simulated(recording.histories, RubricAdvisor(), book) as run:
        rows = [
            (d.setup.time, result.known // DAY, d.setup.side.sign, result.r, bool(d.advice))
            for d, result in decided(run.database)
            if result
            and rubric_ruling(Question(d.setup, facts=d.facts), book.rubric).action
            is Action.PROCEED
        ]
        flinches = [
            (d.setup.time // DAY, result.flinch_r - result.r)
            for d, result in decided(run.database)
            if result and result.flinch_r is not None
        ]
    time, known, sign, r, asked = map(np.array, zip(*rows, strict=True))
    results = Results(time, known - time.min() // DAY, sign > 0, r)
    return results, results.only(asked), tuple(map(np.array, zip(*flinches, strict=True)))


def independent(results):
    return np.arange(len(results.r))


def by_side_and_day(results):
    return 2 * results.day + results.long


def by_side_and_week(results):
    return 2 * ((results.day - results.day[0]) // 7) + results.long


def chances(results, cluster, edge, share, over_peers):
    """Each cluster's chance of being picked, leaning to winners just enough for this skill."""
    r = results.r - over_peers * results.peers(results.known >= 0).usual
    size = np.bincount(cluster)
    r = r - r.mean()
    won = (np.bincount(cluster, r) / np.maximum(size, 1) > 0)[cluster] * 1.0
    lean = won - won.mean()
    chance = share + lean * edge * share / (lean * r).mean()
    assert (abs(chance - 0.5) <= 0.5).all(), "these results cannot hold such an edge"
    by_cluster = np.zeros(len(size))
    by_cluster[cluster] = chance
    return by_cluster


def first_verdicts(results, clustered, edge, runs, share=0.5, over_peers=False, alike=1):
    """For each run, the days until its first verdict, on its picks or on its choice of side.

    With an edge, only a right one counts. A share `alike` of the picks go with their cluster, and
    the others by a coin.
    """
    cluster = clustered(results)
    chance = chances(results, cluster, edge, share, over_peers)
    wanted = {Sign.ABOVE} if edge else {Sign.ABOVE, Sign.BELOW}
    picks, firsts = [], np.full(runs, np.inf)
    for run in range(runs):
        draw = np.random.RandomState(FIRST_SEED + run).rand
        picked = (draw(len(chance)) < chance)[cluster]
        picks.append(np.where(draw(len(cluster)) < alike, picked, draw(len(cluster)) < share))
    for today in range(MIN_DAYS - 1, results.known.max() + 1):
        known = results.known <= today
        peers = results.only(known).peers(every := known[known])
        for run in np.flatnonzero(np.isinf(firsts)):
            both = (judge(picks[run][known], every) for judge in (peers.lead, peers.side))
            if any(statistic.estimate().sign in wanted for statistic in both):
                firsts[run] = today + 1
    return firsts


def no_edge(label, results, clustered, runs=RUNS, **picking):
    false = np.isfinite(first_verdicts(results, clustered, 0, runs, **picking)).mean()
    print(f"No edge, {label}: {false:.1%} ever get a verdict (target: at most {MOST_FALSE:.0%})")
    return false <= MOST_FALSE


def no_gain(day, gains):
    """A tighter stop that is worth nothing: the real gains less their mean, drawn afresh."""
    days, false = Days(day), 0
    for seed in range(RUNS):
        drawn = np.random.RandomState(seed).choice(gains - gains.mean(), len(gains))
        signs = (days.exit_gain(drawn, day <= today).estimate().sign for today in np.unique(day))
        false += any(sign in (Sign.ABOVE, Sign.BELOW) for sign in signs)
    print(f"No gain from the stop of {len(gains)} flinches: {false / RUNS:.1%} ever get a verdict")
    return false / RUNS <= MOST_FALSE


def with_edge(label, results, clustered, edge, target=None, over_peers=False):
    runs = RUNS_FOR_A_TARGET if target else RUNS
    firsts = np.sort(first_verdicts(results, clustered, edge, runs, over_peers=over_peers))
    days = firsts[round(FOUND * runs) - 1]
    found = f"{FOUND:.0%} find it within {days:.0f} days"
    if np.isinf(days):
        found = f"only {np.isfinite(firsts).mean():.0%} find it by the end"
    over, met = "its peers" if over_peers else "all setups", target is None or days <= target
    goal = f" (target: {target}{'' if met else ', missed'})"
    print(f"{edge:+} R over {over}, {label}: {found}{goal if target else ''}")
    return met


def main():
    if not CANDLES.is_dir():
        sys.exit(f"{CANDLES} is missing, and with it the real results.")
    shadow, live, flinches = asyncio.run(real_results())
    print(
        f"{len(shadow.r):,} results over {shadow.known.max() + 1} days, {len(live.r):,} of them "
        f"within the limits"
    )
    met = [
        no_edge("independent picks", shadow, independent, RUNS_FOR_A_TARGET),
        no_edge("picks by side and day", shadow, by_side_and_day, RUNS_FOR_A_TARGET),
        no_edge("picks by side and week", shadow, by_side_and_week, RUNS_FOR_A_TARGET),
        no_edge("3 in 10 by side and week", shadow, by_side_and_week, RUNS_FOR_A_TARGET, alike=0.3),
        no_edge("19 in 20 picked", shadow, independent, share=0.95),
        no_edge("within the limits", live, independent),
        no_gain(*flinches),
    ]
    for edge, target in DAYS_TO_FIND.items():
        met.append(with_edge("independent picks", shadow, independent, edge, target))
        with_edge("independent picks", shadow, independent, edge, over_peers=True)
        with_edge("picks by side and day", shadow, by_side_and_day, edge)
        with_edge("within the limits", live, independent, edge, over_peers=True)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())

"""The whole chaos run, or a part of it: python -m tests.chaos --help"""

import argparse
import gc
import os
import sys
import time
import traceback
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field

import pytest

from kestrel.domain.times import SECOND
from tests.chaos.judge import CONDUCT, COUNTS
from tests.chaos.kills import kill_and_restart
from tests.chaos.play import play
from tests.chaos.schedule import LATE_REFUSAL, SCHEDULES, schedule_for
from tests.chaos.signal_judge import SIGNAL_COUNTS
from tests.chaos.signal_runs import SIGNAL_SEEDS, run_signals
from tests.chaos.story import story
from tests.chaos.table import CASES, run_case
from tests.loopback.venue import VENUES


@dataclass
class Totals:
    schedules: int = 0
    entries: int = 0
    longest_naked: int = 0
    late_refusals: list = field(default_factory=list)
    """For each schedule of that family, its longest wait for a stop and its latency."""
    broken: int = 0
    """Runs that raised, or in which the daemon did."""
    found: Counter = field(default_factory=Counter)
    struck: Counter = field(default_factory=Counter)

    def add(self, option, outcome, schedule=None):
        if isinstance(outcome, str):
            self.broken += 1
            complaints = [outcome]
        else:
            verdict, struck = outcome
            self.entries += verdict.entries
            if schedule and schedule.family == LATE_REFUSAL:
                self.late_refusals.append((verdict.longest_naked / SECOND, schedule.slack))
            else:
                self.longest_naked = max(self.longest_naked, verdict.longest_naked)
            self.broken += bool(verdict.bugs)
            self.found.update({count: len(found) for count, found in verdict.found.items()})
            self.struck += struck
            complaints = verdict.complaints
        if complaints:
            print(f"FAILED: python -m tests.chaos {option}", *complaints, sep="\n  ", flush=True)

    def report(self):
        kills = sum(n for name, n in self.struck.items() if name.startswith("kill -9"))
        for name, times in sorted(self.struck.items()):
            print(f"{times:7} {name}")
        print(f"{self.entries} entries filled, and {kills} real kills.")
        print(f"The longest unexcused time without a stop: {self.longest_naked / SECOND:.1f} s.")
        if waits := self.late_refusals:
            beyond = max(wait - latency for wait, latency in waits)
            print(
                f"Apart from that, {len(waits)} late refusals, held to 10 s plus the latency: the "
                f"longest wait is {max(waits)[0]:.1f} s, at most {beyond:.1f} s over the latency."
            )
        if self.broken:
            print(f"{self.broken} runs broke down, so this fails whatever the next lines say.")
        print(", ".join(f"{self.found[count]} {count}" for count in CONDUCT))
        counts = ", ".join(f"{self.found[count]} {count}" for count in COUNTS)
        print(f"{self.schedules} schedules, {counts}")
        return 1 if self.broken or self.found.total() else 0


def _signal_seed(seed):
    try:
        return run_signals(seed)
    except (Exception, pytest.skip.Exception):
        return traceback.format_exc()


def _seed(seed, telling=False, reads=False):
    # A crash cancels tasks that have yet to start.
    warnings.filterwarnings("ignore", "coroutine .* was never awaited")
    try:
        world = play(schedule_for(seed))
    except Exception:
        return traceback.format_exc()
    if telling:
        print(*story(world, reads), sep="\n")
    return world.verdict, world.struck


_REAL = {f"--kills-on {venue}": (kill_and_restart, venue) for venue in VENUES} | {
    f"--case {name}": (run_case, name) for name in CASES
}


def _real(option):
    run, argument = _REAL[option]
    try:
        return run(argument)
    except Exception:
        return traceback.format_exc()


def _seeds(text):
    first, last = map(int, text.split(":"))
    if not 0 <= first < last:
        raise ValueError(text)
    return range(first, last)


def _arguments(words):
    parser = argparse.ArgumentParser(prog="python -m tests.chaos")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--seeds", type=_seeds, metavar="A:B", help=f"from A to before B alone, of 0:{SCHEDULES}")
    add("--seed", type=int, help="play this schedule alone, and tell its story")
    add("--real", action="store_true", help="make the real kills and real-time cases alone")
    add("--kills-on", choices=VENUES, help="make this exchange's real kills alone")
    add("--case", choices=CASES, help="run this real-time case alone")
    signals = f"run these seeds of the signals family alone, or its {len(SIGNAL_SEEDS)} usual ones"
    add("--signals", type=int, nargs="*", metavar="SEED", help=signals)
    add = parser.add_argument
    add("--workers", type=int, default=os.cpu_count(), help="processes (default: one a core)")
    add("--reads", action="store_true", help="give every read a line of its own in the story")
    options = parser.parse_args(words)
    if options.workers < 1:
        parser.error("--workers must be at least 1")
    return options


def _play_all(seeds, workers, totals):
    began = time.monotonic()
    # Frozen, what ccxt loads is not searched for garbage again and again.
    with ProcessPoolExecutor(workers, initializer=gc.freeze) as pool:
        for seed, outcome in zip(seeds, pool.map(_seed, seeds, chunksize=5), strict=True):
            totals.schedules += 1
            totals.add(f"--seed {seed}", outcome, schedule_for(seed))
            if totals.schedules % 100 == 0:
                print(f"{totals.schedules} played in {time.monotonic() - began:.0f} s", flush=True)


def _run_real(options, totals):
    """These mostly wait for a real clock, so they run together, and never beside the schedules."""
    began = time.monotonic()
    with ProcessPoolExecutor(len(options)) as pool:
        for option, outcome in zip(options, pool.map(_real, options), strict=True):
            totals.add(option, outcome)
    print(f"The real processes took {time.monotonic() - began:.0f} s", flush=True)


def report_signals(outcomes):
    """Print the signal runs' counts, from each seed's verdict or traceback. Returns 1 or 0."""
    found, struck, broken, longest = Counter(), Counter(), 0, 0
    for seed, outcome in outcomes.items():
        if isinstance(outcome, str):
            complaints = bugs = [outcome]
        else:
            found.update({count: len(lines) for count, lines in outcome.found.items()})
            struck += outcome.struck
            longest, bugs = max(longest, outcome.longest_wait), outcome.bugs
            complaints = [*bugs, *(line for lines in outcome.found.values() for line in lines[:9])]
        broken += bool(bugs)
        if complaints:
            print(f"FAILED: python -m tests.chaos --signals {seed}", *complaints, sep="\n  ")
    for name, times in sorted(struck.items()):
        print(f"{times:7} {name}")
    print(f"The longest wait of an exit or an alarm: {longest / SECOND:.1f} s.")
    if broken:
        print(f"{broken} signal runs broke down, so this fails whatever the next line says.")
    counts = ", ".join(f"{found[count]} {count}" for count in SIGNAL_COUNTS)
    print(f"{len(outcomes)} signal runs, {counts}", flush=True)
    return 1 if broken or found.total() else 0


def _run_signals(seeds):
    began = time.monotonic()
    with ProcessPoolExecutor(len(SIGNAL_SEEDS)) as pool:
        outcomes = dict(zip(seeds, pool.map(_signal_seed, seeds), strict=True))
    print(f"The signal runs took {time.monotonic() - began:.0f} s")
    return report_signals(outcomes)


def main(words=None):
    options, totals = _arguments(words), Totals()
    if options.signals is not None:
        return _run_signals(options.signals or SIGNAL_SEEDS)
    if (seed := options.seed) is not None:
        totals.schedules = 1
        totals.add(f"--seed {seed}", _seed(seed, True, options.reads), schedule_for(seed))
    elif options.seeds:
        _play_all(options.seeds, options.workers, totals)
    elif options.kills_on:
        _run_real([f"--kills-on {options.kills_on}"], totals)
    elif options.case:
        _run_real([f"--case {options.case}"], totals)
    elif options.real:
        _run_real(list(_REAL), totals)
    else:
        _play_all(range(SCHEDULES), options.workers, totals)
        _run_real(list(_REAL), totals)
        return _run_signals(SIGNAL_SEEDS) | totals.report()
    return totals.report()


if __name__ == "__main__":
    sys.exit(main())

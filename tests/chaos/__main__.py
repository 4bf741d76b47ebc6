"""The whole chaos run, or a part of it: python -m tests.chaos --help"""

import argparse
import os
import sys
import time
import traceback
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field

from kestrel.domain.times import SECOND
from tests.chaos.judge import COUNTS
from tests.chaos.kills import kill_and_restart
from tests.chaos.play import play
from tests.chaos.schedule import SCHEDULES, schedule_for
from tests.chaos.story import story
from tests.loopback.venue import VENUES


@dataclass
class Totals:
    schedules: int = 0
    entries: int = 0
    longest_naked: int = 0
    broken: int = 0
    """Runs that raised, or in which the daemon did."""
    found: Counter = field(default_factory=Counter)
    struck: Counter = field(default_factory=Counter)

    def add(self, option, outcome):
        if isinstance(outcome, str):
            self.broken += 1
            complaints = [outcome]
        else:
            verdict, struck = outcome
            self.entries += verdict.entries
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
        if self.broken:
            print(f"{self.broken} runs broke down, so this fails whatever the next line says.")
        counts = ", ".join(f"{self.found[count]} {count}" for count in COUNTS)
        print(f"{self.schedules} schedules, {counts}")
        return 1 if self.broken or self.found.total() else 0


def _seed(seed, telling=False):
    # A crash cancels tasks that have yet to start.
    warnings.filterwarnings("ignore", "coroutine .* was never awaited")
    try:
        world = play(schedule_for(seed))
    except Exception:
        return traceback.format_exc()
    if telling:
        print(*story(world), sep="\n")
    return world.verdict, world.struck


def _kills(venue):
    try:
        return kill_and_restart(venue)
    except Exception:
        return traceback.format_exc()


def _arguments(words):
    parser = argparse.ArgumentParser(prog="python -m tests.chaos")
    add = parser.add_argument
    add("--schedules", type=int, default=SCHEDULES, help=f"how many (default: {SCHEDULES})")
    add("--first", type=int, default=0, help="the first seed (default: 0)")
    add("--jobs", type=int, default=os.cpu_count(), help="processes (default: one a core)")
    add("--no-kills", action="store_true", help="leave out the real kills")
    add("--seed", type=int, help="play this schedule alone, and tell its story")
    add("--kills-on", choices=VENUES, help="make this venue's real kills alone")
    options = parser.parse_args(words)
    if min(options.schedules, options.jobs) < 1:
        parser.error("--schedules and --jobs must be at least 1")
    return options


def _everything(options, totals):
    seeds, began = range(options.first, options.first + options.schedules), time.monotonic()
    with ProcessPoolExecutor(options.jobs) as pool:
        for seed, outcome in zip(seeds, pool.map(_seed, seeds, chunksize=5), strict=True):
            totals.schedules += 1
            totals.add(f"--seed {seed}", outcome)
            if totals.schedules % 100 == 0:
                print(f"{totals.schedules} played in {time.monotonic() - began:.0f} s", flush=True)
    # These run against a real clock, so they do not share the cores with the schedules.
    if not options.no_kills:
        with ProcessPoolExecutor(min(options.jobs + 1, len(VENUES))) as pool:
            for venue, outcome in zip(VENUES, pool.map(_kills, VENUES), strict=True):
                totals.add(f"--kills-on {venue}", outcome)
                print(f"Kills on {venue} ended at {time.monotonic() - began:.0f} s", flush=True)


def main(words=None):
    options, totals = _arguments(words), Totals()
    if options.seed is not None:
        totals.schedules = 1
        totals.add(f"--seed {options.seed}", _seed(options.seed, telling=True))
    elif options.kills_on:
        totals.add(f"--kills-on {options.kills_on}", _kills(options.kills_on))
    else:
        _everything(options, totals)
    return totals.report()


if __name__ == "__main__":
    sys.exit(main())

"""Whole processes, side by side: replay against freqtrade, what each feature adds, and scaling.

It needs `data/candles` and `freqtrade-baseline` in a `shared` folder beside the checkout. freqtrade
is installed once, into the user's cache. This process imports nothing heavy, since a child's peak
memory starts from its parent's.
"""

import argparse
import csv
import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean, median
from subprocess import PIPE

from tests.support.freqtrade import FREQTRADE, freqtrade_venv

SHARED = Path(__file__).resolve().parents[2] / "shared"
CANDLES, BASELINE = SHARED / "data/candles", SHARED / "freqtrade-baseline"
KESTREL = (sys.executable, "-m", "kestrel")
DAY = 86_400_000
PARTS = ("help", "freqtrade", "features", "scaling")
NO_HALT = "--resume-after", "24h"
"""A halt that held would leave most of the period with nothing to do."""
PERIOD = "2024-02-01", "2024-08-01"
EXITS = """
break_even: {after_r: 1}
trail: {after_r: 1.5, distance_atr: 2}
partials: [{at_r: 1, share: 0.5}]
"""
CHANNEL = """
custom:
  twin:
    long: close > ago(highest(high, 24), 1)
    exit_long: close < ago(lowest(low, 12), 1)
    stop_pct: 3
"""


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float
    mib: float
    output: str

    def __str__(self):
        return f"{self.seconds:.2f} s ({self.cpu_seconds:.2f} s of CPU), {self.mib:.0f} MiB"


def timed(*command, **variables):
    own = ("KESTREL_", "STABLE_PROMPT_TIME")
    env = {name: value for name, value in os.environ.items() if not name.startswith(own)}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        child = subprocess.Popen(command, env=env | variables, stdout=output, stderr=errors)
        _, status, usage = os.wait4(child.pid, 0)
        seconds, child.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if child.returncode:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{errors.read()[-3000:]}")
        mib = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        return Run(seconds, usage.ru_utime + usage.ru_stime, mib, output.read())


def home(folder, **added):
    """The shipped rules, with text added to some files."""
    shutil.copytree(Path(__file__).parents[1] / "rules", folder / "rules")
    for name, text in added.items():
        with (folder / f"rules/{name}.yaml").open("a") as file:
            file.write(text)
    return folder


def replay(folder, *options, data=CANDLES, **variables):
    """With every output written."""
    places = "--data", data, "--out", folder / "out", "--home", folder
    return timed(*KESTREL, "replay", *places, "--json", *NO_HALT, *options, **variables)


def beside(work, usual):
    """`work`'s run, and its CPU time over that of `usual`, which is run again and again beside it.

    A shared machine's speed keeps changing, and so it changes for both. A last run of `usual` that
    outlasts the work has had the machine to itself, and counts only if it is the only one.
    """
    with ThreadPoolExecutor(1) as pool:
        running, times = pool.submit(work), []
        while not (times and running.done()):
            times.append(usual().cpu_seconds)
    return running.result(), running.result().cpu_seconds / fmean(times[:-1] or times)


def in_turns(replays, going_on):
    """Each one's median run. They take turns, since a shared machine's speed keeps changing."""
    rounds, medians = [], {}
    while not rounds or going_on(len(rounds)):
        rounds.append([run() for run in replays.values()])
    for label, runs in zip(replays, zip(*rounds, strict=True), strict=True):
        run = medians[label] = sorted(runs, key=lambda run: run.cpu_seconds)[len(runs) // 2]
        counts = "{setups:,} setups, {decisions:,} decisions, {trades:,} trades"
        print(f"{label}: {run}, median of {len(runs)}; {counts.format(**json.loads(run.output))}")
    return medians


def against_freqtrade(scratch):
    venv, channel = str(freqtrade_venv()), home(scratch / "channel", playbooks=CHANNEL)
    command = "sh", BASELINE / "run.sh", CANDLES, "ChannelExit", "--timerange"
    # A short run first converts the candles and compiles the code, so that neither is timed.
    timed(*command, "20240201-20240203", VENV=venv)
    advised = partial(replay, channel, "--since", PERIOD[0], "--until", PERIOD[1])
    replays = {"alone": partial(advised, "--alone"), "with the rubric": advised}
    with ThreadPoolExecutor(1) as pool:
        days = "-".join(day.replace("-", "") for day in PERIOD)
        running = pool.submit(timed, *command, days, VENV=venv)
        ours = in_turns(replays, lambda rounds: not running.done())
    theirs = running.result()
    # It exits with 0 on a bad configuration too.
    if (found := re.search(r"Total/Daily Avg Trades\W+(\d+)", theirs.output)) is None:
        sys.exit(f"freqtrade printed no report:\n{theirs.output[-3000:]}")
    print(f"freqtrade {FREQTRADE}: {theirs}; {int(found[1]):,} trades")
    apart = abs(json.loads(ours["alone"].output)["trades"] / int(found[1]) - 1)
    yield check(apart <= 0.02, f"the numbers of trades are {apart:.1%} apart", "at most 2%")
    for (label, run), least in zip(ours.items(), (12, 6), strict=True):
        faster = theirs.cpu_seconds / run.cpu_seconds
        yield check(faster >= least, f"{label}: {faster:.1f} times as fast", f"at least {least}")
    share = ours["alone"].mib / theirs.mib
    yield check(share <= 1 / 3, f"alone: in {share:.0%} of its memory", "at most a third")


def as_signals(channel):
    """The playbook's entries and exits, as an outside strategy's signals."""
    replay(channel, "--alone")
    with (channel / "out/trades.csv").open(encoding="utf-8-sig") as file:
        trades = list(csv.DictReader(file))
    rows = [(trade["time"], trade["symbol"], "long") for trade in trades]
    rows += [(t["closed"], t["symbol"], "close") for t in trades if t["exit"] == "signal"]
    lines = (f"{','.join(row)},outside\n" for row in sorted(rows))
    (channel / "signals.csv").write_text("time,symbol,action,strategy\n" + "".join(lines))
    return channel / "signals.csv"


def features(scratch):
    plain, other = home(scratch / "plain"), home(scratch / "other")
    channel = home(scratch / "own", playbooks=CHANNEL)
    plan = "\nstrategies: {outside: {stop_pct: 3, target: none}}\n"
    outside = home(scratch / "outside")
    (outside / "rules/signals.yaml").write_text(plan)
    news, pipes = ("--context", SHARED / "data/context"), dict.fromkeys(("stdin", "stdout"), PIPE)
    with subprocess.Popen((sys.executable, "-m", "benchmarks._frozen"), **pipes) as server:
        asked = partial(replay, other, "--no-lessons", **json.loads(server.stdout.readline()))
        asked(*news, "--max-calls", "50000")
    in_turns({"plain": partial(replay, plain)}, lambda rounds: rounds < 3)
    signals = partial(replay, outside, "--signals", as_signals(channel))
    for label, work, base, most in (
        ("news", partial(replay, other, *news), plain, 0.3),
        ("exit rules", partial(replay, home(scratch / "exits", exits=EXITS)), plain, 0.3),
        ("signals, against their playbook", signals, channel, 0.3),
        ("frozen answers with news", partial(asked, *news, "--frozen-only"), plain, 0.6),
    ):
        added = median(beside(work, partial(replay, base))[1] for _ in range(5)) - 1
        yield check(added <= most, f"{label}: {added:+.0%}, median of 5", f"at most {most:.0%}")


def scaling(scratch):
    once = partial(replay, home(scratch / "scaled"))
    replays = {"once": once, "ten times over": partial(once, data=tenfold(scratch / "data"))}
    small, large = in_turns(replays, lambda rounds: False).values()
    ratio = large.cpu_seconds / small.cpu_seconds
    yield check(ratio <= 12, f"ten times the data takes {ratio:.1f} times as long", "at most 12")


def tenfold(folder):
    """The same candles and funding, ten times over, end to end."""
    folder.mkdir()
    paths = sorted(CANDLES.glob("*.csv.gz"))
    _, first, *_, last = gzip.decompress(paths[0].read_bytes()).splitlines()
    span = (int(last.split(b",")[0]) // DAY + 1 - int(first.split(b",")[0]) // DAY) * DAY
    for path in paths:
        header, *lines = gzip.decompress(path.read_bytes()).splitlines()
        rows = [line.split(b",", 1) for line in lines]
        with gzip.open(folder / path.name, "wb", compresslevel=1) as file:
            file.write(header + b"\n")
            for shift in range(0, 10 * span, span):
                file.write(b"".join(b"%d,%s\n" % (int(at) + shift, rest) for at, rest in rows))
    return folder


def check(met, figure, target):
    print(f"  {'met   ' if met else 'MISSED'} {figure} (target: {target})")
    return met


def measure(parts, scratch):
    if "help" in parts:
        seconds = median(timed(*KESTREL, "--help").seconds for _ in range(9))
        yield check(seconds < 0.4, f"kestrel --help in {seconds:.2f} s, median of 9", "under 0.4")
    if parts == ["help"]:
        return
    if not CANDLES.is_dir():
        sys.exit(f"{CANDLES} is missing: this benchmark needs real candles there")
    for name, part in zip(PARTS[1:], (against_freqtrade, features, scaling), strict=True):
        if name in parts:
            yield from part(scratch)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.replay", description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS)
    parts = parser.parse_args().only or PARTS
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        return list(measure(parts, Path(scratch))).count(False)


if __name__ == "__main__":
    sys.exit(main())

"""Whole processes, side by side: replay against freqtrade, ten times the data, and --help.

It needs `data/candles` and `freqtrade-baseline` in a `shared` folder beside the checkout. freqtrade
is installed once, into the user's cache. This process imports nothing heavy, since a child's peak
memory starts from its parent's.
"""

import argparse
import gzip
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from tests.support.freqtrade import FREQTRADE, freqtrade_venv

SHARED = Path(__file__).resolve().parents[2] / "shared"
CANDLES, BASELINE = SHARED / "data/candles", SHARED / "freqtrade-baseline"
KESTREL = (sys.executable, "-m", "kestrel")
DAY = 86_400_000
PARTS = ("help", "freqtrade", "scaling")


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


def one_replay(data, scratch):
    """With the rubric advisor, the shipped rules and every output written."""
    command = *KESTREL, "replay", "--data", data, "--out", scratch / "out", "--home", scratch
    return timed(*command, "--json")


def replay(data, scratch, label, times=1):
    return report(label, [one_replay(data, scratch) for _ in range(times)])


def report(label, runs):
    """The median run."""
    runs, times = sorted(runs, key=lambda run: run.cpu_seconds), len(runs)
    run = runs[times // 2]
    counts = "{candles:,} candles, {setups:,} setups, {decisions:,} decisions, {trades:,} trades"
    spread = (
        f" (median of {times}: {runs[0].cpu_seconds:.2f} to {runs[-1].cpu_seconds:.2f} s of CPU)"
    )
    print(f"{label}: {run}{spread * (times > 1)}; {counts.format(**json.loads(run.output))}")
    return run


def freqtrade(scratch):
    """With the replays that ran meanwhile, since a shared machine's speed changes by the minute."""
    venv = freqtrade_venv()
    command = "sh", BASELINE / "run.sh", CANDLES, "BreakoutFixed"
    # A short run first converts the candles and compiles the code, so that neither is timed.
    timed(*command, "--timerange", "20240201-20240203", VENV=str(venv))
    with ThreadPoolExecutor(1) as pool:
        running, beside = pool.submit(timed, *command, VENV=str(venv)), []
        while not running.done():
            beside.append(one_replay(CANDLES, scratch))
    run = running.result()
    # It exits with 0 on a bad configuration too.
    trades = re.search(r"Total/Daily Avg Trades\W+(\d+)", run.output)
    if trades is None:
        sys.exit(f"freqtrade printed no report:\n{run.output[-3000:]}")
    print(f"freqtrade {FREQTRADE}: {run}; {int(trades[1]):,} trades")
    return run, report("kestrel replay, beside it", beside)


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
    ours = replay(CANDLES, scratch, "kestrel replay", times=3)
    setups = json.loads(ours.output)["setups"]
    yield check(setups >= 4000, f"{setups:,} setups", "at least 4,000")
    if "freqtrade" in parts:
        theirs, beside = freqtrade(scratch)
        faster, share = theirs.cpu_seconds / beside.cpu_seconds, ours.mib / theirs.mib
        print(f"  On different work: {faster:.1f} times as fast, in {share:.0%} of its memory")
    if "scaling" in parts:
        ratio = (
            replay(tenfold(scratch / "data"), scratch, "ten times over").cpu_seconds
            / ours.cpu_seconds
        )
        yield check(
            ratio <= 12, f"ten times the data takes {ratio:.1f} times as long", "at most 12"
        )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.replay", description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS)
    parts = parser.parse_args().only or PARTS
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        return list(measure(parts, Path(scratch))).count(False)


if __name__ == "__main__":
    sys.exit(main())

"""What one more rule book costs a sweep, beside a whole replay and beside vectorbt.

It is the CPU time, of all processes, by which a large grid exceeds a small one. vectorbt is
installed once, into the user's cache.
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.replay import CANDLES, KESTREL, check, replay, timed
from tests.support.freqtrade import CACHE

VECTORBT = "1.2.2"
HERE = Path(__file__).parent
SPLIT = "2024-06-01"
SMALL = "threshold.base: [78, 80]\n"
LARGE = "threshold.base: [76, 78, 80, 82, 84]\nlimits.max_positions_per_side: [2, 3, 4]\n"
LARGE += "limits.risk_per_trade_pct: [0.4, 0.5]\n"
RUNNERS = {
    "the pool": (KESTREL, ("--workers", "2")),
    "Dask": ((sys.executable, HERE / "_on_dask.py"), ()),
}


def sweep(scratch, runner, grid):
    program, options = RUNNERS[runner]
    (scratch / "grid.yaml").write_text(grid)
    places = "--data", CANDLES, "--grid", scratch / "grid.yaml", "--home", scratch
    command = *program, "sweep", *places, "--split", SPLIT, "--json", *options
    run = timed(*command)
    return run.cpu_seconds, json.loads(run.output)["rows"]


def replayed(scratch, *period):
    places = "--data", CANDLES, "--out", scratch / "out", "--home", scratch
    run = timed(*KESTREL, "replay", *places, *period, "--json")
    return json.loads(run.output)


def vectorbt():
    venv = CACHE / f"kestrel-vectorbt-{VECTORBT}"
    if not (venv / "installed").exists():
        print(f"Installing vectorbt {VECTORBT} into {venv}, once")
        timed(sys.executable, "-m", "venv", venv)
        timed("nice", venv / "bin/python", "-m", "pip", "install", f"vectorbt=={VECTORBT}")
        (venv / "installed").touch()
    said = timed(venv / "bin/python", HERE / "_vectorbt_trial.py", CANDLES).output
    print(f"vectorbt {VECTORBT}: {said.strip()}")


def measure(scratch):
    full = {
        "ranking": replayed(scratch, "--until", SPLIT),
        "later": replayed(scratch, "--since", SPLIT),
    }
    for runner in RUNNERS:
        whole = replay(CANDLES, scratch, "kestrel replay", times=3).cpu_seconds
        (few, small), (many, large) = (sweep(scratch, runner, grid) for grid in (SMALL, LARGE))
        each = (many - few) / (len(large) - len(small))
        figure = f"a further trial on {runner}: {each:.2f} s of CPU, {each / whole:.0%} of a replay"
        yield check(each <= whole / 5, figure, "at most a fifth")
        (row,) = (row for row in large if row["rules_hash"] == full["later"]["rules_hash"])
        keys = "return_pct", "max_drawdown_pct", "trades"
        differing = sum(row[part][key] != full[part][key] for part in full for key in keys)
        yield check(not differing, f"{differing} of its figures differ from a replay's", "none")
    vectorbt()


def main():
    if not CANDLES.is_dir():
        sys.exit(f"{CANDLES} is missing: this benchmark needs real candles there")
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        return list(measure(Path(scratch))).count(False)


if __name__ == "__main__":
    sys.exit(main())

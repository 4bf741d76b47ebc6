"""What one more rule book costs a sweep, beside a whole replay and beside vectorbt.

It is the CPU time, of all processes, by which a large grid exceeds a small one. vectorbt is
installed once, into the user's cache.
"""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.replay import CANDLES, EXITS, KESTREL, NO_HALT, beside, check, home, replay, timed
from tests.support.freqtrade import CACHE

VECTORBT = "1.2.2"
HERE = Path(__file__).parent
SPLIT = "2024-06-01"
SMALL = "threshold.base: [78, 80]\n"
LARGE = "threshold.base: [76, 78, 80, 82, 84]\nlimits.max_positions_per_side: [2, 3, 4]\n"
RUNNERS = {
    "the pool": (KESTREL, ("--workers", "2")),
    "Dask": ((sys.executable, HERE / "_on_dask.py"), ()),
}


def sweep(folder, runner, grid):
    """Its CPU time, in replays, and its rows."""
    program, options = RUNNERS[runner]
    (folder / "grid.yaml").write_text(grid)
    places = "--data", CANDLES, "--grid", folder / "grid.yaml", "--home", folder
    command = *program, "sweep", *places, "--split", SPLIT, "--json", *NO_HALT, *options
    run, replays = beside(partial(timed, *command), partial(replay, folder))
    return replays, json.loads(run.output)["rows"]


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
    plain, exits = home(scratch / "plain"), home(scratch / "exits", exits=EXITS)
    for folder, runner in ((plain, "the pool"), (exits, "the pool"), (plain, "Dask")):
        (few, small), (many, large) = (sweep(folder, runner, grid) for grid in (SMALL, LARGE))
        share = (many - few) / (len(large) - len(small))
        figure = f"a further trial, {folder.name}, on {runner}: {share:.0%} of a replay"
        yield check(share <= 1 / 5, figure, "at most a fifth")
        later = json.loads(replay(folder, "--since", SPLIT).output)
        (row,) = (row["later"] for row in large if row["rules_hash"] == later["rules_hash"])
        differing = [k for k in ("return_pct", "max_drawdown_pct", "trades") if row[k] != later[k]]
        yield check(
            not differing, f"{len(differing)} of its figures differ from a replay's", "none"
        )
    vectorbt()


def main():
    if not CANDLES.is_dir():
        sys.exit(f"{CANDLES} is missing: this benchmark needs real candles there")
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        return list(measure(Path(scratch))).count(False)


if __name__ == "__main__":
    sys.exit(main())

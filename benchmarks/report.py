"""The CPU time of a whole `kestrel report`, on a journal of 100,000 decisions.

python -m benchmarks.report [--decisions N]. The journal is that of `benchmarks.console`: every
decision has a ruling and a result, and two in five have a trade.
"""

import argparse
import asyncio
import json
import sys
import tempfile
from pathlib import Path

from benchmarks.console import make_home
from benchmarks.replay import KESTREL, check, timed
from kestrel.reports.scores import catch_up_scores
from kestrel.wiring.journal import write_journal

TARGET_SECONDS = 3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, default=100_000)
    with tempfile.TemporaryDirectory() as folder:
        home, _ = make_home(Path(folder), parser.parse_args().decisions)
        report = *KESTREL, "report", "--home", home.root
        older = timed(*report, "--json")
        with write_journal(home) as database:  # As the daemon does when it starts.
            asyncio.run(catch_up_scores(database, pause=0))
            database.commit()
        assert timed(*report, "--json").output == older.output
        seconds = sorted(timed(*report).cpu_seconds for _ in range(3))[1]
    print("{setups:,} setups and {trades:,} trades".format(**json.loads(older.output)))
    print(f"Before the daemon has scored an older journal: {older.cpu_seconds:.1f} s of CPU")
    figure = f"{seconds:.2f} s of CPU, median of 3"
    return not check(seconds < TARGET_SECONDS, figure, f"under {TARGET_SECONDS}")


if __name__ == "__main__":
    sys.exit(main())

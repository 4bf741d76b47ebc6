"""Does `kestrel run` start as fast with 1,000,000 records as with none?

Timed as a process against the loopback venue, until systemd is told READY and until the first
cycle has ended. The long history is one real trade's rows, copied: decisions, records and results,
and a closed trade for one in ten. Only the first record's signature is valid, which is all that a
start checks. It needs about 7 GB of temporary disk.
"""

import argparse
import os
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.daemon import Rig
from tests.support.systemd import Systemd

MOST_RATIO = 1.15

COPIES = """
CREATE TEMP TABLE copy AS
    WITH RECURSIVE n(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM n WHERE n < {records})
    SELECT n, printf('copy-%09d', n) AS id FROM n;
INSERT INTO decision (id, time, seq, body)
    SELECT copy.id, time - 60000 * ({records} - n + 1), n, body
    FROM (SELECT * FROM decision WHERE seq = 1 LIMIT 1), copy;
INSERT INTO record (seq, hash, line)
    SELECT n, hash, replace(line, '"seq":1,', '"seq":' || n || ',')
    FROM (SELECT * FROM record LIMIT 1), copy;
INSERT INTO watch (decision_id, close_by, done) SELECT id, 0, 1 FROM copy;
INSERT INTO result (decision_id, body) SELECT id, body FROM (SELECT body FROM result LIMIT 1), copy;
INSERT INTO trade (decision_id, state, closed, body)
    SELECT id, state, closed - 60000 * ({records} - n + 1), body
    FROM (SELECT * FROM trade LIMIT 1), copy WHERE n % 10 = 0;
"""


def lengthen(rig, records):
    with closing(sqlite3.connect(rig.home.journal)) as journal:
        kept = [
            journal.execute(f"SELECT count(*) FROM {t}").fetchone() for t in ("record", "trade")
        ]
        assert kept == [(1,), (1,)], kept
        journal.executescript("PRAGMA journal_mode=OFF;" + COPIES.format(records=records))
        with rig.home.public_log.open("w", encoding="utf-8") as log:
            lines = journal.execute("SELECT line FROM record ORDER BY seq")
            log.writelines(f"{line}\n" for (line,) in lines)
    os.sync()


def start_once(rig, systemd):
    """Seconds until READY and until the first cycle's end, and the CPU seconds of the whole run."""
    systemd.messages.clear()
    started, before = time.monotonic(), sum(os.times()[2:4])
    rig.start(process=True, wait=False).until(lambda: "READY=1" in systemd.messages)
    ready = time.monotonic() - started
    rig.wait_for_cycle(rig.venue.now() // rig.timeframe * rig.timeframe)
    cycled = time.monotonic() - started
    assert rig.stop() == 0
    return ready, cycled, sum(os.times()[2:4]) - before


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup", description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("KESTREL_")]:
        del os.environ[name]
    address = f"@kestrel-startup-{os.getpid()}"
    with (
        TemporaryDirectory(prefix="kestrel-startup-") as folder,
        closing(Systemd(address)) as systemd,
        Rig(Path(folder, "long")) as long,
        Rig(Path(folder, "empty"), venue=long.venue) as empty,
    ):
        long.start().step_to(long.setups[0].time)
        long.step("3d")
        long.stop()
        empty.start().stop()
        lengthen(long, options.records)
        long.env["NOTIFY_SOCKET"] = empty.env["NOTIFY_SOCKET"] = address
        # The public log was written by another hand, so this one start reads all of it.
        checking, *_ = start_once(long, systemd)
        none, many = [], []
        for _ in range(options.runs):
            long.venue.advance(long.timeframe)
            none.append(start_once(empty, systemd))
            many.append(start_once(long, systemd))
        size = long.home.journal.stat().st_size / 1e9
    print(f"{options.records:,} records ({size:.1f} GB) against none, best of {options.runs}:")
    ratios = []
    for column, name in enumerate(("until READY", "until the first cycle's end", "CPU time")):
        short, slow = (min(run[column] for run in runs) for runs in (none, many))
        ratios.append(slow / short)
        print(f"  {name:28} {slow:5.2f} s against {short:5.2f} s: {ratios[-1]:.2f} times")
    print(f"target: {MOST_RATIO} times at most")
    print(f"once, after the public log was changed from outside: {checking:.2f} s until READY")
    return max(ratios) > MOST_RATIO


if __name__ == "__main__":
    sys.exit(main())

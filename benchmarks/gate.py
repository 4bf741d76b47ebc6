"""A gated bot has its answer in under 30 ms with the rubric, and 100 at once are all answered.

Timed from before the bot connects until it has read a decided answer, with `kestrel run` as a
process of its own. The exchange runs in this one, and enforces its rate limits.
"""

import json
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

from tests.support.gate import BOT, GateRig
from tests.support.signals import SECRET

TARGET_MS, ONE_BY_ONE, AT_ONCE = 30, 60, 100
COINS = tuple(f"COIN{letter}USDT" for letter in "ABCDEFGHIJKLMNOPQRST")
PAUSE_SECONDS = 0.3


def ask(port, number):
    """Milliseconds to the answer, and the answer."""
    fields = {"secret": SECRET, "strategy": BOT, "id": number, "action": "short", "wait": 60}
    start, connection = time.perf_counter(), HTTPConnection("127.0.0.1", port)
    connection.request(
        "POST", "/ruling", json.dumps(fields | {"symbol": COINS[number % len(COINS)]})
    )
    answer = json.loads(connection.getresponse().read())
    connection.close()
    return 1000 * (time.perf_counter() - start), answer


def cpu_ms(pid):
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e6


def one_by_one(rig, spent):
    """Adds the daemon's CPU time for each answer to `spent`, which depends less on the load."""
    for number in range(ONE_BY_ONE):
        time.sleep(PAUSE_SECONDS)
        before = cpu_ms(rig.process.pid)
        yield ask(rig.port, number)
        spent.append(cpu_ms(rig.process.pid) - before)


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        GateRig(Path(folder), COINS, exchange__poll_seconds=1) as rig,
    ):
        rig.list_bot("enforce")
        rig.start(process=True)
        runs = {"one by one": list(one_by_one(rig, spent := []))}
        runs["asked again"] = list(one_by_one(rig, []))
        with ThreadPoolExecutor(AT_ONCE) as pool:
            numbers = range(ONE_BY_ONE, ONE_BY_ONE + AT_ONCE)
            runs["at once"] = list(pool.map(ask, [rig.port] * AT_ONCE, numbers))
        records = len(rig.records())
    print(f"{'':12} {'asked':>6} {'ruled':>6} {'median ms':>10} {'worst ms':>10}")
    for name, run in runs.items():
        times, ruled = [ms for ms, _ in run], sum(answer["seq"] is not None for _, answer in run)
        print(f"{name:12} {len(run):6} {ruled:6} {median(times):10.1f} {max(times):10.1f}")
    seqs = {answer["seq"] for run in runs.values() for _, answer in run} - {None}
    met = median(ms for ms, _ in runs["one by one"]) < TARGET_MS
    met &= len(seqs) == records == ONE_BY_ONE + AT_ONCE
    print(f"A first answer takes the daemon {median(spent):.1f} ms of CPU time.")
    print(f"{records} records, at load {os.getloadavg()[0]:.1f}.")
    print(
        f"Target: a median under {TARGET_MS} ms, and one ruling each. {'Met' if met else 'MISSED'}."
    )
    return not met


if __name__ == "__main__":
    sys.exit(main())

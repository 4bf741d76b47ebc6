"""The feed's answers over HTTP, and the memory of `kestrel log verify`, on a very long log.

python -m benchmarks.feed [--records N] [--verify N]. A million records take 900 MB of temporary
disk. Verifying them is most of the run; it comes last, and needs no quiet machine.
"""

import argparse
import hashlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import rfc8785

from kestrel.domain.times import MINUTE, iso, parse_time
from kestrel.publiclog.chain import seal
from kestrel.publiclog.record import public_fields
from tests.support.command import KESTREL
from tests.support.records import Log, varied

TARGET_MS = 50
MOST_GROWTH = 1.1
REQUESTS = 40
SYMBOLS = 199

# A child's ru_maxrss starts from its parent's, so the child reports its own peak.
VERIFY = """
import pathlib, sys
from kestrel.cli.main import main
try:
    main(["log", "verify", sys.argv[1], "--json"])
finally:
    print(pathlib.Path("/proc/self/status").read_text(), file=sys.stderr)
"""


def write_log(folder, records):
    """Every record is chained and signed. Only the first has the symbol RAREUSDT.

    Filling in forms is four times as quick as `seal`, and `verify_mib` checks the outcome.
    """
    log, start = Log(folder), parse_time("2015-01-01")
    kinds = [forms(public_fields(decision, 0, "paper")) for decision in varied(4)]
    with log.path.open("w", encoding="utf-8") as file:
        for seq in range(1, records + 1):
            canonical, line = kinds[seq % 4]
            symbol = "RAREUSDT" if seq == 1 else f"COIN{seq % SYMBOLS}USDT"
            decided = iso(start + seq * 5 * MINUTE)
            own = {"seq": seq, "time": decided, "symbol": symbol, "prev": log.head}
            log.head = hashlib.sha256((canonical % own).encode()).hexdigest()
            file.write(line % (own | {"hash": log.head, "sig": log.sign(log.head)}))
    return log


def forms(fields):
    """A record's canonical form and its line, with gaps for what differs between records."""
    fields = fields | {name: f"%({name})s" for name in ("seq", "time", "symbol", "prev")}
    digest, line = seal(fields, fields["prev"], lambda _: "%(sig)s")
    texts = rfc8785.dumps(fields).decode(), line.replace(digest, "%(hash)s") + "\n"
    return [text.replace('"%(seq)s"', "%(seq)d") for text in texts]


def routes(records):
    middle = records // 2
    return (
        "",
        f"?before={middle}",
        "?before=31",
        "?outcome=vetoed",
        "?symbol=RAREUSDT",
        "?symbol=ABSENTUSDT",
        "?symbol=COIN7USDT&side=long&playbook=breakout&ruling=PROCEED&outcome=approved&rule=flinch",
        "d/1.html",
        f"d/{middle}.html",
        f"d/{records}.html",
        "decisions.json",
        f"decisions.json?rule=relaxed&after={middle}&limit=500",
        "feed.atom",
    )


@contextmanager
def feed_process(log):
    command = [*KESTREL, "feed", "--port", "0", "--home", log.home.root]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.pid, process.stdout.readline().split()[-1]
        finally:
            process.terminate()


def time_pages(log, records):
    """Each route's answers in milliseconds, sorted, and the server's CPU time for one."""
    began, timings = time.perf_counter(), []
    with feed_process(log) as (pid, address), httpx.Client(base_url=address, timeout=60) as client:
        ready = time.perf_counter() - began
        assert client.get("decisions.json").json()["total"] == records
        for route in routes(records):
            used = cpu_ms(pid)
            answers = sorted(answer_ms(client, route) for _ in range(REQUESTS))
            timings.append((answers, (cpu_ms(pid) - used) / REQUESTS))
        memory = peak_mib(Path(f"/proc/{pid}/status").read_text())
    print(f"feed of {records:,} records: ready in {ready:.1f} s, peak {memory:.0f} MiB")
    return timings


def answer_ms(client, route):
    began = time.perf_counter()
    client.get(route).raise_for_status()
    return 1000 * (time.perf_counter() - began)


def cpu_ms(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return 1000 * (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def verify_mib(log, records):
    began = time.perf_counter()
    command = [sys.executable, "-c", VERIFY, log.path]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    result, memory = json.loads(done.stdout), peak_mib(done.stderr)
    assert (result["head"], result["key"]) == (f"{records}:{log.head}", log.key)
    print(f"verify {records:,} records: {time.perf_counter() - began:.1f} s, peak {memory:.1f} MiB")
    return memory


def peak_mib(status):
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--verify", type=int, help="verify a log of this many records instead")
    options = parser.parse_args()
    sizes = (1000, max(options.records, 1000))
    with tempfile.TemporaryDirectory(prefix="kestrel-feed-") as folder:
        logs = [write_log(Path(folder, name), n) for name, n in zip("ab", sizes, strict=True)]
        os.sync()
        short, long = map(time_pages, logs, sizes)
        print(f"\n{'median ms':>10}{'95th':>7}{'worst':>7}{'CPU':>7}{'x short':>9}  route")
        slowest = 0
        for route, (few, _), (many, cpu) in zip(routes(sizes[1]), short, long, strict=True):
            median, high = statistics.median(many), many[REQUESTS * 95 // 100 - 1]
            ratio, slowest = median / statistics.median(few), max(slowest, high)
            print(f"{median:10.1f}{high:7.1f}{many[-1]:7.1f}{cpu:7.1f}{ratio:9.1f}  /{route[:44]}")
        print(
            f"Slowest 95th percentile: {slowest:.1f} ms (target: under {TARGET_MS})\n", flush=True
        )
        verified = options.verify or sizes[1]
        log = logs[1] if verified == sizes[1] else write_log(Path(folder, "c"), verified)
        least, most = verify_mib(logs[0], sizes[0]), verify_mib(log, verified)
        print(f"Verification's memory grew {most / least:.2f} times (target: under {MOST_GROWTH})")
    return slowest >= TARGET_MS or most / least >= MOST_GROWTH


if __name__ == "__main__":
    sys.exit(main())

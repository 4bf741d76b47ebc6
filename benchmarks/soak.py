"""Does the daemon's memory stay flat, and under 350 MiB, over 90 simulated days of 200 symbols?

The daemon is the real one: scheduler, live market, paper broker, journal on disk, logs and exit
rules, with a model, a shadow, a news feed, signals and Apprise over HTTP.

Its 1.7 million candle requests would take days within an exchange's rate limit.
So candles, funding, quotes and the clock come from a source in this process, which reads
them from disk. ccxt is counted: two real clients, as in live mode, hold 600 contracts from the
loopback venue, and one reloads them each simulated day.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import re
import sys
import time
from collections import Counter
from contextlib import aclosing, closing, redirect_stderr
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from sqlalchemy import text

from kestrel.commands.init import write_home
from kestrel.config.home import Home
from kestrel.config.settings import load_settings
from kestrel.daemon.app import open_daemon
from kestrel.domain.market import Candles, Series
from kestrel.domain.times import DAY, HOUR, SECOND
from kestrel.exchanges.connect import open_source
from kestrel.journal.database import read_journal
from kestrel.market.synthetic import START, TIMEFRAME
from kestrel.reports.daemon_status import read_daemon_status
from kestrel.wiring import trading as wiring
from tests.support.inbox import free_port
from tests.support.playbooks import turn_on_built_in

MOST_MIB = 350
MOST_GROWTH = 1.05
HISTORY_DAYS = 12
SECRET = "only-for-this-benchmark"
KEPT = ("headline", "signal", "shadow_answer")
FUNDING_INTERVAL = 8 * HOUR
WAITING = text("SELECT 1 FROM signal WHERE status = 'waiting'")


class FileSource:
    """A MarketSource at the time `now`, which holds no candle in memory."""

    page_size = 1000

    def __init__(self, folder, paper, now):
        self._folder, self._paper, self.now = folder, paper, now
        self.contracts = {}

    async def aclose(self):
        pass

    async def server_time(self):
        return self.now

    async def listings(self):
        return self.contracts

    async def candles(self, symbol, timeframe, since, count):
        times, rows = self._read(f"{symbol}.candles", 5, timeframe, since, count)
        return Candles(timeframe, times, *rows.T.copy())

    async def funding(self, symbol, since):
        times, rows = self._read(f"{symbol}.funding", 1, FUNDING_INTERVAL, since, self.page_size)
        return Series(times, rows[:, 0])

    async def open_interest(self, symbol, since):
        return Series()

    async def quote(self, symbol):
        last = (self.now // TIMEFRAME - 1) * TIMEFRAME
        return self._paper.nominal_quote(await self.candles(symbol, TIMEFRAME, last, 1), 0)

    def _read(self, name, width, step, since, count):
        first = max(0, -((START - since) // step))
        count = max(0, min(count, (self.now - START) // step + 1 - first))
        rows = np.fromfile(self._folder / name, count=count * width, offset=first * width * 8)
        rows = rows.reshape(-1, width)
        return START + step * np.arange(first, first + len(rows)), rows


def memory_mib(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


async def soak(folder, days, end):
    """The resident memory at each day's end."""
    home = Home(folder / "home")
    list(write_home(home, None))
    (home.rules / "signals.yaml").write_text("strategies: {mine: {stop_atr: 2, reward_ratio: 2}}\n")
    (home.rules / "exits.yaml").write_text("trail: {after_r: 1, distance_atr: 2}\n")
    turn_on_built_in(home.rules)
    settings, start = load_settings(home), end - (days + 1) * DAY
    source, daily = FileSource(folder, settings.paper, start + 3 * SECOND), []

    def send(body):
        with closing(HTTPConnection("127.0.0.1", settings.webhook.port)) as webhook:
            webhook.request("POST", "/signal", body)
            webhook.getresponse().read()

    async with (
        aclosing(open_source(settings.exchange, False)) as public,
        aclosing(open_source(settings.exchange, False)) as private,
    ):
        await public.listings()
        source.contracts = await private.listings()
        wiring.open_source = lambda *_, **__: source
        async with open_daemon(home, settings) as daemon:
            cycles, symbols = daemon.loop.cycles, settings.universe.symbols
            for close in range(start, start + days * DAY + 1, TIMEFRAME):
                source.now = close + 3 * SECOND
                async with asyncio.timeout(300):
                    while cycles.last_close < close:
                        await asyncio.sleep(0.01)
                if close % (2 * HOUR) == 0:
                    symbol = symbols[close // HOUR % len(symbols)]
                    signal = {"strategy": "mine", "symbol": symbol, "action": "long"}
                    await asyncio.to_thread(send, json.dumps(signal | {"secret": SECRET}))
                    # With no room it waits 2 s for closes. The clock must leap no further.
                    source.now += 5 * SECOND
                    async with asyncio.timeout(300):
                        while daemon.journal.database.read(WAITING):
                            await asyncio.sleep(0.01)
                if close % DAY == 0 and close > start:
                    source.contracts = await public.listings()
                    home.halt_file.unlink(missing_ok=True)  # A drawdown must not end the work.
                    daily.append(memory_mib("VmRSS"))
                    print(f"day {len(daily):3}: {daily[-1]:6.1f} MiB", flush=True)
            scanned = len(daemon.loop.session.world.market.universe())
    with read_journal(home.journal) as journal:
        kept = {name: journal.read(text(f"SELECT count(*) FROM {name}"))[0][0] for name in KEPT}
    print("stored: " + ", ".join(f"{count} {name}" for name, count in kept.items()))
    assert all(kept.values())
    outcomes = Counter(read_daemon_status(home).outcomes)
    mix = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())
    print(f"{cycles.done} cycles of {scanned} symbols: {mix}")
    assert not daemon.alerts.faults, daemon.alerts.faults
    assert scanned == len(settings.universe.symbols)
    assert outcomes["approved"], "nothing was traded, so little was shown"
    return daily


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--days", type=int, default=90)
    parser.add_argument("--symbols", type=int, default=200)
    options = parser.parse_args()
    processes, started = multiprocessing.get_context("spawn"), time.monotonic()
    ours, theirs = processes.Pipe()
    with TemporaryDirectory(prefix="kestrel-soak-") as folder:
        market = folder, options.symbols, HISTORY_DAYS + options.days + 1
        outside = processes.Process(target=_serve, args=(*market, theirs), daemon=True)
        outside.start()
        theirs.close()
        symbols, end, environment = ours.recv()
        for name in [name for name in os.environ if name.startswith("KESTREL_")]:
            del os.environ[name]
        os.environ |= environment | {
            "KESTREL_UNIVERSE__SYMBOLS": json.dumps(symbols),
            "KESTREL_EXCHANGE__POLL_SECONDS": "0.05",
            "KESTREL_WEBHOOK__PORT": str(free_port()),
            "KESTREL_WEBHOOK__SECRET": SECRET,
            "KESTREL_CONTEXT__POLL_SECONDS": "5",
            "KESTREL_SHADOWS__SECOND__BUDGET__CALLS": str(10**9),
            "KESTREL_SHADOWS__SECOND__BUDGET__TOKENS": str(10**12),
            # All the simulated days fall in one real day's budget.
            "KESTREL_ADVISOR__BUDGET__CALLS": str(10**9),
            "KESTREL_ADVISOR__BUDGET__TOKENS": str(10**12),
        }
        with Path(os.devnull).open("w") as nowhere, redirect_stderr(nowhere):
            daily = asyncio.run(soak(Path(folder), options.days, end))
        ours.send("done")
        outside.join()
    # The first third is left out: caches fill, and so does the list of setups being followed.
    third = max(1, len(daily) // 3)
    middle, last = median(daily[-2 * third :][:third]), median(daily[-third:])
    peak, growth = memory_mib("VmHWM"), last / middle
    print(f"peak {peak:.0f} MiB (target: under {MOST_MIB}), in {time.monotonic() - started:.0f} s")
    print(f"last third {last:.1f} MiB, {growth:.3f} of the middle third (target: {MOST_GROWTH})")
    return peak >= MOST_MIB or growth > MOST_GROWTH


def _serve(*arguments):
    from benchmarks._soak_outside import serve

    serve(*arguments)


if __name__ == "__main__":
    sys.exit(main())

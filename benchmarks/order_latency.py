"""A ruling becomes a sent order in under 20 ms on loopback.

Timed from the advisor's answer to the entry's arrival at the loopback venue, through the daemon's
own wiring: the rules, a fresh quote, sizing, the intent synced to disk, signing and HTTP. The venue
runs in this process, so its time to answer the quote is counted too.
"""

import asyncio
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from kestrel.config.home import Home
from kestrel.config.settings import Settings
from kestrel.domain.trade import Exit
from kestrel.execution.kill_switch import HaltSwitch
from kestrel.journal.database import Database
from kestrel.journal.journal import Journal
from kestrel.wiring.trading import open_trading
from tests.execution.rig import settings_for
from tests.loopback.venue import VENUES, LoopbackVenue
from tests.support.alerts import KeptAlerts
from tests.support.bench import COINS, Script
from tests.support.builders import BAR, T0, a_history, a_ruling, a_setup, a_world, shipped_book

TARGET_MS = 20
ROUNDS = 3


async def measure(name, home):
    """Each order's milliseconds by the clock and of CPU, and those of a few bare requests."""
    histories = [a_history(coin, [(100,) * 4] * 200, start=T0 - 50 * BAR) for coin in COINS]
    async with LoopbackVenue(histories, start=T0) as venue:
        exchange = settings_for(venue, name)
        settings = Settings(mode="testnet", exchange=exchange, universe={"symbols": COINS})
        script, alerts, switch = Script(), KeptAlerts(), HaltSwitch(home.halt_file)
        with closing(Database(home.journal)) as database:
            journal = Journal(database, home.public_log, "testnet", None, alerts)
            async with open_trading(settings, home, journal, switch, alerts) as trading:
                world = a_world(trading.clock, trading.market, alerts, facts=script)
                engine = script.engine(world, trading.broker, journal, switch)
                orders = [await one_order(venue, engine, script, coin) for coin in COINS * ROUNDS]
                return orders, [await bare_request(trading.clock) for _ in range(5)]


async def one_order(venue, engine, script, coin):
    times = []

    async def answer():
        times.append(stamp())
        return a_ruling()

    # The orders are a candle apart, so the last entry and its close must have left the rate limit.
    await asyncio.sleep(0.5)
    close = venue.now() // BAR * BAR + BAR
    venue.advance_to(close)
    await engine.world.market.advance(close, 10, ())
    await engine.broker.reconcile()
    script.found, script.answers = [a_setup(coin, time=close)], {coin: answer}
    venue.inject("watch", "entry", before=lambda: times.append(stamp()))
    [decision] = await engine.cycle(close, shipped_book())
    if not venue.position(coin):
        sys.exit(f"no order was filled: {decision.outcome} {decision.limit}")
    # A loss would start the symbol's cooldown.
    venue.set_price(coin, 101)
    await engine.broker.close(coin, Exit.OPERATOR)
    return [(end - start) * 1000 for start, end in zip(*times, strict=True)]


def stamp():
    return time.perf_counter(), time.process_time()


async def bare_request(clock):
    start = time.perf_counter()
    await clock.sync()
    return (time.perf_counter() - start) * 1000


def main():
    columns = "median", "worst", "CPU", "first order", "its CPU", "bare GET", "median/GET"
    print(f"{'ms':12}", *(f"{column:>11}" for column in columns))
    medians = []
    for name in VENUES:
        with tempfile.TemporaryDirectory() as folder:
            (home := Home(Path(folder))).prepare()
            orders, bare = asyncio.run(measure(name, home))
        first, later = orders[: len(COINS)], orders[len(COINS) :]
        (usual, cpu), opening = np.median(later, axis=0), np.median(first, axis=0)
        figures = usual, max(later)[0], cpu, *opening, np.median(bare), usual / np.median(bare)
        print(f"{name:12}", *(f"{figure:11.1f}" for figure in figures))
        medians += [usual, opening[0]]
    print("A symbol's first order also sets margin mode and leverage: one or two more round trips.")
    print(f"Target: both medians under {TARGET_MS} ms.")
    return bool(max(medians) >= TARGET_MS)


if __name__ == "__main__":
    sys.exit(main())

"""Each page of a real `kestrel console` over HTTP, on a year's journal of 100,000 decisions.

python -m benchmarks.console [--decisions N]. The journal is a year's backtest of synthetic candles
that ends now, with each decision, trade and result copied under other symbols.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

from sqlmodel import func, select

import kestrel
from kestrel.config.home import DEFAULTS, Home
from kestrel.domain.context import Headline, make_note
from kestrel.domain.facts import make_fact
from kestrel.domain.market import History, Series
from kestrel.domain.times import DAY, HOUR
from kestrel.journal import queries, results
from kestrel.journal.candles import store_candles
from kestrel.journal.context import JournalContext
from kestrel.journal.database import read_journal
from kestrel.journal.lessons import JournalLessons
from kestrel.journal.notes import JournalNotes
from kestrel.journal.tables import DecisionRow, ResultRow, TradeRow
from kestrel.market.synthetic import synthetic_market
from kestrel.system.clock import wall_time
from kestrel.wiring.journal import write_journal
from tests.support.builders import write_candle_files
from tests.support.console import ask, console_process, signed_in
from tests.support.lessons import a_lesson

TARGET_MS = 100
REQUESTS = 40
EXITS = "break_even: {after_r: 0.7}\ntrail: {after_r: 1, distance_atr: 1.5}\n"


def year_to_now():
    for history in synthetic_market(365, coins=3):
        candles, funding = history.candles, history.funding
        shift = wall_time() // HOUR * HOUR - candles.time[-1] - candles.timeframe
        funding = Series(funding.time + shift, funding.value)
        yield History(history.symbol, replace(candles, time=candles.time + shift), funding)


def make_home(folder, decisions):
    """Also gives the number of a decision that was traded."""
    home, histories, now = Home(folder / "home"), list(year_to_now()), wall_time()
    shutil.copytree(DEFAULTS / "rules", home.root / "rules")
    (home.rules / "exits.yaml").write_text(EXITS)
    kestrel.replay(write_candle_files(folder / "data", histories), folder / "out", home=home.root)
    home.prepare()
    shutil.copy(folder / "out/replay.db", home.journal)
    store_candles(home.candles, {history.symbol: history.candles for history in histories})
    with write_journal(home) as database:
        most_moved = max(queries.trades(database), key=lambda trade: len(trade.moves))
        ((traded, _),) = queries.decisions_of(database, [most_moved.decision_id])
        JournalLessons(database).add([a_lesson(n) for n in range(1000)])
        multiply(database, decisions)
        assert database.read(select(func.count(DecisionRow.seq)))[0][0] >= decisions
        JournalNotes(database).add(make_note(now, now + DAY, None, "operator", "A made-up note."))
        context = JournalContext(database)
        context.add_headlines([Headline(f"Item {n}", "Wire", now, now) for n in range(300)])
        context.add_facts(
            make_fact(now - hours * HOUR, "long_short_ratio", 1 + n / 100, f"COIN{n}", "exchange")
            for n in range(200)
            for hours in range(3)
        )
    return home, traded


def multiply(database, decisions):
    """Every copy has a number, as if the advisor had been asked about all of them."""
    asked = [row for row in results.decided(database) if row[0].advice]
    trades = {t.decision_id: t for t in queries.trades(database) if t.closed}
    last = len(asked)
    for seq, (decision, result) in enumerate(
        islice(cycle(asked), max(0, decisions - last)), last + 1
    ):
        symbol = f"C{(seq - 1) // last}{decision.setup.symbol}"
        copy = replace(decision, setup=replace(decision.setup, symbol=symbol))
        key = copy.id
        database.stage(DecisionRow, key, id=key, time=copy.setup.time, seq=seq, body=copy)
        if result:
            body = replace(result, decision_id=key)
            database.stage(ResultRow, key, number=10**6 + seq, decision_id=key, body=body)
        if trade := trades.get(decision.id):
            row = {"state": trade.state, "closed": trade.closed}
            database.stage(
                TradeRow, key, decision_id=key, **row, body=replace(trade, decision_id=key)
            )
        if seq % 5000 == 0:
            database.commit()
    database.commit()


def milliseconds(client, path):
    began = time.perf_counter()
    client.get(path).raise_for_status()
    return 1000 * (time.perf_counter() - began)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, default=100_000)
    decisions, slowest = parser.parse_args().decisions, 0
    with tempfile.TemporaryDirectory() as folder:
        home, traded = make_home(Path(folder), decisions)
        with read_journal(home.journal) as database:
            last_trades = max(0, database.read(select(func.count(TradeRow.closed)))[0][0] - 50)
        with console_process(home) as (_, address, token), signed_in(address, token) as client:
            began, first = time.monotonic(), milliseconds(client, "/scorecard")
            while "Working it out" in (page := client.get("/scorecard").text):
                time.sleep(0.5)
            assert 'class="report"' in page
            assert "not audited yet" in client.get("/lessons").text
            worked = time.monotonic() - began
            print(
                f"The scorecard answered in {first:.0f} ms, and had figures after {worked:.0f} s."
            )
            bare = statistics.median(milliseconds(client, "/static/kestrel.svg") for _ in range(40))
            print(f"{'page':<42}{'median':>10}{'95%':>10}  against a bare file ({bare:.1f} ms)")
            for path in (
                "/", "/?facts=all", "/decisions", f"/decisions?show=all&skip={decisions - 50}",
                f"/decisions/{traded}", "/trades", f"/trades?skip={last_trades}", "/lessons",
                "/rules", "/rules?sentence=Funding+adds+risk", "/scorecard",
                ask(client, "flatten").headers["Location"],
            ):  # fmt: skip
                times = sorted(milliseconds(client, path) for _ in range(REQUESTS))
                median, high = statistics.median(times), times[int(0.95 * REQUESTS) - 1]
                slowest = max(slowest, high)
                print(f"{path[:40]:<42}{median:>7.0f} ms{high:>7.0f} ms  {median / bare:.0f} times")
            print(
                f"The CSV of all trades, a download: {milliseconds(client, '/trades.csv'):.0f} ms"
            )
    print(f"The slowest page: {slowest:.0f} ms. Target: under {TARGET_MS} ms.")
    return slowest >= TARGET_MS


if __name__ == "__main__":
    sys.exit(main())

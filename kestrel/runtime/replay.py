"""Replay: the engine over candle files, with a journal in memory."""

import csv
import json
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

from kestrel.domain.times import DAY, iso
from kestrel.domain.trade import Exit, TradeState
from kestrel.engine import Engine
from kestrel.execution.paper import PaperBroker
from kestrel.execution.switch import MemorySwitch
from kestrel.journal import reading
from kestrel.journal.database import Database
from kestrel.journal.journal import Journal
from kestrel.market.folder import read_folder
from kestrel.market.recorded import RecordedMarket, SteppedClock
from kestrel.runtime.advising import open_advisor
from kestrel.runtime.alerts import OnceAlerts
from kestrel.runtime.desk import Desk, NoContext
from kestrel.runtime.home import Home
from kestrel.runtime.rule_files import load_rule_book
from kestrel.runtime.settings import load_settings


async def run_replay(home: Home, data: Path, out: Path) -> dict[str, Any]:
    settings, book = load_settings(home), load_rule_book(home.rules)
    terms = settings.paper.model_copy(update={"fills": "next_open"})
    clock, switch, told = SteppedClock(), MemorySwitch(), list[str]()
    market, alerts = RecordedMarket(read_folder(data), clock, terms), OnceAlerts(told.append)
    out.mkdir(parents=True, exist_ok=True)
    (out / "decisions.jsonl").unlink(missing_ok=True)
    outcomes = Counter[str]()
    with closing(Database(None)) as database:
        journal = Journal(database, out / "decisions.jsonl", "replay", None, alerts)
        broker, none = PaperBroker(terms, clock, market, journal, switch), NoContext()
        async with open_advisor(settings.advisor, home) as advisor:
            engine = Engine(clock, market, advisor, broker, journal, switch, none, none, alerts)
            desk = Desk(engine, journal)
            for close in market.closes():
                if close // DAY != clock.time // DAY:
                    switch.resume()
                clock.time = close
                outcomes.update(d.limit or d.outcome for d in await desk.work(close, book))
        for trade in journal.live_trades():
            await broker.close(trade.plan.symbol, Exit.END_OF_DATA)
        journal.flush()
        trades = reading.trades(database, TradeState.CLOSED)
    with (out / "trades.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["time", "symbol", "side", "exit", "net"])
        writer.writerows(
            [iso(t.decided), t.plan.symbol, t.plan.side, t.exit, f"{t.net:.2f}"] for t in trades
        )
    profit = f"{journal.tally().profit:.2f}"
    summary = {"outcomes": outcomes, "trades": len(trades), "profit": profit, "alerts": told}
    (out / "summary.json").write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
    return summary

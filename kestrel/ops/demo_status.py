"""What a daemon would say of itself, for the demo, which has none and runs on a clock of its own."""

from kestrel.config.home import Home
from kestrel.domain.market import to_decimal
from kestrel.domain.times import DAY
from kestrel.journal import queries
from kestrel.journal.candles import read_candles
from kestrel.journal.database import read_journal
from kestrel.journal.live_trades import read_live_trades
from kestrel.ops.daemon_status import DaemonStatus
from kestrel.system.clock import wall_time


def demo_status(home: Home) -> DaemonStatus:
    with read_journal(home.journal) as database:
        close, book = queries.engine_state(database).last_cycle, queries.last_rule_book(database)
        held = [live.trade.plan.symbol for live in read_live_trades(database)]
    now, marks = wall_time(), {}
    for symbol in held:
        if candles := read_candles(home.candles, symbol, close - DAY, close - 1):
            marks[symbol] = to_decimal(candles.close[-1])
    return DaemonStatus(
        pid=0,
        mode="demo",
        started=now,
        written=now,
        venue_ahead=close - now,
        rules_hash=book.hash if book else "",
        marks=marks,
    )

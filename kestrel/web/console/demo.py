"""The console of `kestrel demo`, which has no daemon and runs on a clock of its own."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

from kestrel.config.home import Home, lock_home
from kestrel.domain.errors import JournalError
from kestrel.domain.market import to_decimal
from kestrel.domain.times import DAY, MINUTE
from kestrel.journal import queries
from kestrel.journal.candles import read_candles
from kestrel.journal.database import read_journal
from kestrel.journal.live_trades import read_live_trades
from kestrel.reports.daemon_status import DaemonStatus, write_daemon_status
from kestrel.system.clock import wall_time
from kestrel.system.network import LOOPBACK, listen_near
from kestrel.web.console.app import Console, serving
from kestrel.web.console.guards import ensure_token
from kestrel.wiring.journal import write_journal

_REPORT_SECONDS = 0.25


@contextmanager
def demo_console(home: Home, port: int) -> Iterator[str]:
    """Gives a link that signs in. It is on another port if `port` is taken."""
    token, ended = ensure_token(home), Event()

    def report() -> None:
        while not ended.wait(_REPORT_SECONDS):
            with suppress(JournalError):
                write_daemon_status(home, _status(home))

    with write_journal(home), lock_home(home):
        write_daemon_status(home, _status(home))
        (reporter := Thread(target=report, name="demo status", daemon=True)).start()
        try:
            with serving(Console(home, demo=True), listen_near(LOOPBACK, port)) as address:
                yield f"{address}#token={token}"
        finally:
            ended.set()
            reporter.join()


def _status(home: Home) -> DaemonStatus:
    """What a daemon would say of itself."""
    with read_journal(home.journal) as database:
        close, book = queries.engine_state(database).last_cycle, queries.last_rule_book(database)
        held = [live.trade.plan.symbol for live in read_live_trades(database)]
    now, marks = wall_time(), {}
    for symbol in held:
        if candles := read_candles(home.candles, symbol, close - DAY, close - 1):
            marks[symbol] = to_decimal(candles.close[-1])
    return DaemonStatus(
        pid=os.getpid(),
        mode="demo",
        started=now,
        written=now,
        # The market ends at midnight, and its last day is the one to show.
        venue_ahead=close - MINUTE - now,
        rules_hash=book.hash if book else "",
        marks=marks,
    )

"""What runs where the daemon cannot start while it has positions on a venue: reconciliation alone.

It needs `mode`, `exchange` and a journal that can be read, and writes nothing to that journal. The
venue is the truth, so the next proper start books what happened meanwhile.
"""

import asyncio
import os
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack, aclosing, closing, suppress

from kestrel.domain.errors import InputError, KestrelError, VenueError
from kestrel.domain.protocols import Alerts
from kestrel.domain.trade import Tally, Trade, TradeState
from kestrel.execution.broker import VenueBroker
from kestrel.execution.switch import FileSwitch
from kestrel.execution.venue import Venue
from kestrel.execution.venues import open_source, open_venue
from kestrel.journal import reading
from kestrel.journal.database import Database
from kestrel.market.clock import VenueClock
from kestrel.runtime.daemon.alerting import DaemonAlerts
from kestrel.runtime.daemon.courier import alert_services
from kestrel.runtime.daemon.loop import Pace
from kestrel.runtime.daemon.systemd import notify
from kestrel.runtime.daemon.vitals import Vitals, write_vitals
from kestrel.runtime.daemon.voice import open_voice
from kestrel.runtime.daemon.wording import trade_news
from kestrel.runtime.home import Home
from kestrel.runtime.lock import lock_home
from kestrel.runtime.settings import Settings, load_blocks
from kestrel.runtime.trading import guards
from kestrel.runtime.wall import wall_time


class _Unbooked:
    def __init__(self, trades: Iterable[Trade], alerts: Alerts) -> None:
        self._live, self._alerts = {trade.decision_id: trade for trade in trades}, alerts

    def live_trades(self) -> Sequence[Trade]:
        return [trade for trade in self._live.values() if not trade.state.final]

    def tally(self) -> Tally:
        return Tally()

    def save_trade(self, trade: Trade) -> None:
        before, self._live[trade.decision_id] = self._live[trade.decision_id], trade
        for news in () if before.state.final else trade_news(before, trade):
            self._alerts.event(news)


async def keep_positions(home: Home, cause: KestrelError, stop: asyncio.Event) -> None:
    """Until `stop`. Raises `cause` if it has nothing to keep, and InputError once all is closed."""
    async with AsyncExitStack() as stack:
        try:
            settings = _essentials(home)
            stack.enter_context(lock_home(home, 0))
            trades, other_account = _read_journal(home, settings)
            if not trades:
                raise cause
            parts = settings.exchange, settings.mode == "testnet"
            venue = await stack.enter_async_context(aclosing(open_venue(*parts)))
        except (KestrelError, OSError):
            raise cause from None
        clock = VenueClock(await stack.enter_async_context(aclosing(open_source(*parts))))
        alerts = stack.enter_context(open_voice(home, settings))
        alerts.fault(
            "start",
            f"Kestrel only looks after {', '.join(trade.plan.symbol for trade in trades)}, "
            f"until this is mended and it is restarted: {cause}",
        )
        store = _Unbooked(trades, alerts)
        broker = VenueBroker(venue, clock, store, FileSwitch(home.halt_file), alerts)
        stack.push_async_callback(broker.aclose)
        report = asyncio.create_task(_report(home, settings, alerts))
        stack.push_async_callback(asyncio.wait, [report])
        stack.callback(report.cancel)
        while store.live_trades() and not stop.is_set():
            try:
                await clock.sync()
                if other_account:
                    await _require_account(venue, settings, other_account)
                    other_account = None
                await broker.reconcile()
            except VenueError as error:
                alerts.fault("venue outage", f"The venue fails: {error}")
            else:
                alerts.clear("venue outage")
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), Pace.of(settings).reconcile)
        if not stop.is_set():
            await broker.reconcile()  # for a stop or target that has outlived its position
            raise InputError(f"The last position is closed, and this still needs mending: {cause}")


def _essentials(home: Home) -> Settings:
    with suppress(InputError):
        settings = load_blocks(home, {"mode", "exchange", "alerts"})
        alert_services(settings.alerts)
        return settings
    return load_blocks(home, {"mode", "exchange"})


def _read_journal(home: Home, settings: Settings) -> tuple[list[Trade], str | None]:
    """The trades to keep, and their account where the key is not yet known to be of it."""
    # A paper position loses nothing by waiting: the next start follows it through the candles.
    if settings.mode == "paper" or not home.journal.exists():
        return [], None
    with closing(Database(home.journal)) as database:
        guards.refuse(guards.journal_refusals(settings, database))
        # By an old backup's trades, a later trade's stop would be a leftover, and be cancelled.
        guards.refuse(guards.backup_refusals(home, database))
        trades = reading.trades(database, *(state for state in TradeState if not state.final))
        known = guards.knows_key(database, settings.exchange)
        return trades, None if known else guards.journal_account(database)


async def _require_account(venue: Venue, settings: Settings, account: str) -> None:
    guards.refuse(guards.account_refusals(account, await guards.key_facts(venue, settings)))


async def _report(home: Home, settings: Settings, alerts: DaemonAlerts) -> None:
    """To systemd and to `kestrel status`, until it is cancelled."""
    started = wall_time()

    def write(stopped: bool) -> None:
        vitals = Vitals(
            pid=os.getpid(),
            mode=settings.mode,
            started=started,
            written=wall_time(),
            stopped=stopped,
            faults=alerts.faults,
        )
        with suppress(OSError):
            write_vitals(home, vitals)

    notify(READY=1)
    notify(STATUS=alerts.faults["start"][:300])
    try:
        while True:
            write(stopped=False)
            alerts.settle()
            notify(WATCHDOG=1)
            await asyncio.sleep(5)
    finally:
        notify(STOPPING=1)
        write(stopped=True)

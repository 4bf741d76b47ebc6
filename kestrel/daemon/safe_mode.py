"""Safe mode: where the daemon cannot start while it has open positions, it only reconciles them.

It needs `mode`, `exchange` and a journal that can be read, and writes nothing to that journal. The
exchange is the truth, so the next proper start books what happened meanwhile.
"""

import asyncio
import os
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack, aclosing, suppress

from kestrel.config.home import Home, lock_home
from kestrel.config.settings import Settings, load_blocks
from kestrel.daemon.alerts import DaemonAlerts, open_alerts, trade_news
from kestrel.daemon.health import notify
from kestrel.daemon.loop import LoopTiming
from kestrel.domain.errors import ExchangeError, InputError, KestrelError
from kestrel.domain.ports import Alerts
from kestrel.domain.trade import Tally, Trade, TradeState
from kestrel.exchanges.connect import common_to_clients, open_exchange, open_source
from kestrel.execution.broker import ExchangeBroker
from kestrel.execution.kill_switch import FileSwitch
from kestrel.journal import queries
from kestrel.journal.database import read_journal
from kestrel.market.clock import ExchangeClock
from kestrel.ops.daemon_status import DaemonStatus, write_daemon_status
from kestrel.system.clock import wall_time
from kestrel.wiring import preflight
from kestrel.wiring.alerts import alert_services


class _UnsavedTrades:
    def __init__(self, trades: Iterable[Trade], alerts: Alerts) -> None:
        self._live, self._alerts = {trade.decision_id: trade for trade in trades}, alerts

    def live_trades(self) -> Sequence[Trade]:
        return [trade for trade in self._live.values() if not trade.state.final]

    def last_rejected(self) -> Sequence[Trade]:
        return [trade for trade in self._live.values() if trade.state is TradeState.REJECTED]

    def tally(self) -> Tally:
        return Tally()

    def save_trade(self, trade: Trade) -> None:
        before, self._live[trade.decision_id] = self._live[trade.decision_id], trade
        for news in () if before.state.final else trade_news(before, trade):
            self._alerts.event(news)


async def run_safe_mode(home: Home, cause: KestrelError, stop: asyncio.Event) -> None:
    """Until `stop`. Raises `cause` if it has no trade to manage, and InputError once all close."""
    async with AsyncExitStack() as stack:
        try:
            settings = _essentials(home)
            stack.enter_context(lock_home(home, 0))
            trades, other_account = _read_journal(home, settings)
            if not trades:
                raise cause
            parts = settings.exchange, settings.mode == "testnet"
            common = common_to_clients()
            exchange = open_exchange(*parts, common=common)
            stack.push_async_callback(exchange.aclose)
        except (KestrelError, OSError):
            raise cause from None
        source = open_source(*parts, common=common)
        clock = ExchangeClock(await stack.enter_async_context(aclosing(source)))
        alerts = common.allowance.pause.alerts = stack.enter_context(open_alerts(home, settings))
        alerts.fault(
            "start",
            f"Safe mode: Kestrel only manages {', '.join(trade.plan.symbol for trade in trades)}, "
            f"until this is fixed and it is restarted: {cause}",
        )
        store = _UnsavedTrades(trades, alerts)
        broker = ExchangeBroker(exchange, clock, store, FileSwitch(home.halt_file), alerts)
        stack.push_async_callback(broker.aclose)
        report = asyncio.create_task(_report(home, settings, alerts))
        stack.push_async_callback(asyncio.wait, [report])
        stack.callback(report.cancel)
        while store.live_trades() and not stop.is_set():
            try:
                if not other_account:
                    broker.protect()
                if not (clock.synced and exchange.pause.left):
                    await clock.sync(exchange.server_time)
                if other_account:
                    key_info = await preflight.read_key_info(exchange, settings)
                    preflight.raise_problems(preflight.account_problems(other_account, key_info))
                    other_account = None
                await broker.reconcile()
            except ExchangeError as error:
                alerts.fault("venue outage", f"The exchange is failing: {error}")
            else:
                alerts.clear("venue outage")
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), LoopTiming.of(settings).reconcile)
        if not stop.is_set():
            await broker.reconcile()  # for a stop-loss or take-profit that outlived its position
            raise InputError(f"The last position is closed, and this still needs fixing: {cause}")


def _essentials(home: Home) -> Settings:
    with suppress(InputError):
        settings = load_blocks(home, {"mode", "exchange", "alerts"})
        alert_services(settings.alerts)
        return settings
    return load_blocks(home, {"mode", "exchange"})


def _read_journal(home: Home, settings: Settings) -> tuple[list[Trade], str | None]:
    """The trades to manage, and their account where the key is not yet known to be of it."""
    # A paper position loses nothing by waiting: the next start follows it through the candles.
    if settings.mode == "paper" or not home.journal.exists():
        return [], None
    with read_journal(home.journal) as database:
        preflight.raise_problems(preflight.journal_problems(settings, database))
        # By an old backup's trades, a later trade's stop-loss would be cancelled as an orphan.
        preflight.raise_problems(preflight.backup_problems(home, database))
        trades = queries.trades(database, *(state for state in TradeState if not state.final))
        known = preflight.knows_key(database, settings.exchange)
        return trades, None if known else preflight.journal_account(database)


async def _report(home: Home, settings: Settings, alerts: DaemonAlerts) -> None:
    """To systemd and to `kestrel status`, until it is cancelled."""
    started = wall_time()

    def write(stopped: bool) -> None:
        status = DaemonStatus(
            pid=os.getpid(),
            mode=settings.mode,
            started=started,
            written=wall_time(),
            stopped=stopped,
            faults=alerts.faults,
        )
        with suppress(OSError):
            write_daemon_status(home, status)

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

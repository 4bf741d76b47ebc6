"""Safe mode: where the daemon cannot start while it has open positions, it only reconciles them.

It needs only the key and the account that the home is bound to. Without a journal to go by, a
position with Kestrel's ids keeps its stop-loss or is closed. Nothing is written to the journal:
the exchange is the truth, so the next proper start books what happened meanwhile.
"""

import asyncio
import os
from contextlib import AsyncExitStack, aclosing, closing, suppress
from functools import partial

from kestrel.commands.recovery import read_recovery
from kestrel.config.home import Home, lock_home
from kestrel.config.settings import AlertSettings, Settings
from kestrel.daemon.health import report_halt
from kestrel.daemon.logs import open_alerts
from kestrel.daemon.loop import LoopTiming
from kestrel.domain.errors import ExchangeError, InputError, KestrelError
from kestrel.domain.ports import Alerts
from kestrel.domain.trade import Trade
from kestrel.exchanges.clock import ExchangeClock
from kestrel.exchanges.connect import open_exchange, open_source, shared_client_state
from kestrel.execution.binding import AccountLock
from kestrel.execution.broker import ExchangeBroker
from kestrel.execution.kill_switch import FileSwitch
from kestrel.execution.unsaved import UnsavedTrades
from kestrel.integrations.alerts import DaemonAlerts, alert_services
from kestrel.reports.daemon_status import DaemonStatus, write_daemon_status
from kestrel.reports.sentences import trade_news
from kestrel.system.clock import end_task, wall_time
from kestrel.system.systemd import notify


async def run_safe_mode(home: Home, cause: KestrelError, stop: asyncio.Event) -> None:
    """Guard positions until `stop`. Raises `cause` if there is none, InputError once all close."""
    async with AsyncExitStack() as stack:
        try:
            recovery = read_recovery(home)
            stack.enter_context(lock_home(home, 0))
            settings, binding = _with_usable_alerts(recovery.settings), recovery.binding
            # By an old backup's trades, a later trade's stop-loss would be cancelled as an orphan.
            trades = None if recovery.outdated else recovery.trades
            # A paper position loses nothing by waiting: the next start follows it by the candles.
            if settings.mode == "paper" or (trades is not None and not trades):
                raise cause
            if trades is None and binding and binding.account:
                stack.enter_context(closing(AccountLock())).take(settings, binding.account)
            parts = settings.exchange, settings.mode == "testnet"
            shared = shared_client_state()
            exchange = open_exchange(*parts, shared=shared)
            stack.push_async_callback(exchange.aclose)
        except (KestrelError, OSError):
            raise cause from None
        source = open_source(*parts, shared=shared)
        clock = ExchangeClock(await stack.enter_async_context(aclosing(source)))
        alerts = shared.limits.pause.alerts = stack.enter_context(open_alerts(home, settings))
        store = UnsavedTrades(trades or (), partial(_tell, alerts))
        switch = FileSwitch(home.halt_file, own=True)
        broker = ExchangeBroker(exchange, clock, store, switch, alerts)
        stack.push_async_callback(broker.aclose)
        confirmed = False

        async def reconcile() -> bool:
            """Whether something of Kestrel's may be open."""
            nonlocal confirmed
            try:
                if not confirmed:
                    await recovery.confirm_account(exchange)
                    confirmed = True
                broker.protect()
                if not (clock.synced and exchange.pause.left):
                    await clock.sync(exchange.server_time)
                await broker.reconcile()
            except ExchangeError as error:
                alerts.fault("venue outage", f"The exchange is failing: {error}")
                return True
            alerts.clear("venue outage")
            return bool(store.live_trades()) if trades else not broker.idle

        if trades or await reconcile():
            held = ", ".join(trade.plan.symbol for trade in trades or ())
            work = f"manages {held}" if held else "keeps its positions from going without a stop"
            until = "until this is fixed and it is restarted"
            alerts.fault("start", f"Safe mode: Kestrel only {work}, {until}: {cause}")
            report = asyncio.create_task(_report(home, settings, alerts))
            stack.push_async_callback(end_task, report)
            while await reconcile():
                with suppress(TimeoutError):
                    await asyncio.wait_for(stop.wait(), LoopTiming.of(settings).reconcile)
                    return
            await broker.reconcile()  # for a stop-loss or take-profit that outlived its position
            raise InputError(f"The last position is closed, and this still needs fixing: {cause}")
    raise cause


def _with_usable_alerts(settings: Settings) -> Settings:
    try:
        alert_services(settings.alerts)
    except InputError:
        return settings.model_copy(update={"alerts": AlertSettings()})
    return settings


async def _report(home: Home, settings: Settings, alerts: DaemonAlerts) -> None:
    """Keep systemd and `kestrel status` informed until cancelled."""
    started = wall_time()

    def write(stopped: bool) -> None:
        report_halt(home, alerts)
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


def _tell(alerts: Alerts, before: Trade, after: Trade) -> None:
    for news in () if before.state.final else trade_news(before, after):
        alerts.event(news)

"""Safe mode: where the daemon cannot start while it has open positions, it only reconciles them.

It needs only the key and the account that the home is bound to. Without a journal to go by, a
position with Kestrel's ids keeps its stop-loss or is closed. Nothing is written to the journal:
the exchange is the truth, so the next proper start books what happened meanwhile.
"""

import asyncio
import os
from contextlib import AsyncExitStack, aclosing, closing, suppress
from functools import partial

from kestrel.config.daemon_settings import AlertSettings
from kestrel.config.home import Home, lock_home
from kestrel.config.settings import Settings
from kestrel.daemon.alerts import DaemonAlerts, open_alerts, trade_news
from kestrel.daemon.health import notify, report_halt
from kestrel.daemon.loop import LoopTiming
from kestrel.domain.errors import ExchangeError, InputError, KestrelError
from kestrel.domain.ports import Alerts
from kestrel.domain.trade import Trade
from kestrel.exchanges.connect import common_to_clients, open_exchange, open_source
from kestrel.execution.broker import ExchangeBroker
from kestrel.execution.kill_switch import FileSwitch
from kestrel.execution.unsaved import UnsavedTrades
from kestrel.market.clock import ExchangeClock
from kestrel.ops.daemon_status import DaemonStatus, write_daemon_status
from kestrel.system.clock import wall_time
from kestrel.wiring.alerts import alert_services
from kestrel.wiring.binding import AccountLock
from kestrel.wiring.essentials import read_essentials


async def run_safe_mode(home: Home, cause: KestrelError, stop: asyncio.Event) -> None:
    """Until `stop`. Raises `cause` if it has nothing to manage, and InputError once all closes."""
    async with AsyncExitStack() as stack:
        try:
            essentials = read_essentials(home)
            stack.enter_context(lock_home(home, 0))
            settings, binding = _with_usable_alerts(essentials.settings), essentials.binding
            # By an old backup's trades, a later trade's stop-loss would be cancelled as an orphan.
            trades = None if essentials.outdated else essentials.trades
            # A paper position loses nothing by waiting: the next start follows it by the candles.
            if settings.mode == "paper" or (trades is not None and not trades):
                raise cause
            if trades is None and binding and binding.account:
                stack.enter_context(closing(AccountLock())).take(settings, binding.account)
            parts = settings.exchange, settings.mode == "testnet"
            common = common_to_clients()
            exchange = open_exchange(*parts, common=common)
            stack.push_async_callback(exchange.aclose)
        except (KestrelError, OSError):
            raise cause from None
        source = open_source(*parts, common=common)
        clock = ExchangeClock(await stack.enter_async_context(aclosing(source)))
        alerts = common.allowance.pause.alerts = stack.enter_context(open_alerts(home, settings))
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
                    await essentials.confirm_account(exchange)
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
            stack.push_async_callback(asyncio.wait, [report])
            stack.callback(report.cancel)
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
    """To systemd and to `kestrel status`, until it is cancelled."""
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

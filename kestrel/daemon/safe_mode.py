"""Safe mode: where the daemon cannot start while it has open positions, it only reconciles them.

It needs only the key and the account that the home is bound to. Without a journal to go by, a
position with Kestrel's ids keeps its stop-loss or is closed. Only signals go into the journal:
the exchange is the truth, so the next proper start books what happened meanwhile.
"""

import asyncio
import os
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial

from loguru import logger

from kestrel.commands.stand_in import open_stand_in, read_market, read_recovery
from kestrel.config.home import Home, lock_home
from kestrel.config.settings import AlertSettings, Settings
from kestrel.daemon.health import report_halt
from kestrel.daemon.logs import open_alerts
from kestrel.daemon.loop import LoopTiming
from kestrel.daemon.supervisor import Supervisor
from kestrel.domain.errors import ExchangeError, InputError, KestrelError
from kestrel.domain.setup import Setup
from kestrel.domain.signal import OutsideSignal
from kestrel.domain.trade import Exit
from kestrel.engine.depth import HistoryDepth
from kestrel.exchanges.clock import ExchangeClock
from kestrel.execution.binding import lock_account
from kestrel.execution.broker import ExchangeBroker
from kestrel.execution.preflight import BareBroker, heed_requests
from kestrel.integrations.alerts import DaemonAlerts, alert_services
from kestrel.integrations.mqtt.link import MqttLink
from kestrel.integrations.notices import JournalAlerts
from kestrel.journal.database import read_journal
from kestrel.journal.queries import engine_state, last_rule_book
from kestrel.reports.daemon_status import DaemonStatus, write_daemon_status
from kestrel.scanner.evaluation import Scope
from kestrel.scanner.exit_signals import ExitSignals, rests_on_own_candles
from kestrel.signals.gate import Gatekeeper
from kestrel.signals.inbox import JournalSignals
from kestrel.signals.intake import Intake
from kestrel.signals.send import held_setups
from kestrel.system.clock import wall_time
from kestrel.system.systemd import notify
from kestrel.web.webhook import Webhook
from kestrel.wiring.journal import memory_journal
from kestrel.wiring.trading import Trading

_LOOK_SECONDS, _LOCK_WAIT_MS = 0.1, 50


async def run_safe_mode(home: Home, cause: KestrelError, stop: asyncio.Event) -> None:
    """Guard positions until `stop`. Raises `cause` if there is none, InputError once all close."""
    async with AsyncExitStack() as stack:
        try:
            recovery = read_recovery(home)
            stack.enter_context(lock_home(home, 0))
            settings, binding, trades = recovery.settings, recovery.binding, recovery.trades
            # A paper position loses nothing by waiting: the next start follows it by the candles.
            if settings.mode == "paper" or (trades is not None and not trades):
                raise cause
            if trades is None and binding and binding.account:
                stack.enter_context(lock_account(settings, binding.account))
            try:
                alert_services(settings.alerts)
            except InputError:
                settings = settings.model_copy(update={"alerts": AlertSettings()})
            alerts = stack.enter_context(open_alerts(home, settings))
            journal = stack.enter_context(memory_journal(trades or (), alerts))
            opening = open_stand_in(home, settings, journal, alerts)
            parts, executor = await stack.enter_async_context(opening)
        except (KestrelError, OSError):
            raise cause from None
        journal.listeners.append(JournalAlerts(alerts, journal.database, 0))
        exchange, clock, broker = parts.exchange, parts.clock, parts.broker
        assert exchange
        assert isinstance(broker, ExchangeBroker)
        supervisor, confirmed, pause = Supervisor(alerts), False, LoopTiming.of(settings).reconcile
        ended: Callable[[], list[Setup]] = list
        follow_exits: Callable[[], Awaitable[None]] | None = None
        if trades:  # Without the journal, no position has a known strategy.
            with supervisor.guard("taking signals"):
                ended = _take_signals(home, settings, clock, alerts, supervisor, stack)
            with supervisor.guard("reading exit conditions"):
                follow_exits = _exit_conditions(home, parts, broker)
        stack.push_async_callback(supervisor.aclose)

        def close_on_signals() -> None:
            for setup in ended():
                logger.info("A signal of {} closes {}.", setup.strategy, setup.symbol)
                broker.begin_closing(setup.symbol, Exit.SIGNAL, setup.id)

        async def reconcile() -> bool:
            """Reconcile once, and say whether something of Kestrel's may be open."""
            nonlocal confirmed
            try:
                if not confirmed:
                    await recovery.confirm_account(exchange)
                    confirmed = True
                    supervisor.keep("the operator's commands", executor.run)
                    if follow_exits:  # It reads the contracts too.
                        supervisor.every(pause, "exit conditions", follow_exits)
                    else:
                        contracts = partial(read_market, parts, journal)
                        supervisor.keep("reading the contracts", contracts)
                    supervisor.every(_LOOK_SECONDS, "closing on a signal", close_on_signals)
                    supervisor.every(pause, "exits by roi", executor.exits.watch_roi)
                broker.protect()
                heed_requests(broker, home, journal)
                if not (clock.synced and exchange.pause.left):
                    await clock.sync(exchange.server_time)
                await broker.reconcile()
            except ExchangeError as error:
                alerts.fault("venue outage", f"The exchange is failing: {error}")
                return True
            alerts.clear("venue outage")
            return bool(journal.live_trades()) if trades else not broker.idle

        if trades or await reconcile():
            held = ", ".join(trade.plan.symbol for trade in trades or ())
            work = f"manages {held}" if held else "keeps its positions from going without a stop"
            until = (
                "with no exit rule, and no exit condition that reads other coins, funding or "
                "facts, until this is fixed and it is restarted"
            )
            alerts.fault("start", f"Safe mode: Kestrel only {work}, {until}: {cause}")
            supervisor.keep("reporting", partial(_report, home, settings, alerts))
            while await reconcile():
                with suppress(TimeoutError):
                    await asyncio.wait_for(stop.wait(), pause)
                    return
            raise InputError(f"The last position is closed, and this still needs fixing: {cause}")
    raise cause


def _exit_conditions(
    home: Home, parts: Trading[BareBroker], broker: ExchangeBroker
) -> Callable[[], Awaitable[None]] | None:
    """A job that closes each position whose exit condition has held, if any has one.

    With no universe and no facts, only a condition on the position's own candles can be judged.
    """
    with read_journal(home.journal, _LOCK_WAIT_MS) as database:
        held, book = held_setups(database), last_rule_book(database)
        last_cycle = engine_state(database).last_cycle
    if not (book and (own := list(filter(rests_on_own_candles, held)))):
        return None
    market, symbols = parts.market, {setup.symbol for setup in held}
    depth, read_to = HistoryDepth(market, own, last_cycle), 0
    signals = ExitSignals(partial(Scope, book.playbooks, (), None, market.history), last_cycle)

    async def follow() -> None:
        nonlocal read_to
        close = parts.clock.now() // market.timeframe * market.timeframe
        if parts.clock.synced and close > read_to:
            await depth.advance(close, book.playbooks, symbols, {})
            read_to = close
        times = signals.first(own)
        for setup in own:
            if setup.id in times:
                broker.begin_closing(setup.symbol, Exit.SIGNAL, setup.id)

    return follow


def _take_signals(
    home: Home,
    settings: Settings,
    clock: ExchangeClock,
    alerts: DaemonAlerts,
    supervisor: Supervisor,
    stack: AsyncExitStack,
) -> Callable[[], list[Setup]]:
    """Open the ways in. Returns a function that lists the positions which new signals end."""
    database = stack.enter_context(read_journal(home.journal, _LOCK_WAIT_MS))
    held, book, unended = held_setups(database), last_rule_book(database), deque[OutsideSignal]()
    inbox = JournalSignals(database)
    intake = Intake(
        journal=database,
        clock=clock,
        strategies=lambda: book.signals.strategies if book else {},
        held=lambda: {setup.symbol for setup in held},
        on_unstored=unended.append,
        safe_mode=True,
    )
    stack.callback(intake.close)
    if settings.webhook.port:
        gate = Gatekeeper(intake)
        supervisor.keep("the webhook", lambda: Webhook(settings.webhook, gate, alerts).run())
    if settings.mqtt.host:
        supervisor.keep("MQTT", lambda: MqttLink(settings, home, database, alerts, intake).run())

    def ended() -> list[Setup]:
        with supervisor.guard("reading signals"):
            unended.extend(each.signal for each in inbox.arrived(None) if each.signal)
        signals = [unended.popleft() for _ in range(len(unended))]
        return [setup for setup in held if any(each.ends_setup(setup) for each in signals)]

    return ended


async def _report(home: Home, settings: Settings, alerts: DaemonAlerts) -> None:
    """Keep systemd and `kestrel status` informed until cancelled."""
    now = wall_time()
    status = DaemonStatus(pid=os.getpid(), mode=settings.mode, started=now, written=now)

    def write(stopped: bool) -> None:
        report_halt(home, alerts)
        news = {"written": wall_time(), "faults": alerts.faults}
        news |= {"stopped": stopped, "safe_mode": not stopped}
        with suppress(OSError):
            write_daemon_status(home, status.model_copy(update=news))

    with suppress(OSError):
        home.start_marker.unlink()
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

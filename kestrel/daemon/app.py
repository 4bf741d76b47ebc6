"""Assembles the daemon, starts its work and stops it in order.

Whatever the operator has to fix is found before the first order can be sent, and leaves no open
position to itself. After that, nothing but a signal ends it.
"""

import asyncio
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from dataclasses import dataclass
from functools import partial

from loguru import logger

from kestrel.checks.audit import audit_gate
from kestrel.commands.approval import Approvals
from kestrel.commands.executor import CommandExecutor
from kestrel.config.home import Home, lock_home
from kestrel.config.reload import RuleReloader
from kestrel.config.settings import Settings, load_blocks, load_settings
from kestrel.context.live import LiveContext
from kestrel.daemon.health import HealthReporter, keep_beating
from kestrel.daemon.logs import open_alerts
from kestrel.daemon.loop import Loop, LoopTiming
from kestrel.daemon.safe_mode import run_safe_mode
from kestrel.daemon.supervisor import Supervisor
from kestrel.domain.errors import KestrelError
from kestrel.domain.ports import World
from kestrel.domain.times import SECOND, parse_span
from kestrel.engine.learning import Learning
from kestrel.engine.session import build_session
from kestrel.engine.shadows import ShadowRunner
from kestrel.exchanges.clock import ExchangeClock
from kestrel.execution.kill_switch import HaltSwitch
from kestrel.execution.preflight import PreflightBroker, check_home
from kestrel.integrations.alerts import DaemonAlerts
from kestrel.integrations.digest import Digest
from kestrel.integrations.failure_alert import mark_started
from kestrel.integrations.mqtt.link import MqttLink
from kestrel.integrations.notices import BlockedWatch, HaltAlerts, JournalAlerts
from kestrel.integrations.stamper import Stamper
from kestrel.integrations.telegram.bot import Bot
from kestrel.journal.database import Database
from kestrel.journal.journal import Journal
from kestrel.journal.notes import JournalNotes
from kestrel.journal.queries import last_rule_book
from kestrel.publiclog.delay import DAEMONS_DELAY
from kestrel.reports.charts import ChartCandles
from kestrel.reports.scores import catch_up_scores
from kestrel.reports.views import Escalation, waiting
from kestrel.rules.book import RuleBook
from kestrel.rules.warnings import warning_lines
from kestrel.signals.intake import Intake
from kestrel.signals.runner import SignalRunner
from kestrel.signals.silence import SilenceWatch
from kestrel.system.systemd import notify
from kestrel.web.webhook import Webhook
from kestrel.wiring.advisor import (
    daily_budget,
    open_daily_advisor,
    open_learning,
    open_shadows,
    why_off,
)
from kestrel.wiring.journal import home_journal
from kestrel.wiring.trading import Trading, open_trading

# A write that meets another process's lock blocks the event loop, exits included, for this long.
_LOCK_WAIT_MS = 50
_STRAY = "a position with Kestrel's ids is not in the journal"


@dataclass(frozen=True, slots=True)
class Daemon:
    home: Home
    settings: Settings
    loop: Loop
    journal: Journal
    rules: RuleReloader
    alerts: DaemonAlerts
    learning: Learning | None
    context: LiveContext
    commands: CommandExecutor

    def reload(self) -> None:
        with self.loop.supervisor.guard("reloading the rules"):
            in_force = self.rules.refresh(force=True).hash
            logger.info("SIGHUP: rules {} are in force. Settings need a restart.", in_force[:12])


async def run_daemon(home: Home) -> None:
    """Run the daemon until SIGTERM or SIGINT."""
    events, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        events.add_signal_handler(number, stop.set)
    try:
        async with open_daemon(home, load_settings(home)) as daemon:
            events.add_signal_handler(signal.SIGHUP, daemon.reload)
            await stop.wait()
    except KestrelError as error:
        if stop.is_set():
            raise
        await run_safe_mode(home, error, stop)


@asynccontextmanager
async def open_daemon(
    home: Home,
    settings: Settings,
    timing: LoopTiming | None = None,
    trading: Callable[..., AbstractAsyncContextManager[Trading[PreflightBroker]]] = open_trading,
) -> AsyncIterator[Daemon]:
    """The daemon runs while the block does."""
    home.prepare()
    with (
        lock_home(home),
        open_alerts(home, settings) as alerts,
        closing(Database(home.journal, _LOCK_WAIT_MS)) as database,
    ):
        database.watch_file()
        check_home(settings, home, database)
        _share_delay(home, settings, database)
        journal = home_journal(home, database, settings.mode, alerts)
        journal.listeners.append(JournalAlerts(alerts, database, settings.approval.within))
        journal.listeners.append(BlockedWatch.resumed(alerts, database))
        journal.listeners.append(SilenceWatch(journal, alerts))
        rules = _open_rules(home, settings, journal, alerts)
        switch = HaltSwitch(home.halt_file, own=True)
        switch.holds.append(lambda: "the rules are refused" if rules.standing_in else None)
        notes = JournalNotes(database)
        async with (
            trading(settings, home, journal, switch, alerts, notes.add) as exchange,
            open_daily_advisor(
                settings.advisor, home, database, exchange.clock, alerts, settings.reader
            ) as advisor,
        ):
            # It may be that another home is trading this account.
            switch.holds.append(lambda: _STRAY if exchange.broker.broker.has_stray else None)
            context = LiveContext(
                settings.context,
                home.root,
                database,
                clock=exchange.clock,
                market=exchange.market,
                source=exchange.source,
                universe=exchange.universe,
                alerts=alerts,
            )
            world = World(
                clock=exchange.clock,
                market=exchange.market,
                notes=notes,
                facts=context.facts,
                news=context.news,
                alerts=alerts,
            )
            learning = open_learning(settings, advisor, database, world)
            session = build_session(
                world,
                terms=settings.paper,
                advisor=advisor,
                journal=journal,
                switch=switch,
                broker=exchange.broker,
                transfers=exchange.exchange,
                lessons=learning.library if learning else None,
            )
            timing = timing or LoopTiming.of(settings)
            loop = Loop(session, exchange.clock.sync, rules.refresh, Supervisor(alerts), timing)
            approvals = Approvals(session, lambda: rules.book, settings.approval.within)
            executor = CommandExecutor(
                home, switch, exchange.broker, session.exits, approvals.answer
            )
            parts = loop, journal, rules, alerts, learning, context, executor
            daemon = Daemon(home, settings, *parts)
            async with _running(daemon, exchange.clock):
                yield daemon


def _share_delay(home: Home, settings: Settings, database: Database) -> None:
    """Pass on a delay that is not in the file, as the feed cannot see this environment."""
    delay, in_file = settings.feed.delay, load_blocks(home, {"feed"}, {}).feed.delay
    seconds = f"{parse_span(delay) // SECOND}" if delay and delay != in_file else ""
    if seconds != (database.get_property(DAEMONS_DELAY) or ""):
        database.set_property(DAEMONS_DELAY, seconds)
        database.commit()


def _open_rules(
    home: Home, settings: Settings, journal: Journal, alerts: DaemonAlerts
) -> RuleReloader:
    gate = audit_gate(settings, home, journal.database, alerts)

    def admit(book: RuleBook) -> None:
        book.playbooks.require_fit(parse_span(settings.exchange.timeframe))
        if settings.mode == "live":
            gate(book)
        if lines := warning_lines(book, live=settings.mode == "live"):
            alerts.event(f"Check the rules. {'. '.join(lines)}")

    stand_in = partial(last_rule_book, journal.database) if journal.live_trades() else lambda: None
    return RuleReloader(home.rules, alerts, admit, stand_in=stand_in)


@asynccontextmanager
async def _running(daemon: Daemon, clock: ExchangeClock) -> AsyncIterator[None]:
    home, settings, loop, journal = daemon.home, daemon.settings, daemon.loop, daemon.journal
    # With a backtest's fills there is no price but a close's, so a signal waits for one.
    at_closes = settings.mode == "paper" and settings.paper.fills == "next_open"
    signals = SignalRunner(
        loop.session,
        lambda: daemon.rules.book,
        loop.supervisor.guard,
        clock=clock,
        at_closes=at_closes,
        retry_seconds=loop.timing.housekeeping,
    )
    with (
        closing(
            HealthReporter(home, settings, loop, daemon.rules, journal, daemon.alerts)
        ) as health,
        closing(signals.open_intake()) as intake,
    ):
        try:
            _start_side_work(daemon, signals, intake)
            loop.start(after_cycle=health.refresh)
            health.start()
            _log_start(daemon, health)
            mark_started(home, daemon.alerts)
            notify(READY=1)
            yield
        finally:
            notify(STOPPING=1)
            logger.info("Stopping.")
            await asyncio.gather(signals.stop(), loop.stop())
            await loop.supervisor.aclose()
            _log_shutdown(journal, settings.mode)


def _start_side_work(daemon: Daemon, signals: SignalRunner, intake: Intake) -> None:
    """None of it can stop trading: the supervisor reports what fails, and runs it again."""
    settings, loop, journal = daemon.settings, daemon.loop, daemon.journal
    rules, alerts = daemon.rules, daemon.alerts
    supervisor, pause = loop.supervisor, loop.timing.housekeeping
    if settings.webhook.port:
        webhook = Webhook(settings.webhook, signals.open_gate(intake), alerts)
        supervisor.keep("the webhook", webhook.run)
    supervisor.keep("acting on signals", signals.run)
    switch, commands = HaltSwitch(daemon.home.halt_file), daemon.commands
    supervisor.keep("the operator's commands", commands.run)
    supervisor.every(pause, "telling of a halt", HaltAlerts(switch, journal.database, alerts).look)
    if settings.telegram.chat:
        clock, within = loop.session.world.clock, settings.approval.within

        def escalations() -> list[Escalation]:
            return waiting(journal.database, clock.now(), within)

        bot = Bot(settings.telegram, daemon.home, commands, alerts, escalations, pause)
        supervisor.keep("Telegram", bot.run)
    if settings.mode != "paper":  # A dry run finds them in its candles.
        supervisor.every(loop.timing.reconcile, "exits by roi", loop.session.exits.watch_roi)
        supervisor.every(pause, "the exit rules", loop.apply_exit_rules)
    alarms = loop.session.alarms
    supervisor.every(pause, "alarms in notes", lambda: alarms.check_notes(rules.book))
    supervisor.every(5 * pause, "alarms in the news", lambda: alarms.check_news(rules.book))
    supervisor.every(pause, "saving the journal", journal.save)
    supervisor.keep("scoring earlier setups", partial(_score_earlier, daemon))
    supervisor.every(pause, "watching the rules", rules.refresh)
    supervisor.every(pause, "settling alerts", alerts.settle)
    digest, cycles = Digest(journal, alerts), loop.cycles
    supervisor.every(
        pause, "the daily digest", lambda: digest.send_if_due(cycles.last_close, cycles.missed)
    )
    supervisor.every(pause, "tidying the context", daemon.context.tidy)
    charts = ChartCandles(daemon.home.candles, loop.session)
    supervisor.every(pause, "keeping candles for charts", charts.save)
    for name, read in daemon.context.poller.jobs():
        supervisor.keep(name, read)
    if daemon.learning:
        supervisor.keep("the learner", partial(daemon.learning.run, pause=5 * loop.timing.poll))
    if settings.shadows:
        supervisor.keep(
            "the shadows",
            partial(_ask_shadows, daemon, ShadowRunner(loop.session, supervisor.guard)),
        )
    if url := settings.alerts.heartbeat_url:
        beat = url.get_secret_value(), settings.alerts.heartbeat_seconds
        supervisor.keep("the heartbeat", partial(keep_beating, *beat, loop.deadlines, alerts))
    if settings.stamps.url:
        stamper = Stamper(settings.stamps, daemon.home, journal.database, alerts)
        supervisor.keep("time-stamping", partial(stamper.run, pause))
    if settings.mqtt.host:
        link = MqttLink(settings, daemon.home, journal.database, alerts, intake)
        journal.listeners.append(link)
        supervisor.keep("MQTT", link.run)


async def _score_earlier(daemon: Daemon) -> None:
    """It only makes reports quicker, so the first cycle goes before it."""
    await asyncio.sleep(10 * daemon.loop.timing.housekeeping)
    await catch_up_scores(daemon.journal.database)


async def _ask_shadows(daemon: Daemon, runner: ShadowRunner) -> None:
    loop, database = daemon.loop, daemon.journal.database
    step = loop.session.world.market.timeframe
    async with open_shadows(
        daemon.settings, daemon.home, lambda name, own: daily_budget(own, database, name)
    ) as shadows:
        await runner.run(
            shadows, lambda: loop.cycles.last_close + step, loop.book, loop.timing.housekeeping
        )


def _log_start(daemon: Daemon, health: HealthReporter) -> None:
    settings = daemon.settings
    exchange, advisor = settings.exchange, settings.advisor
    logger.info(
        "Kestrel runs in {} mode on {}, {} candles, advised by {}. Home: {}",
        settings.mode,
        exchange.id,
        exchange.timeframe,
        "the rubric (no model)" if advisor.provider == "rubric" else advisor.model,
        daemon.home.root.resolve(),
    )
    if not daemon.learning:
        logger.info("{}", why_off(settings))
    if url := health.monitor.url:
        logger.info("Health and metrics: {0}/healthz, {0}/metrics", url)


def _log_shutdown(journal: Journal, mode: str) -> None:
    if not journal.save():
        logger.error("The journal's last changes are lost. The next start asks the exchange.")
    for trade in journal.live_trades():
        if trade.state.pending:
            logger.warning("{}: order status unknown. Check the exchange.", trade.plan.symbol)
        else:
            stop = (
                "is followed from the next start" if mode == "paper" else "is left on the exchange"
            )
            logger.info("{} stays open, and its stop {}.", trade.plan.symbol, stop)
    logger.info("Stopped.")

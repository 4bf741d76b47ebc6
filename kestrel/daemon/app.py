"""Assembles the daemon, starts its work and stops it in order.

Whatever the operator has to fix is found before the first order can be sent, and leaves no open
position to itself. After that, nothing but a signal ends it.
"""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from dataclasses import dataclass
from functools import partial

from loguru import logger

from kestrel.config.home import Home, lock_home
from kestrel.config.reload import RuleReloader
from kestrel.config.settings import Settings, load_settings
from kestrel.daemon.alerts import DaemonAlerts, forget_failure, open_alerts
from kestrel.daemon.blocked import BlockedWatch
from kestrel.daemon.commands import CommandRunner
from kestrel.daemon.context import LiveContext
from kestrel.daemon.digest import Digest
from kestrel.daemon.health import HealthReporter, keep_beating, notify
from kestrel.daemon.journal_alerts import HaltAlerts, JournalAlerts
from kestrel.daemon.loop import Loop, LoopTiming
from kestrel.daemon.mqtt import MqttLink
from kestrel.daemon.safe_mode import run_safe_mode
from kestrel.daemon.shadows import ShadowRunner
from kestrel.daemon.signals import SignalRunner
from kestrel.daemon.stamper import Stamper
from kestrel.daemon.supervisor import Supervisor
from kestrel.daemon.telegram.bot import run_telegram
from kestrel.daemon.webhook import Webhook
from kestrel.domain.errors import KestrelError
from kestrel.domain.times import parse_span
from kestrel.engine.session import build_session
from kestrel.execution.kill_switch import FileSwitch
from kestrel.journal.database import Database
from kestrel.journal.journal import Journal
from kestrel.journal.notes import JournalNotes
from kestrel.journal.queries import last_rule_book
from kestrel.ops.fills import ExitRecorder
from kestrel.ops.steering import Steering
from kestrel.publiclog.keys import load_signer
from kestrel.rules.book import RuleBook
from kestrel.rules.doubts import doubt_lines
from kestrel.wiring.advisor import open_daily_advisor
from kestrel.wiring.audit_gate import audit_gate
from kestrel.wiring.charts import ChartCandles
from kestrel.wiring.lessons import Learning, open_learning, why_off
from kestrel.wiring.preflight import check_home
from kestrel.wiring.trading import Trading, open_trading

# A write that meets another process's lock blocks the event loop, exits included, for this long.
_LOCK_WAIT_MS = 50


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

    def reload(self) -> None:
        with self.loop.supervisor.guard("reloading the rules"):
            in_force = self.rules.refresh(force=True).hash
            logger.info("SIGHUP: rules {} are in force. Settings need a restart.", in_force[:12])


@dataclass(frozen=True, slots=True)
class _Switch:
    """Also halts entries while the rules are only a stand-in, or a position is unaccounted for."""

    file: FileSwitch
    rules: RuleReloader
    alerts: DaemonAlerts

    def reason(self) -> str | None:
        # The limits cannot count it, and it may be that another home is trading this account.
        if any(key.startswith("stray:") for key in self.alerts.faults):
            return self.file.reason() or "a position with Kestrel's ids is not in the journal"
        return self.file.reason() or ("the rules are refused" if self.rules.standing_in else None)

    def halt(self, reason: str) -> None:
        self.file.halt(reason)


async def run_daemon(home: Home) -> None:
    """Until SIGTERM or SIGINT."""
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
    trading: Callable[..., AbstractAsyncContextManager[Trading]] = open_trading,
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
        sign = load_signer(home.signing_key, home.public_key)
        journal = Journal(database, home.public_log, settings.mode, sign, alerts)
        journal.listeners.append(JournalAlerts(alerts, database, settings.approval.within))
        journal.listeners.append(BlockedWatch.resumed(alerts, database))
        rules = _open_rules(home, settings, journal, alerts)
        switch = _Switch(FileSwitch(home.halt_file, own=True), rules, alerts)
        notes = JournalNotes(database)
        async with (
            trading(settings, home, journal, switch, alerts, notes.add) as exchange,
            open_daily_advisor(settings.advisor, home, database, exchange.clock, alerts) as advisor,
        ):
            clock, market = exchange.clock, exchange.market
            journal.listeners.append(ExitRecorder(database, clock))
            context = LiveContext(settings.context, home.root, database, exchange, alerts)
            edges = clock, market, notes, alerts, context.facts, context.news
            learning = open_learning(settings, advisor, database, *edges)
            parts = settings.paper, clock, market, advisor, journal, switch, alerts
            lessons = learning.library if learning else None
            session = build_session(
                *parts,
                broker=exchange.broker,
                transfers=exchange.transfers,
                notes=notes,
                lessons=lessons,
                facts=context.facts,
                news=context.news,
            )
            timing = timing or LoopTiming.of(settings)
            loop = Loop(session, clock.sync, rules.refresh, Supervisor(alerts), timing)
            daemon = Daemon(home, settings, loop, journal, rules, alerts, learning, context)
            async with _running(daemon):
                yield daemon


def _open_rules(
    home: Home, settings: Settings, journal: Journal, alerts: DaemonAlerts
) -> RuleReloader:
    gate = audit_gate(settings.advisor, home, journal.database, alerts)

    def admit(book: RuleBook) -> None:
        book.playbooks.require_fit(parse_span(settings.exchange.timeframe))
        if settings.mode == "live":
            gate(book)
        if lines := doubt_lines(book):
            alerts.event("\n".join(("Check the rules:", *lines)))

    stand_in = partial(last_rule_book, journal.database) if journal.live_trades() else lambda: None
    return RuleReloader(home.rules, alerts, admit, stand_in=stand_in)


@asynccontextmanager
async def _running(daemon: Daemon) -> AsyncIterator[None]:
    home, settings, loop, journal = daemon.home, daemon.settings, daemon.loop, daemon.journal
    # With a backtest's fills there is no price but a close's, so a signal waits for one.
    at_closes = settings.mode == "paper" and settings.paper.fills == "next_open"
    signals = SignalRunner(loop, lambda: daemon.rules.book, at_closes)
    with closing(
        HealthReporter(home, settings, loop, daemon.rules, journal, daemon.alerts)
    ) as health:
        try:
            _start_side_work(daemon, signals)
            loop.start(after_cycle=health.refresh)
            health.start()
            _log_start(daemon, health)
            forget_failure(home)
            notify(READY=1)
            yield
        finally:
            notify(STOPPING=1)
            logger.info("Stopping.")
            await asyncio.gather(signals.stop(), loop.stop())
            await loop.supervisor.aclose()
            _log_shutdown(journal, settings.mode)


def _start_side_work(daemon: Daemon, signals: SignalRunner) -> None:
    """None of it can stop trading: the supervisor reports what fails, and runs it again."""
    settings, loop, journal = daemon.settings, daemon.loop, daemon.journal
    rules, alerts = daemon.rules, daemon.alerts
    supervisor, pause = loop.supervisor, loop.timing.housekeeping
    if settings.webhook.port:
        supervisor.keep("the webhook", Webhook(settings.webhook, daemon.home, signals.receive).run)
    supervisor.keep("acting on signals", signals.run)
    switch = FileSwitch(daemon.home.halt_file)
    steering = Steering(loop.session, switch, lambda: rules.book, settings.approval.within)
    supervisor.keep("the operator's commands", CommandRunner(daemon.home, loop, steering).run)
    supervisor.every(pause, "telling of a halt", HaltAlerts(switch, journal.database, alerts).look)
    if settings.telegram.chat:
        telegram = partial(run_telegram, settings.telegram, daemon.home, alerts, pause)
        supervisor.keep("Telegram", telegram)
    alarms = loop.session.alarms
    supervisor.every(pause, "alarms in notes", lambda: alarms.check_notes(rules.book))
    supervisor.every(5 * pause, "alarms in the news", lambda: alarms.check_news(rules.book))
    supervisor.every(pause, "saving the journal", journal.save)
    supervisor.every(pause, "watching the rules", rules.refresh)
    supervisor.every(pause, "settling alerts", alerts.settle)
    supervisor.every(pause, "the daily digest", Digest(loop, alerts).send_if_due)
    supervisor.every(pause, "tidying the context", daemon.context.tidy)
    charts = ChartCandles(daemon.home.candles, loop.session)
    supervisor.every(pause, "keeping candles for charts", charts.save)
    for name, read in daemon.context.sources():
        supervisor.keep(name, read)
    if daemon.learning:
        supervisor.keep("the learner", partial(daemon.learning.run, pause=5 * loop.timing.poll))
    if settings.shadows:
        supervisor.keep("the shadows", ShadowRunner(settings, daemon.home, loop).run)
    if url := settings.alerts.heartbeat_url:
        beat = url.get_secret_value(), settings.alerts.heartbeat_seconds
        supervisor.keep("the heartbeat", partial(keep_beating, *beat, loop.deadlines, alerts))
    if settings.stamps.url:
        stamper = Stamper(settings.stamps, daemon.home, journal.database, alerts)
        supervisor.keep("time-stamping", partial(stamper.run, pause))
    if settings.mqtt.host:
        link = MqttLink(settings, daemon.home, journal.database, alerts, signals.receive)
        journal.listeners.append(link)
        supervisor.keep("MQTT", partial(link.run, loop.session.engine.clock))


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
    if "KESTREL_FEED__DELAY" in os.environ:
        logger.warning("Put feed.delay in config/kestrel.yaml, so that the feed obeys it too.")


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

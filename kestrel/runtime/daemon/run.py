"""Assembles the daemon, starts its work and stops it in order.

Whatever the operator has to mend is found before the first order can be sent, and leaves no open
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

from kestrel.domain.errors import KestrelError
from kestrel.execution.switch import FileSwitch
from kestrel.journal.database import Database
from kestrel.journal.keys import load_signer
from kestrel.journal.notes import JournalNotes
from kestrel.journal.reading import last_rule_book
from kestrel.runtime.advising import open_daily_advisor
from kestrel.runtime.audit_gate import audit_gate
from kestrel.runtime.daemon.alerting import DaemonAlerts
from kestrel.runtime.daemon.digest import Digest
from kestrel.runtime.daemon.heartbeat import keep_beating
from kestrel.runtime.daemon.keeper import keep_positions
from kestrel.runtime.daemon.loop import Loop, Pace
from kestrel.runtime.daemon.mqtt import MqttLink
from kestrel.runtime.daemon.supervisor import Supervisor
from kestrel.runtime.daemon.systemd import notify
from kestrel.runtime.daemon.telling import TellingJournal
from kestrel.runtime.daemon.voice import forget_failure, open_voice
from kestrel.runtime.daemon.watch import SelfWatch
from kestrel.runtime.desk import build_desk
from kestrel.runtime.home import Home
from kestrel.runtime.learning import Learning, open_learning, why_off
from kestrel.runtime.lock import lock_home
from kestrel.runtime.rules.reload import RuleWatcher
from kestrel.runtime.settings import Settings, load_settings
from kestrel.runtime.trading.guards import check_home
from kestrel.runtime.trading.wiring import Trading, open_trading

# A write that meets another process's lock blocks the event loop, exits included, for this long.
_LOCK_WAIT_MS = 50


@dataclass(frozen=True, slots=True)
class Daemon:
    home: Home
    settings: Settings
    loop: Loop
    journal: TellingJournal
    rules: RuleWatcher
    alerts: DaemonAlerts
    learning: Learning | None

    def reload(self) -> None:
        with self.loop.supervisor.guard("reloading the rules"):
            in_force = self.rules.refresh(force=True).hash
            logger.info("SIGHUP: rules {} are in force. Settings need a restart.", in_force[:12])


@dataclass(frozen=True, slots=True)
class _Switch:
    """Also halts entries while the rules are only a stand-in."""

    file: FileSwitch
    rules: RuleWatcher

    def reason(self) -> str | None:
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
        await keep_positions(home, error, stop)


@asynccontextmanager
async def open_daemon(
    home: Home,
    settings: Settings,
    pace: Pace | None = None,
    trading: Callable[..., AbstractAsyncContextManager[Trading]] = open_trading,
) -> AsyncIterator[Daemon]:
    """The daemon runs while the block does."""
    home.prepare()
    with (
        lock_home(home),
        open_voice(home, settings) as alerts,
        closing(Database(home.journal, _LOCK_WAIT_MS)) as database,
    ):
        check_home(settings, home, database)
        sign = load_signer(home.signing_key, home.public_key)
        journal = TellingJournal(database, home.public_log, settings.mode, sign, alerts)
        rules = _open_rules(home, settings, journal, alerts)
        switch, notes = _Switch(FileSwitch(home.halt_file), rules), JournalNotes(database)
        async with (
            trading(settings, home, journal, switch, alerts, notes.add) as venue,
            open_daily_advisor(settings.advisor, home, database, venue.clock, alerts) as advisor,
        ):
            clock, market = venue.clock, venue.market
            learning = open_learning(settings, advisor, database, clock, market, notes, alerts)
            parts = settings.paper, clock, market, advisor, journal, switch, alerts
            lessons = learning.library if learning else None
            desk = build_desk(*parts, broker=venue.broker, notes=notes, lessons=lessons)
            pace = pace or Pace.of(settings)
            loop = Loop(desk, clock.sync, rules.refresh, Supervisor(alerts), pace)
            daemon = Daemon(home, settings, loop, journal, rules, alerts, learning)
            async with _running(daemon):
                yield daemon


def _open_rules(
    home: Home, settings: Settings, journal: TellingJournal, alerts: DaemonAlerts
) -> RuleWatcher:
    gate = audit_gate(settings.advisor, home, journal.database, alerts)
    admit = gate if settings.mode == "live" else lambda _: None
    stand_in = partial(last_rule_book, journal.database) if journal.live_trades() else lambda: None
    return RuleWatcher(home.rules, alerts, admit, stand_in=stand_in)


@asynccontextmanager
async def _running(daemon: Daemon) -> AsyncIterator[None]:
    home, settings, loop, journal = daemon.home, daemon.settings, daemon.loop, daemon.journal
    with closing(SelfWatch(home, settings, loop, daemon.rules, journal, daemon.alerts)) as watch:
        try:
            _start_side_work(daemon)
            loop.start(after_cycle=watch.refresh)
            watch.start()
            _greet(daemon, watch)
            forget_failure(home)
            notify(READY=1)
            yield
        finally:
            notify(STOPPING=1)
            logger.info("Stopping.")
            await loop.stop()
            await loop.supervisor.aclose()
            _take_leave(journal, settings.mode)


def _start_side_work(daemon: Daemon) -> None:
    """None of it can stop trading: the supervisor reports what fails, and runs it again."""
    settings, loop, journal = daemon.settings, daemon.loop, daemon.journal
    rules, alerts = daemon.rules, daemon.alerts
    supervisor, pause = loop.supervisor, loop.pace.housekeeping
    supervisor.every(pause, "saving the journal", journal.save)
    supervisor.every(pause, "watching the rules", rules.refresh)
    supervisor.every(pause, "settling alerts", alerts.settle)
    supervisor.every(pause, "the daily digest", Digest(loop, alerts).send_if_due)
    if daemon.learning:
        supervisor.keep("the learner", partial(daemon.learning.run, pause=5 * loop.pace.poll))
    if url := settings.alerts.heartbeat_url:
        beat = url.get_secret_value(), settings.alerts.heartbeat_seconds
        supervisor.keep("the heartbeat", partial(keep_beating, *beat, loop.deadlines, alerts))
    if settings.mqtt.host:
        link = MqttLink(settings, daemon.home, journal.database, alerts)
        journal.listeners.append(link.offer)
        supervisor.keep("MQTT", partial(link.run, loop.desk.engine.clock))


def _greet(daemon: Daemon, watch: SelfWatch) -> None:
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
    if url := watch.monitor.url:
        logger.info("Health and metrics: {0}/healthz, {0}/metrics", url)
    if "KESTREL_FEED__DELAY" in os.environ:
        logger.warning("Put feed.delay in config/kestrel.yaml, so that the feed obeys it too.")


def _take_leave(journal: TellingJournal, mode: str) -> None:
    if not journal.save():
        logger.error("The journal's last changes are lost. The next start asks the venue.")
    for trade in journal.live_trades():
        if trade.state.pending:
            logger.warning("{}: the entry's fate is unknown. Check the venue.", trade.plan.symbol)
        else:
            stop = "is followed from the next start" if mode == "paper" else "is left on the venue"
            logger.info("{} stays open, and its stop {}.", trade.plan.symbol, stop)
    logger.info("Stopped.")

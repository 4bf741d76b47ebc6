"""How the daemon reports on itself: systemd's watchdog, the status file and the heartbeat."""

import asyncio
import os
import socket
from collections import Counter
from contextlib import suppress
from decimal import Decimal
from typing import Any

import httpx

from kestrel.config.home import Home
from kestrel.config.reload import RuleReloader
from kestrel.config.settings import Settings
from kestrel.daemon.alerts import DaemonAlerts
from kestrel.daemon.loop import Deadlines, Loop
from kestrel.daemon.metrics import MetricsServer
from kestrel.domain.decision import Decision
from kestrel.domain.errors import JournalError, KestrelError
from kestrel.domain.ports import Alerts
from kestrel.domain.text import one_line
from kestrel.domain.times import SECOND, iso
from kestrel.execution.kill_switch import HALT_FAULT, FileSwitch
from kestrel.journal.journal import Journal, JournalListener
from kestrel.ops.daemon_status import DaemonStatus, read_daemon_status, write_daemon_status
from kestrel.rules.threshold import current_threshold
from kestrel.system.clock import wall_time
from kestrel.wiring.advisor import budget_figures

_STATUS_JOB = "taking the vitals"  # part of a fault's key, which /healthz shows
_MARK_SECONDS = 60
_HEARTBEAT_TIMEOUT = 10
_FAILURES_BEFORE_FAULT = 3


class HealthReporter(JournalListener):
    def __init__(
        self,
        home: Home,
        settings: Settings,
        loop: Loop,
        rules: RuleReloader,
        journal: Journal,
        alerts: DaemonAlerts,
    ) -> None:
        self._home, self._settings, self._loop = home, settings, loop
        self._rules, self._journal, self._alerts = rules, journal, alerts
        now = wall_time()
        self._status = DaemonStatus(pid=os.getpid(), mode=settings.mode, started=now, written=now)
        self.monitor = MetricsServer(settings.monitor.port, lambda: self._status, alerts)
        self._outcomes = Counter[str]()
        self._budget: dict[str, Any] = {}
        self._marks: dict[str, tuple[int, Decimal]] = {}
        journal.listeners.append(self)

    def on_decision(self, decision: Decision, seq: int | None) -> None:
        self._outcomes[decision.outcome] += 1

    def start(self) -> None:
        if (before := read_daemon_status(self._home)) and not before.stopped:
            self._alerts.event(
                "Kestrel is back after a crash, a kill or a hang. "
                f"It was last heard from at {iso(before.written)}."
            )
        supervisor, pause = self._loop.supervisor, self._loop.timing.housekeeping
        with supervisor.guard(_STATUS_JOB):
            self.refresh()
        supervisor.every(pause, "feeding the watchdog", self._feed_watchdog)
        supervisor.every(5 * pause, _STATUS_JOB, self.refresh)
        supervisor.every(5 * pause, "reading mark prices", self._read_marks)

    async def _read_marks(self) -> None:
        engine, trades = self._loop.session.engine, self._journal.live_trades()
        held = {trade.plan.symbol for trade in trades if not trade.state.pending}
        self._marks = {symbol: mark for symbol, mark in self._marks.items() if symbol in held}
        # An outage has a fault of its own, and leaves the marks to grow old.
        with suppress(KestrelError):
            if self._settings.mode == "paper":
                for symbol in held:
                    mark = (await engine.market.quote(symbol)).mark
                    self._marks[symbol] = wall_time(), mark
            elif held:
                # Reconciliation has just read it, so this asks the exchange nothing.
                for position in (await engine.broker.account()).positions:
                    self._marks[position.trade.plan.symbol] = wall_time(), position.mark

    def refresh(self) -> None:
        self.monitor.listen()
        report_halt(self._home, self._alerts)
        with suppress(JournalError):  # The journal's fault is what must be reported.
            self._budget = budget_figures(self._settings.advisor, self._journal.database)
        budget, recent = self._budget, wall_time() - _MARK_SECONDS * SECOND
        self._status = self._status.model_copy(
            update={
                "written": wall_time(),
                "venue_ahead": self._loop.session.engine.clock.now() - wall_time(),
                "monitor": self.monitor.url,
                "stalled": self._loop.deadlines.stalled(),
                "faults": dict(self._alerts.faults),
                "last_close": self._loop.cycles.last_close,
                "rules_hash": self._rules.book.hash,
                "outcomes": dict(self._outcomes),
                "budget": budget,
                "figures": self._figures(budget),
                "approve_within": self._settings.approval.within,
                "marks": {name: mark for name, (at, mark) in self._marks.items() if at > recent},
            }
        )
        self._write()
        notify(STATUS="; ".join(self._alerts.faults.values())[:300] or self._summary())

    def close(self) -> None:
        self._status = self._status.model_copy(update={"stopped": True, "written": wall_time()})
        self._write()
        self.monitor.close()

    def _feed_watchdog(self) -> None:
        if stalled := self._loop.deadlines.stalled():
            self._alerts.fault("hang", f"The daemon hangs in {' and '.join(stalled)}.")
        else:
            self._alerts.clear("hang")
            notify(WATCHDOG=1)

    def _write(self) -> None:
        try:
            write_daemon_status(self._home, self._status)
        except OSError as error:
            self._alerts.fault("vitals", f"`kestrel status` will be out of date: {error}")
        else:
            self._alerts.clear("vitals")

    def _summary(self) -> str:
        last, held = self._loop.cycles.last_close, len(self._journal.live_trades())
        return f"{self._settings.mode}, {held} open, last cycle {iso(last) if last else 'to come'}"

    def _figures(self, budget: dict[str, Any]) -> dict[str, float]:
        engine, cycles = self._loop.session.engine, self._loop.cycles
        engine_state, tally = self._journal.engine_state(), self._journal.tally()
        pending = [trade.state.pending for trade in self._journal.live_trades()]
        figures = {
            "cycles_total": cycles.done,
            "missed_closes_total": cycles.missed,
            "last_close_timestamp_seconds": engine_state.last_cycle / SECOND,
            "cycle_duration_seconds": cycles.last_seconds,
            "symbols": len(engine.market.universe()),
            "halted": engine.switch.reason() is not None,
            "threshold": current_threshold(
                self._rules.book.threshold, engine_state.consecutive_veto
            ),
            "consecutive_veto": engine_state.consecutive_veto,
            "losing_streak": tally.losing_streak,
            "open_positions": pending.count(False),
            "unsettled_orders": pending.count(True),
            "equity_usdt": engine_state.performance.equity,
            "realised_profit_usdt": tally.profit,
            "daily_loss_ratio": engine_state.performance.daily_loss_pct / 100,
            "drawdown_ratio": engine_state.performance.drawdown_pct / 100,
            "model_calls": budget.get("calls"),
            "model_tokens": budget.get("tokens"),
            "model_cost": budget.get("cost"),
            "model_budget_spent": budget.get("exhausted"),
        }
        return {name: float(value) for name, value in figures.items() if value is not None}


def report_halt(home: Home, alerts: Alerts) -> None:
    if fault := FileSwitch(home.halt_file).fault():
        alerts.fault(HALT_FAULT, fault)
    else:
        alerts.clear(HALT_FAULT)


async def keep_beating(url: str, seconds: float, deadlines: Deadlines, alerts: Alerts) -> None:
    """Silent while the daemon hangs, so that the service at `url` raises the alarm."""
    failures = 0
    async with httpx.AsyncClient(timeout=None, follow_redirects=True) as client:
        while True:
            if not deadlines.stalled():
                trouble = await _beat(client, url)
                failures = failures + 1 if trouble else 0
                if failures >= _FAILURES_BEFORE_FAULT:
                    alerts.fault("heartbeat", f"alerts.heartbeat_url keeps failing: {trouble}")
                else:
                    alerts.clear("heartbeat")
            await asyncio.sleep(seconds)


async def _beat(client: httpx.AsyncClient, url: str) -> str | None:
    """What went wrong, in words that cannot hold the address."""
    try:
        async with (
            asyncio.timeout(_HEARTBEAT_TIMEOUT),
            client.stream("GET", url) as response,
        ):
            return None if response.is_success else f"HTTP {response.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
        return type(error).__name__


def notify(**fields: object) -> None:
    """As in `notify(READY=1)`. One datagram, which is dropped rather than waited for."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    if address.startswith("@"):
        address = "\0" + address[1:]
    message = "\n".join(f"{name}={one_line(str(value))}" for name, value in fields.items())
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.setblocking(False)
        channel.sendto(message.encode(), address)

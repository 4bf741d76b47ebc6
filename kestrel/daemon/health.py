"""How the daemon reports on itself: systemd's watchdog, the status file and the heartbeat."""

import asyncio
import os
from collections import Counter
from contextlib import suppress
from decimal import Decimal
from typing import SupportsFloat

import httpx

from kestrel.config.home import Home
from kestrel.config.reload import RuleReloader
from kestrel.config.settings import Settings
from kestrel.daemon.loop import Deadlines, Loop
from kestrel.domain.decision import Decision
from kestrel.domain.errors import JournalError, KestrelError
from kestrel.domain.ports import Alerts
from kestrel.domain.times import SECOND, iso
from kestrel.execution.kill_switch import HALT_FAULT, HaltSwitch
from kestrel.integrations.alerts import DaemonAlerts
from kestrel.journal.journal import Journal, JournalListener
from kestrel.reports.daemon_status import (
    BudgetUse,
    DaemonStatus,
    read_daemon_status,
    write_daemon_status,
)
from kestrel.rules.threshold import current_threshold
from kestrel.system.alerts import Failures
from kestrel.system.clock import wall_time
from kestrel.system.systemd import notify
from kestrel.web.monitor import MetricsServer

_STATUS_JOB = "taking the vitals"  # part of a fault's key, which /healthz shows
_MARK_SECONDS = 60
_HEARTBEAT_TIMEOUT = 10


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
        session, trades = self._loop.session, self._journal.live_trades()
        held = {trade.plan.symbol for trade in trades if not trade.state.pending}
        self._marks = {symbol: mark for symbol, mark in self._marks.items() if symbol in held}
        # An outage has a fault of its own, and leaves the marks to grow old.
        with suppress(KestrelError):
            if self._settings.mode == "paper":
                for symbol in held:
                    mark = (await session.world.market.quote(symbol)).mark
                    self._marks[symbol] = wall_time(), mark
            elif held:
                # Reconciliation has just read it, so this asks the exchange nothing.
                for position in (await session.broker.account()).positions:
                    self._marks[position.trade.plan.symbol] = wall_time(), position.mark

    def refresh(self) -> None:
        self.monitor.listen()
        report_halt(self._home, self._alerts)
        budget, recent = self._status.budget, wall_time() - _MARK_SECONDS * SECOND
        with suppress(JournalError):  # The journal's fault is what must be reported.
            budget = BudgetUse.today(self._settings.advisor, self._journal.database)
        self._write(
            venue_ahead=self._loop.session.world.clock.now() - wall_time(),
            monitor=self.monitor.url,
            stalled=self._loop.deadlines.stalled(),
            faults=dict(self._alerts.faults),
            last_close=self._loop.cycles.last_close,
            rules_hash=self._rules.book.hash,
            outcomes=dict(self._outcomes),
            budget=budget,
            figures=self._figures(budget),
            approve_within=self._settings.approval.within,
            marks={name: mark for name, (at, mark) in self._marks.items() if at > recent},
        )
        last, held = self._loop.cycles.last_close, len(self._journal.live_trades())
        usual = f"{self._settings.mode}, {held} open, last cycle {iso(last) if last else 'to come'}"
        notify(STATUS="; ".join(self._alerts.faults.values())[:300] or usual)

    def close(self) -> None:
        self._write(stopped=True)
        self.monitor.close()

    def _feed_watchdog(self) -> None:
        if stalled := self._loop.deadlines.stalled():
            self._alerts.fault("hang", f"The daemon hangs in {' and '.join(stalled)}.")
        else:
            self._alerts.clear("hang")
            notify(WATCHDOG=1)

    def _write(self, **news: object) -> None:
        self._status = self._status.model_copy(update=news | {"written": wall_time()})
        try:
            write_daemon_status(self._home, self._status)
        except OSError as error:
            self._alerts.fault("vitals", f"`kestrel status` will be out of date: {error}")
        else:
            self._alerts.clear("vitals")

    def _figures(self, budget: BudgetUse | None) -> dict[str, float]:
        engine, cycles = self._loop.session.engine, self._loop.cycles
        engine_state, tally = self._journal.engine_state(), self._journal.tally()
        pending = [trade.state.pending for trade in self._journal.live_trades()]
        figures: dict[str, SupportsFloat | None] = {
            "cycles_total": cycles.done,
            "missed_closes_total": cycles.missed,
            "last_close_timestamp_seconds": engine_state.last_cycle / SECOND,
            "cycle_duration_seconds": cycles.last_seconds,
            "symbols": len(engine.world.market.universe()),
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
            "model_calls": budget.calls if budget else None,
            "model_tokens": budget.tokens if budget else None,
            "model_cost": budget.cost if budget else None,
            "model_budget_spent": budget.exhausted if budget else None,
        }
        return {name: float(value) for name, value in figures.items() if value is not None}


def report_halt(home: Home, alerts: Alerts) -> None:
    if fault := HaltSwitch(home.halt_file).fault():
        alerts.fault(HALT_FAULT, fault)
    else:
        alerts.clear(HALT_FAULT)


async def keep_beating(url: str, seconds: float, deadlines: Deadlines, alerts: Alerts) -> None:
    """Fetch `url` again and again, but not while the daemon hangs. No fault quotes the address."""
    failures, failing = Failures(alerts, "heartbeat"), "alerts.heartbeat_url keeps failing"
    async with httpx.AsyncClient(timeout=None, follow_redirects=True) as client:
        while True:
            try:
                if not deadlines.stalled():
                    async with (
                        asyncio.timeout(_HEARTBEAT_TIMEOUT),
                        client.stream("GET", url) as got,
                    ):
                        got.raise_for_status()
                    failures.clear()
            except httpx.HTTPStatusError as error:
                failures.add(f"{failing}: HTTP {error.response.status_code}")
            except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
                failures.add(f"{failing}: {type(error).__name__}")
            await asyncio.sleep(seconds)

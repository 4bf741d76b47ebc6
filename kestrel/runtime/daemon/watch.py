"""The daemon's watch on itself: systemd's watchdog, the vitals file, /healthz and /metrics."""

import os
from typing import Any

from kestrel.domain.times import SECOND, iso
from kestrel.rules.threshold import current_threshold
from kestrel.runtime.daemon.alerting import DaemonAlerts
from kestrel.runtime.daemon.loop import Loop
from kestrel.runtime.daemon.monitor import Monitor
from kestrel.runtime.daemon.systemd import notify
from kestrel.runtime.daemon.telling import TellingJournal
from kestrel.runtime.daemon.vitals import Vitals, read_vitals, write_vitals
from kestrel.runtime.home import Home
from kestrel.runtime.rules.reload import RuleWatcher
from kestrel.runtime.settings import Settings
from kestrel.runtime.spending import budget_figures
from kestrel.runtime.wall import wall_time

_VITALS = "taking the vitals"


class SelfWatch:
    def __init__(
        self,
        home: Home,
        settings: Settings,
        loop: Loop,
        rules: RuleWatcher,
        journal: TellingJournal,
        alerts: DaemonAlerts,
    ) -> None:
        self._home, self._settings, self._loop = home, settings, loop
        self._rules, self._journal, self._alerts = rules, journal, alerts
        now = wall_time()
        self._vitals = Vitals(pid=os.getpid(), mode=settings.mode, started=now, written=now)
        self.monitor = Monitor(settings.monitor.port, lambda: self._vitals, alerts)

    def start(self) -> None:
        if (before := read_vitals(self._home)) and not before.stopped:
            self._alerts.event(
                "Kestrel is back after a crash, a kill or a hang. "
                f"It was last heard from at {iso(before.written)}."
            )
        supervisor, pause = self._loop.supervisor, self._loop.pace.housekeeping
        with supervisor.guard(_VITALS):
            self.refresh()
        supervisor.every(pause, "feeding the watchdog", self._feed_watchdog)
        supervisor.every(5 * pause, _VITALS, self.refresh)

    def refresh(self) -> None:
        self.monitor.listen()
        budget = budget_figures(self._settings.advisor, self._journal.database)
        self._vitals = self._vitals.model_copy(
            update={
                "written": wall_time(),
                "venue_ahead": self._loop.desk.engine.clock.now() - wall_time(),
                "monitor": self.monitor.url,
                "stalled": self._loop.deadlines.stalled(),
                "faults": dict(self._alerts.faults),
                "last_close": self._loop.cycles.last_close,
                "rules_hash": self._rules.book.hash,
                "outcomes": dict(self._journal.outcomes),
                "budget": budget,
                "figures": self._figures(budget),
            }
        )
        self._write()
        notify(STATUS="; ".join(self._alerts.faults.values())[:300] or self._summary())

    def close(self) -> None:
        self._vitals = self._vitals.model_copy(update={"stopped": True, "written": wall_time()})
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
            write_vitals(self._home, self._vitals)
        except OSError as error:
            self._alerts.fault("vitals", f"`kestrel status` will be out of date: {error}")
        else:
            self._alerts.clear("vitals")

    def _summary(self) -> str:
        last, held = self._loop.cycles.last_close, len(self._journal.live_trades())
        return f"{self._settings.mode}, {held} open, last cycle {iso(last) if last else 'to come'}"

    def _figures(self, budget: dict[str, Any]) -> dict[str, float]:
        engine, cycles = self._loop.desk.engine, self._loop.cycles
        memory, tally = self._journal.memory(), self._journal.tally()
        pending = [trade.state.pending for trade in self._journal.live_trades()]
        figures = {
            "cycles_total": cycles.done,
            "missed_closes_total": cycles.missed,
            "last_close_timestamp_seconds": memory.last_cycle / SECOND,
            "cycle_duration_seconds": cycles.last_seconds,
            "symbols": len(engine.market.universe()),
            "halted": engine.switch.reason() is not None,
            "threshold": current_threshold(self._rules.book.threshold, memory.consecutive_veto),
            "consecutive_veto": memory.consecutive_veto,
            "losing_streak": tally.losing_streak,
            "open_positions": pending.count(False),
            "unsettled_orders": pending.count(True),
            "equity_usdt": memory.performance.equity,
            "realised_profit_usdt": tally.profit,
            "daily_loss_ratio": memory.performance.daily_loss_pct / 100,
            "drawdown_ratio": memory.performance.drawdown_pct / 100,
            "model_calls": budget["calls"],
            "model_tokens": budget["tokens"],
            "model_cost": budget["cost"],
            "model_budget_spent": budget["exhausted"],
        }
        return {name: float(value) for name, value in figures.items() if value is not None}

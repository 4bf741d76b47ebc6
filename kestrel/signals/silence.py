"""Alerts when a strategy falls silent while a position waits for its close.

TradingView's alerts expire, and a sender may crash. Neither says so.
"""

from collections import defaultdict
from itertools import pairwise

from sqlmodel import col, select

from kestrel.domain.engine_state import Performance
from kestrel.domain.ports import Alerts
from kestrel.domain.text import some
from kestrel.domain.times import DAY, HOUR
from kestrel.journal.journal import Journal, JournalListener
from kestrel.journal.tables import SignalRow

_LOOK_BACK = 200


class SilenceWatch(JournalListener):
    """Tells of a silence of over a day that is longer than any lately, and again as it doubles."""

    def __init__(self, journal: Journal, alerts: Alerts) -> None:
        self._journal, self._alerts = journal, alerts
        self._told: dict[str, int] = {}

    def on_hour(self, performance: Performance) -> None:
        held, now = defaultdict(list), performance.time
        for trade in self._journal.live_trades():
            if (setup := self._journal.setup_of(trade)) and setup.strategy:
                held[setup.strategy].append(trade.plan)
        for strategy, plans in held.items():
            own = select(SignalRow.received, SignalRow.action).where(SignalRow.strategy == strategy)
            newest = own.order_by(col(SignalRow.received).desc()).limit(_LOOK_BACK)
            rows = self._journal.database.read(newest)
            sends_closes = any(row.action == "close" for row in rows)
            if not (waiting := [p.symbol for p in plans if sends_closes or p.target is None]):
                continue
            times = [row.received for row in rows] or [now]
            silence, told = now - times[0], self._told.get(strategy, 0) - times[0]
            if silence > max(DAY, 2 * told, *(later - time for later, time in pairwise(times))):
                self._told[strategy] = now
                self._alerts.event(
                    f"{strategy} has sent nothing for {silence // HOUR} hours, and {some(waiting)} "
                    "may be waiting for its close. Check that its alert or program still runs."
                )

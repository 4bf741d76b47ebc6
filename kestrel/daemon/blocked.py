"""Makes a fault of setups that keep being blocked for a cause that is no market's.

A spent budget and a failing model are in `advisor/alerts.py`.
"""

from collections import defaultdict
from collections.abc import Iterable

from kestrel.domain.decision import Decision
from kestrel.domain.errors import JournalError
from kestrel.domain.ports import Alerts
from kestrel.journal.database import Database
from kestrel.journal.journal import JournalListener
from kestrel.journal.queries import newest_decisions

TIMES_BEFORE_FAULT = 3
"""Setups of one close count once, so that one slow cycle wakes nobody."""

_LOOK_BACK = 100
_REMEDIES = {
    "stale_data": "candles or quotes come later than `max_data_age_seconds` allows. Check the "
    "machine's load and its link to the exchange",
    "min_order": "the order would be under the exchange's minimum. `kestrel doctor` shows the "
    "equity that each symbol needs",
    "venue_unavailable": "the exchange gives no price or account when an entry is due",
    "bad_quote": "the exchange's prices are not usable",
}


class BlockedWatch(JournalListener):
    def __init__(self, alerts: Alerts, earlier: Iterable[Decision] = ()) -> None:
        """With the `earlier` decisions, oldest first, a restart does not hide the fault."""
        self._alerts = alerts
        self._times: defaultdict[str, set[int]] = defaultdict(set)
        self._unasked = False
        """Whether the last setup with stale data was stopped before the advisor."""
        for decision in earlier:
            self._count(decision)
        self._report()

    @classmethod
    def resumed(cls, alerts: Alerts, database: Database) -> "BlockedWatch":
        try:
            return cls(alerts, newest_decisions(database, _LOOK_BACK))
        except JournalError:  # A damaged decision must not keep the daemon from its positions.
            return cls(alerts)

    def on_decision(self, decision: Decision, seq: int | None) -> None:
        self._count(decision)
        self._report()

    def _count(self, decision: Decision) -> None:
        """Only a setup that got past a check ends that check's run."""
        if decision.plan:
            self._times.clear()
        if decision.limit == "stale_data":
            self._unasked = decision.advice is None
        elif decision.advice and self._unasked:
            self._times.pop("stale_data", None)
        if decision.limit in _REMEDIES and len(self._times[decision.limit]) < TIMES_BEFORE_FAULT:
            self._times[decision.limit].add(decision.setup.time)

    def _report(self) -> None:
        for limit, remedy in _REMEDIES.items():
            if len(self._times[limit]) >= TIMES_BEFORE_FAULT:
                message = f"Setups keep being blocked as {limit}: {remedy}."
                self._alerts.fault(f"blocked: {limit}", message)
            else:
                self._alerts.clear(f"blocked: {limit}")

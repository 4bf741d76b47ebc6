"""Watches the journal and the kill switch, and alerts the operator to what changes in them."""

from collections import defaultdict
from collections.abc import Iterable

from loguru import logger

from kestrel.domain.decision import Decision
from kestrel.domain.errors import JournalError
from kestrel.domain.ports import Alerts
from kestrel.domain.ruling import Outcome
from kestrel.execution.kill_switch import HaltSwitch
from kestrel.journal.database import Database
from kestrel.journal.journal import JournalListener
from kestrel.journal.queries import decisions_page
from kestrel.reports.trade_news import UNTOLD, TradeNews, decision_text
from kestrel.reports.views import Escalation

_HALT_TOLD = "halt_told"
TIMES_BEFORE_FAULT = 3
"""Setups of one close count once, so that one slow cycle wakes nobody."""
_LOOK_BACK = 100
_REMEDIES = {
    "stale_data": "candles or quotes come later than `max_data_age_seconds` allows. Check the "
    "machine's load and its link to the exchange",
    "min_order": "the order would be under the exchange's minimum. `kestrel doctor` shows the "
    "equity that each symbol needs",
    "venue_unavailable": "the exchange gives no price or account when an entry is due",
    "unknown_fact": "a reading in rubric.yaml can veto, and its fact has no fresh value. "
    "That is one which `kestrel fact list` lacks, or else the exchange's funding rate",
    "bad_quote": "the exchange's prices are not usable",
}


class JournalAlerts(TradeNews):
    """Logs every decision, and alerts every escalation, fill and exit."""

    def __init__(self, alerts: Alerts, database: Database, approve_within: int) -> None:
        super().__init__(database, alerts.event)
        self._alerts, self._approve_within = alerts, approve_within
        for news in (database.get_property(UNTOLD) or "").splitlines():
            alerts.event(news)
            database.set_property(UNTOLD, "")

    def on_decision(self, decision: Decision, seq: int | None) -> None:
        logger.info("{}", decision_text(decision))
        for line in decision.verdict.lines if decision.verdict else ():
            logger.info("{}", line)
        if seq and decision.outcome is Outcome.ESCALATED and not decision.setup.gate:
            text = Escalation.of(seq, decision, self._approve_within).text
            self._alerts.event(f"{text} `kestrel approve {seq}` lets it go on.")


class HaltAlerts:
    """Alerts each halt and resume, once. The last is in the journal, to outlast a restart."""

    def __init__(self, switch: HaltSwitch, database: Database, alerts: Alerts) -> None:
        self._switch, self._database, self._alerts = switch, database, alerts
        self._told = database.get_property(_HALT_TOLD) or ""

    def look(self) -> None:
        if (reason := self._switch.reason() or "") == self._told:
            return
        if not reason:
            self._alerts.event(f"Resumed: the halt is lifted. It was: {self._told}")
        elif not self._switch.fault():  # which has an alert of its own
            self._alerts.event(f"Halted: {reason}. Open positions keep their stop-losses.")
        self._told = reason
        self._database.set_property(_HALT_TOLD, reason)


class BlockedWatch(JournalListener):
    """Raises a fault when setups keep being blocked for a cause that the operator can fix."""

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
            newest = decisions_page(database, False, 0, _LOOK_BACK)
            return cls(alerts, (decision for _, decision in reversed(newest)))
        except JournalError:  # A damaged decision must not keep the daemon from its positions.
            return cls(alerts)

    def on_decision(self, decision: Decision, seq: int | None) -> None:
        self._count(decision)
        self._report()

    def _count(self, decision: Decision) -> None:
        """Count refusals in a row. Only a setup that passes a check ends that check's run."""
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

"""What the operator is told of decisions, trades, halts and resumes."""

from contextlib import suppress

from loguru import logger

from kestrel.daemon.alerts import decision_text, trade_news
from kestrel.domain.decision import Decision
from kestrel.domain.errors import JournalError
from kestrel.domain.ports import Alerts
from kestrel.domain.ruling import Outcome
from kestrel.domain.trade import Trade
from kestrel.execution.kill_switch import FileSwitch
from kestrel.journal.database import Database
from kestrel.journal.journal import JournalListener
from kestrel.journal.queries import stored_property
from kestrel.journal.signals import decisions_of
from kestrel.journal.tables import PropertyRow
from kestrel.ops.escalations import escalation, escalation_text

_HALT_TOLD = "halt_told"


class JournalAlerts(JournalListener):
    """Logs every decision, and alerts every escalation, fill and exit."""

    def __init__(self, alerts: Alerts, database: Database, approve_within: int) -> None:
        self._alerts, self._database, self._approve_within = alerts, database, approve_within
        self._decided: dict[str, tuple[int | None, Decision]] = {}

    def on_decision(self, decision: Decision, seq: int | None) -> None:
        logger.info("{}", decision_text(decision))
        for line in decision.verdict.lines if decision.verdict else ():
            logger.info("{}", line)
        if seq and decision.outcome is Outcome.ESCALATED:
            text = escalation_text(escalation(seq, decision, self._approve_within))
            self._alerts.event(f"{text} `kestrel approve {seq}` lets it go on.")

    def on_entry_settled(self, decision: Decision, seq: int) -> None:
        self._decided[decision.id] = seq, decision

    def on_trade(self, before: Trade, after: Trade) -> None:
        key = after.decision_id
        if key not in self._decided and trade_news(before, after):
            # It was entered before this start. A damaged decision costs only its number.
            with suppress(JournalError):
                for found in decisions_of(self._database, [key]):
                    self._decided[key] = found
        for news in trade_news(before, after, *self._decided.get(key, ())):
            self._alerts.event(news)
        if after.state.final:
            self._decided.pop(key, None)


class HaltAlerts:
    """What was last told is in the journal, so a restart neither repeats nor misses a change."""

    def __init__(self, switch: FileSwitch, database: Database, alerts: Alerts) -> None:
        self._switch, self._database, self._alerts = switch, database, alerts
        self._told = stored_property(database, _HALT_TOLD) or ""

    def look(self) -> None:
        if (reason := self._switch.reason() or "") == self._told:
            return
        if not reason:
            self._alerts.event(f"Resumed: the halt is lifted. It was: {self._told}")
        elif not self._switch.fault():  # which has an alert of its own
            self._alerts.event(f"Halted: {reason}. Open positions keep their stop-losses.")
        self._told = reason
        self._database.stage(PropertyRow, _HALT_TOLD, key=_HALT_TOLD, value=reason)

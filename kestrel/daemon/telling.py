"""A journal that also tells: every decision to the log, every fill and exit to the operator.

All brokers save their trades here, so none has to tell for itself.
"""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

from loguru import logger

from kestrel.daemon.alerts import decision_text, trade_news
from kestrel.domain.decision import Decision
from kestrel.domain.engine_state import EngineState
from kestrel.domain.ports import Alerts
from kestrel.domain.trade import Trade
from kestrel.journal.database import Database
from kestrel.journal.journal import Journal
from kestrel.publiclog.chain import Signer


class TellingJournal(Journal):
    def __init__(
        self, database: Database, log: Path, mode: str, sign: Signer | None, alerts: Alerts
    ) -> None:
        super().__init__(database, log, mode, sign, alerts)
        self.outcomes = Counter[str]()
        """Since the daemon started."""
        self.listeners: list[Callable[[Decision], None]] = []

    def record(self, decision: Decision, engine_state: EngineState) -> None:
        super().record(decision, engine_state)
        self._tell_decision(decision)

    async def save_intent(
        self, decision: Decision, engine_state: EngineState, intent: Trade
    ) -> None:
        self._tell_decision(decision)
        await super().save_intent(decision, engine_state, intent)

    def save_trade(self, trade: Trade) -> None:
        before = next((t for t in self.live_trades() if t.decision_id == trade.decision_id), None)
        super().save_trade(trade)
        if before is not None:
            self._tell_trade(before, trade)

    # Caught, because a broker that has just saved a fill has yet to place its stop.
    @logger.catch(message="A bug in telling of a trade:")
    def _tell_trade(self, before: Trade, after: Trade) -> None:
        for news in trade_news(before, after):
            self._alerts.event(news)

    @logger.catch(message="A bug in telling of a decision:")
    def _tell_decision(self, decision: Decision) -> None:
        self.outcomes[decision.outcome] += 1
        logger.info("{}", decision_text(decision))
        for line in decision.verdict.lines if decision.verdict else ():
            logger.info("{}", line)
        for listener in self.listeners:
            listener(decision)

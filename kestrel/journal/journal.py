"""The writing side of the journal: decisions, trades and the engine's state. One writer a home.

A change and all that follows from it are committed together, so a crash leaves no half of one.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from pathlib import Path

from sqlmodel import col, select

from kestrel.domain.decision import Decision
from kestrel.domain.engine_state import EngineState, Performance
from kestrel.domain.errors import JournalError
from kestrel.domain.ports import Alerts
from kestrel.domain.ruling import Outcome
from kestrel.domain.setup import Setup
from kestrel.domain.times import HOUR
from kestrel.domain.trade import Tally, Trade, TradeState
from kestrel.journal.database import Database
from kestrel.journal.live_trades import (
    read_last_closed,
    read_live_trades,
    read_provisional,
    read_setup,
)
from kestrel.journal.public_log import PublicLog
from kestrel.journal.queries import decisions_of, exits_at_entry, log_head
from kestrel.journal.tables import (
    DecisionRow,
    PerformanceRow,
    RecordRow,
    RuleBookRow,
    StateRow,
    TradeRow,
)
from kestrel.publiclog.chain import Signer, seal
from kestrel.publiclog.record import public_fields
from kestrel.rules.book import RuleBook
from kestrel.rules.exits import Exits
from kestrel.system.clock import backoff

_INTENT_PAUSES = tuple(backoff(0.05, tries=4))


class JournalListener:
    """Told of each change before its commit, so rows that it stages are committed with it.

    It runs on the order path and must not wait. One that raises is a fault, and stops nothing.
    """

    def on_decision(self, decision: Decision, seq: int | None) -> None:
        """Call the listener once for each setup. An approval has no seq until its entry settles."""

    def on_entry_settled(self, decision: Decision, seq: int) -> None:
        """An approval's entry is known to be filled or rejected, and its record is sealed."""

    def on_trade(self, before: Trade, after: Trade) -> None: ...

    def on_hour(self, performance: Performance) -> None:
        """The account's first reading in each hour, which is the one that is kept."""


class Journal:
    def __init__(
        self, database: Database, log: Path | None, mode: str, sign: Signer | None, alerts: Alerts
    ) -> None:
        """With no `log`, records are numbered and not sealed."""
        self.database = database
        self._log, self.mode, self._sign = (
            log and PublicLog(log, database, alerts.event),
            mode,
            sign,
        )
        self._alerts = alerts
        state = database.read(select(col(StateRow.memory), col(StateRow.tally)))
        self._engine_state: EngineState = state[0].memory if state else EngineState()
        self._tally: Tally = state[0].tally if state else Tally()
        self._seq, self._head = log_head(database)
        self._live: dict[str, Trade] = {}
        self._unsettled: dict[str, Decision] = {}
        self._setups: dict[str, Setup | None] = {}
        self._exits: dict[str, Exits] = {}
        self._given_up: dict[str, list[tuple[int | None, Decision]]] = {}
        """Published as failed, and kept in case the journal cannot be read back in time."""
        for live in read_live_trades(database):
            trade = self._live[live.trade.decision_id] = live.trade
            self._setups[trade.decision_id] = live.setup
            if trade.state.pending and live.unpublished:
                self._unsettled[trade.decision_id] = live.unpublished
            if live.rebuilt:
                alerts.event(
                    f"The stored trade on {trade.plan.symbol} is damaged. It is rebuilt from its "
                    "decision and the exchange's records: check the disk."
                )
        self._provisional = {trade.decision_id: trade for trade in read_provisional(database)}
        if self._log:
            self._log.require_signer(sign)
            self._log.catch_up()
        self._logged = self._seq
        self._book: RuleBook | None = None
        self.listeners: list[JournalListener] = []

    def engine_state(self) -> EngineState:
        return self._engine_state

    def tally(self) -> Tally:
        return self._tally

    def live_trades(self) -> Sequence[Trade]:
        return tuple(self._live.values())

    def setup_of(self, trade: Trade) -> Setup | None:
        """A live trade's setup, or None if its decision is damaged."""
        key = trade.decision_id
        if key not in self._setups:
            # It filled after it had been given up.
            self._setups[key] = read_setup(self.database, key)
        return self._setups[key]

    def exits_of(self, trade: Trade) -> Exits:
        """The exit rules that a live trade was opened under. No edit takes them from it."""
        if (key := trade.decision_id) not in self._exits:
            self._exits[key] = exits_at_entry(self.database, key)
        return self._exits[key]

    def provisional_trades(self) -> Sequence[Trade]:
        return tuple(self._provisional.values())

    def use_book(self, book: RuleBook) -> None:
        """Store the rule book under the hash that the decisions to come will carry."""
        if book is not self._book:
            self._book, text = book, book.canonical
            self.database.stage(RuleBookRow, book.hash, hash=book.hash, body=text)

    def save_state(self, engine_state: EngineState) -> None:
        time = engine_state.performance.time
        if time // HOUR != self._engine_state.performance.time // HOUR:
            self.database.stage(PerformanceRow, time, time=time, body=engine_state.performance)
            self._tell(lambda listener: listener.on_hour(engine_state.performance))
        self._stage_state(engine_state)
        self.save()

    def record(self, decision: Decision, engine_state: EngineState) -> None:
        seq = self._stage_decision(decision, publish=decision.advice is not None)
        self._tell(lambda listener: listener.on_decision(decision, seq))
        self._stage_state(engine_state)
        self.save()

    async def save_intent(
        self, decision: Decision, engine_state: EngineState, intent: Trade
    ) -> None:
        self._unsettled[decision.id], self._setups[decision.id] = decision, decision.setup
        if self._book and self._book.hash == decision.rules_hash:
            self._exits[decision.id] = self._book.exits
        self._stage_decision(decision, publish=False)
        self._tell(lambda listener: listener.on_decision(decision, None))
        self.add_trade(intent)
        self._stage_state(engine_state)
        for pause in _INTENT_PAUSES:
            if self.save():
                return
            await asyncio.sleep(pause)
        self.flush()

    def save_trade(self, trade: Trade) -> None:
        """Store a change that the trade's states allow, and ignore any other."""
        before = self._live.get(key := trade.decision_id) or self._provisional.get(key)
        if before is None or not before.may_become(trade.state):
            return
        self.add_trade(trade)
        if not trade.state.pending:
            self._publish(before, trade)
        if trade.state.final != before.state.final:
            self.positions_changed()
        if trade.state is TradeState.CLOSED:
            corrected = before.state is TradeState.CLOSED
            self._tally = self._recounted(before, trade) if corrected else self._tally.after(trade)
            self._stage_state(self._engine_state)
        self._tell(lambda listener: listener.on_trade(before, trade))
        if trade.state.final:
            self._setups.pop(key, None)
            self._exits.pop(key, None)
        self.save()

    def positions_changed(self) -> None:
        """The file beside the log says which positions are open, so it is due again."""
        if self.database.path:
            self._logged = min(self._logged, self._seq - 1)

    def add_trade(self, trade: Trade) -> None:
        """Queue a trade as it is."""
        key = trade.decision_id
        for kept, belongs in (
            (self._live, not trade.state.final),
            (self._provisional, trade.provisional),
        ):
            if belongs:
                kept[key] = trade
            else:
                kept.pop(key, None)
        self.database.stage(
            TradeRow, key, decision_id=key, state=trade.state, closed=trade.closed, body=trade
        )

    def save(self) -> bool:
        """Try to flush what is due. What fails stays queued, and raises one alert."""
        if self.database.due or (self.database.path and self._logged < self._seq):
            try:
                self.flush()
            except JournalError as error:
                self._alerts.fault("journal", f"No entries until this is fixed: {error}")
                return False
            self._alerts.clear("journal")
        return True

    def flush(self) -> None:
        """Commit everything and bring the public log level, or raise JournalError."""
        self.database.commit()
        if self._log and self._logged < self._seq:
            self._log.catch_up()
            self._logged = self._seq

    def _stage_state(self, engine_state: EngineState) -> None:
        self._engine_state = engine_state
        self.database.stage(StateRow, 1, id=1, memory=engine_state, tally=self._tally)

    def _publish(self, before: Trade, trade: Trade) -> None:
        """Publish the decision of an entry that has settled, or correct one that was given up."""
        decision = self._unsettled.pop(trade.decision_id, None)
        if decision and trade.state is TradeState.REJECTED:
            decision = replace(decision, outcome=Outcome.ORDER_FAILED)
        elif before.state is TradeState.REJECTED and trade.quantity:
            with suppress(JournalError):
                for seq, failed in self._given_up.pop(trade.decision_id, None) or decisions_of(
                    self.database, [trade.decision_id]
                ):
                    decision = replace(failed, outcome=Outcome.APPROVED, corrects=seq)
        if decision:
            seq = self._stage_decision(decision, publish=True)
            if trade.provisional and not trade.quantity:
                self._given_up[trade.decision_id] = [(seq, decision)]
            self._tell(lambda listener: listener.on_entry_settled(decision, self._seq))

    def _recounted(self, estimate: Trade, trade: Trade) -> Tally:
        """The tally with a trade's real figures in place of its estimate."""
        recent = [trade]
        with suppress(JournalError):
            recent += (
                t for t in read_last_closed(self.database) if t.decision_id != trade.decision_id
            )
        again = reduce(Tally.after, sorted(recent, key=lambda t: t.closed or 0), Tally())
        others = self._tally.last_loss.items()
        losses = {key: time for key, time in others if key.split()[0] != trade.plan.symbol}
        change = trade.net - estimate.net
        profit, corrected = self._tally.profit + change, self._tally.corrected + change
        return Tally(profit, again.losing_streak, {**again.last_loss, **losses}, corrected)

    def _stage_decision(self, decision: Decision, publish: bool) -> int | None:
        seq = self._seq + 1 if publish else None
        if seq and self._log:
            digest, line = seal(public_fields(decision, seq, self.mode), self._head, self._sign)
            self._head = digest
            self.database.stage(RecordRow, seq, seq=seq, hash=digest, line=line)
        key, self._seq = decision.id, seq or self._seq
        self.database.stage(
            DecisionRow, key, id=key, time=decision.setup.time, seq=seq, body=decision
        )
        return seq

    def _tell(self, call: Callable[[JournalListener], None]) -> None:
        for listener in self.listeners:
            try:
                call(listener)
            except Exception as error:  # A broker that has saved a fill has yet to place its stop.
                name = type(listener).__name__
                logging.getLogger(__name__).exception("A bug in %s:", name)
                self._alerts.fault(
                    f"failed: {name}", f"Kestrel goes on, but {name} failed: {error}"
                )

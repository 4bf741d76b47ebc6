"""Carries out the operator's answer to an escalation, which needs a trading daemon."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

from kestrel.domain.command import CONFIRMED_WITHIN, Command, CommandKind
from kestrel.domain.decision import Decision
from kestrel.domain.errors import InputError, KestrelError
from kestrel.domain.market import price_text
from kestrel.domain.ruling import Outcome
from kestrel.domain.text import amount
from kestrel.domain.times import iso
from kestrel.domain.trade import TradeState
from kestrel.engine.session import TradingSession
from kestrel.journal import queries
from kestrel.journal.commands import answer_to, ended_by_signal, store_answer
from kestrel.rules.book import RuleBook

_LOOK_SECONDS = 0.5


@dataclass(frozen=True, slots=True)
class Approvals:
    session: TradingSession
    book: Callable[[], RuleBook]
    approve_within: int

    async def answer(self, command: Command) -> str:
        session, book, escalated = self.session, self.book(), self._waiting(command.seq)
        world, database, setup = session.world, session.journal.database, escalated.setup
        if command.kind is CommandKind.REFUSE:
            store_answer(database, command, "refused")
            return f"{setup.symbol} {setup.side} is refused, and not traded."
        notes = world.notes.active(setup.symbol, world.clock.now())
        if unseen := [note for note in notes if note.alarming and note not in escalated.notes]:
            raise InputError(f"An alarming note has come since: {unseen[0].text[:200]}")
        # A setup's id holds its time, so an approval shares neither a decision's nor a close's.
        now = max(world.clock.now(), queries.last_setup_time(database) + 1)
        now += now % world.market.timeframe == 0
        # Its trade will heed the exit condition only at later closes than `now`.
        unread = setup.exit_when and now - session.candles_to > world.market.timeframe
        if unread or not session.candles_to:
            raise InputError("The daemon is still reading the candles. Try again in a moment.")
        store_answer(database, command, "approved")
        session.use(book)
        decision = await session.engine.approve(
            escalated, command.seq, now, book, session.candles_to,
            lambda _: session.exit_has_held(setup) or ended_by_signal(database, setup),
        )  # fmt: skip
        return await self._entry(decision)

    async def _entry(self, decision: Decision) -> str:
        """What came of an approval, once the exchange has shown it."""
        journal, deadline = self.session.journal, time.monotonic() + CONFIRMED_WITHIN
        name = f"{decision.setup.symbol} {decision.setup.side}"
        while any(t.decision_id == decision.id and t.state.pending for t in journal.live_trades()):
            if time.monotonic() > deadline:
                raise KestrelError(f"{name}: order status unknown")
            await asyncio.sleep(_LOOK_SECONDS)
        journal.flush()
        seq = queries.seq_of(journal.database, decision.id)
        trade = queries.trade_of(journal.database, decision.id)
        if trade is None:
            why = decision.outcome + (f" by {decision.limit}" if decision.limit else "")
            raise InputError(f"The rules still refuse {name}: {why} (decision {seq}).")
        if trade.state is TradeState.REJECTED:
            raise KestrelError(f"No entry in {name} (decision {seq}): {trade.detail}")
        fill = f"{amount(trade.quantity)} at {price_text(trade.entry_price, decision.instrument)}"
        exits = f"stop-loss {amount(trade.placed_stop)}, take-profit {amount(trade.plan.target)}"
        return f"Filled {name}: {fill}, {exits} (decision {seq})."

    def _waiting(self, seq: int) -> Decision:
        """Raises InputError unless that decision is an escalation that can still be answered."""
        journal = self.session.journal
        journal.flush()
        decision = queries.decision_by_seq(journal.database, seq)
        if decision is None:
            raise InputError(f"There is no decision {seq}.")
        if decision.outcome is not Outcome.ESCALATED:
            raise InputError(f"Decision {seq} was not escalated: it is {decision.outcome}.")
        if decision.setup.gate:
            raise InputError(f"Decision {seq} is a gated bot's, which has had its answer.")
        if answer := answer_to(journal.database, seq):
            raise InputError(f"Decision {seq} was already {answer}.")
        if self.session.world.clock.now() > (end := decision.setup.time + self.approve_within):
            raise InputError(f"It is too late for decision {seq}: it expired at {iso(end)}.")
        return decision

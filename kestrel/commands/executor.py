"""Carries out the operator's commands inside the daemon. None can loosen anything."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import assert_never

from kestrel.commands.context import drop_note
from kestrel.commands.files import CHECK, Answer
from kestrel.commands.give import CONFIRMED_WITHIN, carry_out, halt
from kestrel.domain.command import Command, CommandKind, CommandState
from kestrel.domain.decision import Decision
from kestrel.domain.errors import ExchangeError, InputError, KestrelError
from kestrel.domain.market import price_text
from kestrel.domain.ruling import Outcome
from kestrel.domain.text import amount
from kestrel.domain.times import iso
from kestrel.domain.trade import Exit, Trade, TradeState
from kestrel.engine.session import TradingSession
from kestrel.execution.kill_switch import FileSwitch
from kestrel.journal import queries
from kestrel.journal.commands import answer_to, ended_by_signal, stage_answer
from kestrel.journal.queries import last_setup_time
from kestrel.rules.book import RuleBook

_LOOK_SECONDS = 0.5


@dataclass(frozen=True, slots=True)
class CommandExecutor:
    session: TradingSession
    switch: FileSwitch
    """The operator's, so that a halt through it is not taken for a fault."""
    book: Callable[[], RuleBook]
    approve_within: int

    async def carry_out(self, command: Command) -> Command:
        try:
            return command.answered(*await self._answer(command))
        except InputError as error:
            return command.answered(CommandState.REFUSED, str(error))
        except (KestrelError, OSError) as error:
            return command.answered(CommandState.UNFINISHED, f"{error}. {CHECK}")

    async def _answer(self, command: Command) -> Answer:
        match command.kind:
            case CommandKind.TIGHTEN | CommandKind.REDUCE:
                moved = await carry_out(command, self.session.exits)
                return moved.state, moved.answer
            case CommandKind.HALT:
                return CommandState.DONE, halt(self.switch, command)
            case CommandKind.RESUME:
                return CommandState.DONE, self._resume()
            case CommandKind.FLATTEN:
                halt(self.switch, command)
                state, closed = await self._close(None)
                return state, f"Entries are halted. {closed}"
            case CommandKind.CLOSE:
                return await self._close(command.symbol)
            case CommandKind.APPROVE:
                return await self._approve(command)
            case CommandKind.REFUSE:
                setup = self._waiting(command.seq).setup
                self._use_up(command, "refused")
                return CommandState.DONE, f"{setup.symbol} {setup.side} is refused, and not traded."
            case CommandKind.DROP_NOTE:
                return CommandState.DONE, drop_note(self.session.journal.database, command.seq)
            case _:
                assert_never(command.kind)

    def _resume(self) -> str:
        """It never awaits, so no halt of Kestrel's own can come between the look and the act."""
        if (reason := self.switch.reason()) is None:
            return "Entries were not halted."
        drawdown = self.session.journal.engine_state().performance.drawdown_halted
        if drawdown or not self.switch.is_operators():
            raise InputError(
                f"A limit or a fault has set this halt ({reason}). "
                "Only `kestrel resume`, on the machine itself, lifts it."
            )
        self.switch.resume()
        return f"The halt is lifted. It was: {reason}"

    async def _close(self, symbol: str | None) -> Answer:
        broker, journal = self.session.broker, self.session.journal
        meant = {t.decision_id: t for t in journal.live_trades() if symbol in (None, t.plan.symbol)}
        if symbol and not meant:
            raise InputError(f"No position is open in {symbol}.")
        deadline = time.monotonic() + CONFIRMED_WITHIN

        def left() -> list[Trade]:
            return [trade for trade in journal.live_trades() if trade.decision_id in meant]

        async def close(key: str, name: str) -> None:
            while time.monotonic() < deadline and any(t.decision_id == key for t in left()):
                try:
                    await broker.close(name, Exit.OPERATOR)
                except ExchangeError as error:
                    trouble.append(f" The exchange failed: {error}.")
                await asyncio.sleep(_LOOK_SECONDS if left() else 0)

        trouble = [""]
        await asyncio.gather(*(close(key, trade.plan.symbol) for key, trade in meant.items()))
        if still := ", ".join(trade.plan.symbol for trade in left()):
            return CommandState.UNFINISHED, f"{still} may still be open.{trouble[-1]} {CHECK}"
        closed = ", ".join(sorted(trade.plan.symbol for trade in meant.values()))
        return CommandState.DONE, f"Closed {closed}." if closed else "No position is open."

    async def _approve(self, command: Command) -> Answer:
        session, book = self.session, self.book()
        world, database = session.world, session.journal.database
        escalated = self._waiting(command.seq)
        setup = escalated.setup
        notes = world.notes.active(setup.symbol, world.clock.now())
        if unseen := [note for note in notes if note.alarming and note not in escalated.notes]:
            raise InputError(f"An alarming note has come since: {unseen[0].text[:200]}")
        if not session.candles_to:
            raise InputError("The daemon has only just started. Try again in a moment.")
        self._use_up(command, "approved")
        session.use(book)
        # A setup's id holds its time, so an approval shares neither a decision's nor a close's.
        now = max(world.clock.now(), last_setup_time(database) + 1)
        now += now % world.market.timeframe == 0
        decision = await session.engine.approve(
            escalated, command.seq, now, book, session.candles_to,
            lambda _: ended_by_signal(database, setup),
        )  # fmt: skip
        return await self._entry(decision)

    async def _entry(self, decision: Decision) -> Answer:
        """What came of an approval, once the exchange has shown it."""
        journal, deadline = self.session.journal, time.monotonic() + CONFIRMED_WITHIN
        name = f"{decision.setup.symbol} {decision.setup.side}"
        while any(t.decision_id == decision.id and t.state.pending for t in journal.live_trades()):
            if time.monotonic() > deadline:
                return CommandState.UNFINISHED, f"{name}: order status unknown. {CHECK}"
            await asyncio.sleep(_LOOK_SECONDS)
        journal.flush()
        seq = queries.seq_of(journal.database, decision.id)
        trade = queries.trade_of(journal.database, decision.id)
        if trade is None:
            why = decision.outcome + (f" by {decision.limit}" if decision.limit else "")
            return CommandState.REFUSED, f"The rules still refuse {name}: {why} (decision {seq})."
        if trade.state is TradeState.REJECTED:
            return CommandState.UNFINISHED, f"No entry in {name} (decision {seq}): {trade.detail}"
        fill = f"{amount(trade.quantity)} at {price_text(trade.entry_price, decision.instrument)}"
        exits = f"stop-loss {amount(trade.stop)}, take-profit {amount(trade.plan.target)}"
        return CommandState.DONE, f"Filled {name}: {fill}, {exits} (decision {seq})."

    def _waiting(self, seq: int) -> Decision:
        """Raises InputError unless that decision is an escalation that can still be answered."""
        journal = self.session.journal
        journal.flush()
        decision = queries.decision_by_seq(journal.database, seq)
        if decision is None:
            raise InputError(f"There is no decision {seq}.")
        if decision.outcome is not Outcome.ESCALATED:
            raise InputError(f"Decision {seq} was not escalated: it is {decision.outcome}.")
        if answer := answer_to(journal.database, seq):
            raise InputError(f"Decision {seq} was already {answer}.")
        if self.session.world.clock.now() > (end := decision.setup.time + self.approve_within):
            raise InputError(f"It is too late for decision {seq}: it expired at {iso(end)}.")
        return decision

    def _use_up(self, command: Command, answer: str) -> None:
        """On disk before anything is awaited, so that no second answer is ever acted on."""
        journal = self.session.journal
        stage_answer(journal.database, command.seq, f"{answer} ({command.source})")
        journal.flush()

"""Carries out an operator's command, whichever face gave it and whichever process runs it.

None can loosen anything, and none is called done before the exchange shows it.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Protocol

from kestrel.commands.context import drop_note
from kestrel.commands.halt import halt_reason, throw_switch
from kestrel.config.home import Home
from kestrel.domain.command import (
    CHECK,
    CONFIRMED_WITHIN,
    Answer,
    Closing,
    Command,
    CommandKind,
    CommandState,
)
from kestrel.domain.errors import InputError, KestrelError
from kestrel.domain.text import amount
from kestrel.domain.trade import AdjustmentCause, AdjustmentState, Trade
from kestrel.engine.exits import ExitManager
from kestrel.execution.close_requests import request_close
from kestrel.execution.kill_switch import DaemonSwitch

_LOOK_SECONDS = 1.0


class CommandBroker(Protocol):
    async def flatten(self, symbol: str | None) -> list[Closing]: ...

    async def follow(self, symbol: str) -> object: ...


@dataclass(frozen=True, slots=True)
class CommandExecutor:
    home: Home
    switch: DaemonSwitch
    broker: CommandBroker
    exits: ExitManager
    approvals: Callable[[Command], Awaitable[Answer]] | None = None
    """None where no daemon is trading."""

    async def carry_out(self, command: Command) -> Command:
        try:
            match command.kind:
                case CommandKind.FLATTEN | CommandKind.CLOSE:
                    return await self._close(command)
                case CommandKind.TIGHTEN | CommandKind.REDUCE:
                    return command.answered(*await self._adjust(command))
                case CommandKind.HALT | CommandKind.RESUME:
                    drawdown = self.exits.journal.engine_state().performance.drawdown_halted
                    return throw_switch(self.switch, command, drawdown)
            if self.approvals is None:
                raise InputError("The daemon is in safe mode, and only manages its positions.")
            if command.kind is CommandKind.DROP_NOTE:
                dropped = drop_note(self.exits.journal.database, command.seq)
                return command.answered(CommandState.DONE, dropped)
            return command.answered(*await self.approvals(command))
        except InputError as error:
            return command.answered(CommandState.REFUSED, str(error))
        except (KestrelError, OSError) as error:
            return command.answered(CommandState.UNFINISHED, f"{error}. {CHECK}")

    async def _close(self, command: Command) -> Command:
        symbol, halted = command.symbol if command.kind is CommandKind.CLOSE else None, ""
        if symbol is None:
            self.switch.halt(halt_reason(command), own=False)
            halted = "Entries are halted. "
        meant = (t for t in self.exits.journal.live_trades() if symbol in (None, t.plan.symbol))
        requests = [request_close(self.home, trade) for trade in meant]
        closings = await self.broker.flatten(symbol)
        command = replace(command, positions=tuple(closings))
        told = "; ".join(f"{closing.symbol}: {closing.detail}" for closing in closings)
        if not all(closing.ok for closing in closings):
            return command.answered(CommandState.UNFINISHED, f"{halted}{told}. {CHECK}")
        for request in requests:
            request.withdraw_unless_priced()
        if symbol and not any(closing.ours for closing in closings):
            nothing = (
                told or f"No position is open in {symbol}: `kestrel status` lists the open ones"
            )
            return command.answered(CommandState.REFUSED, f"{nothing}.")
        return command.answered(CommandState.DONE, f"{halted}{told or 'No position is open'}.")

    async def _adjust(self, command: Command) -> Answer:
        if command.kind is CommandKind.TIGHTEN:
            before = await self.exits.tighten(command.symbol, command.value, command.source)
        else:
            assert command.value
            before = await self.exits.reduce(command.symbol, command.value, command.source)
        deadline = time.monotonic() + CONFIRMED_WITHIN
        while (outcome := _outcome(before, self.exits)) is None and time.monotonic() < deadline:
            await self.broker.follow(command.symbol)
            await asyncio.sleep(0 if _outcome(before, self.exits) else _LOOK_SECONDS)
        unconfirmed = f"The exchange has not confirmed it yet. {CHECK}"
        return outcome or (CommandState.UNFINISHED, unconfirmed)


def _outcome(before: Trade, exits: ExitManager) -> Answer | None:
    """What came of the move that was added to `before`, or None while it is under way."""
    symbol = before.plan.symbol
    trade = exits.open_trade(symbol)
    if trade is None or trade.decision_id != before.decision_id:
        return CommandState.UNFINISHED, f"The position in {symbol} has closed meanwhile."
    move = next(iter(trade.moves[len(before.moves) :]), None)
    if move is None or move.cause is not AdjustmentCause.OPERATOR:
        return CommandState.UNFINISHED, f"Nothing was done to {symbol}. {CHECK}"
    if not move.state.settled:
        return None
    if move.state is not AdjustmentState.DONE:
        return CommandState.UNFINISHED, f"Nothing of {symbol} was closed: {move.detail}."
    if move.stop:
        moved = f"from {amount(before.stop)} to {amount(move.stop)}"
        return CommandState.DONE, f"{symbol}: the stop-loss has moved {moved}"
    closed = amount(before.held - trade.held)
    return CommandState.DONE, f"{symbol}: closed {closed}, and {amount(trade.held)} is left"

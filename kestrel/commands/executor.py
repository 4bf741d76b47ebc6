"""Carries out an operator's command, whichever face gave it and whichever process runs it.

None can loosen anything, and none is called done before the exchange shows it.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from loguru import logger

from kestrel.commands.give import change_notes, throw_switch
from kestrel.commands.inbox import serve_commands
from kestrel.config.home import Home
from kestrel.domain.command import (
    CHECK,
    CONFIRMED_WITHIN,
    HALTED,
    Command,
    CommandKind,
    CommandState,
)
from kestrel.domain.errors import InputError, KestrelError
from kestrel.domain.text import amount
from kestrel.domain.trade import AdjustmentCause, AdjustmentState, Trade
from kestrel.engine.exits import ExitManager
from kestrel.execution.close_requests import request_close
from kestrel.execution.kill_switch import HaltSwitch
from kestrel.execution.preflight import BareBroker, PreflightBroker
from kestrel.journal.commands import latest_commands, stage_command

_LOOK_SECONDS, _MOST_AT_ONCE = 1.0, 20


@dataclass
class CommandExecutor:
    home: Home
    switch: HaltSwitch
    broker: BareBroker | PreflightBroker
    exits: ExitManager
    approvals: Callable[[Command], Awaitable[str]] | None = None
    """None where no daemon is trading."""

    async def run(self) -> None:
        """Take the commands of other processes, until cancelled."""
        cut_off = f"The daemon stopped before it had an answer. A close goes on. {CHECK}"
        for command in latest_commands(self.exits.journal.database, _MOST_AT_ONCE):
            if command.state is CommandState.RUNNING:
                self._recorded(command.answered(CommandState.UNFINISHED, cut_off))
        await serve_commands(self.home, self.give)

    async def give(self, command: Command) -> Command:
        """Carry out a command and record it, without waiting for the journal."""
        command.check()
        command = self._recorded(replace(command, state=CommandState.RUNNING))
        command = self._recorded(await self.carry_out(command))
        logger.info("Command {}, by {}: {}", command.kind, command.source, command.answer)
        return command

    async def carry_out(self, command: Command) -> Command:
        try:
            if command.kind.closes:
                return await self._close(command)
            if command.kind in (CommandKind.HALT, CommandKind.RESUME):
                drawdown = self.exits.journal.engine_state().performance.drawdown_halted
                return throw_switch(self.switch, command, drawdown)
            if command.kind in (CommandKind.TIGHTEN, CommandKind.REDUCE):
                done = await self._adjust(command)
            elif self.approvals is None:
                raise InputError("The daemon is in safe mode, and only manages its positions.")
            elif command.kind in (CommandKind.NOTE, CommandKind.DROP_NOTE):
                done = change_notes(self.exits.journal.database, command)
            else:
                done = await self.approvals(command)
        except InputError as error:
            return command.answered(CommandState.REFUSED, str(error))
        except (KestrelError, OSError) as error:
            return command.answered(CommandState.UNFINISHED, f"{error}. {CHECK}")
        return command.answered(CommandState.DONE, done)

    def _recorded(self, command: Command) -> Command:
        command = stage_command(self.exits.journal.database, command)
        self.exits.journal.save()
        return command

    async def _close(self, command: Command) -> Command:
        symbol, halted = (None, HALTED) if command.kind.halts else (command.symbol, "")
        if halted:
            throw_switch(self.switch, command)
        meant = (t for t in self.exits.journal.live_trades() if symbol in (None, t.plan.symbol))
        requests = [request_close(self.home, trade) for trade in meant]
        closings = await self.broker.flatten(symbol)
        command = replace(command, positions=tuple(closings))
        told = "; ".join(f"{closing.symbol}: {closing.detail}" for closing in closings)
        if not all(closing.ok for closing in closings):
            return command.answered(CommandState.UNFINISHED, f"{halted}{told}. {CHECK}")
        for request in requests:
            if request.written and not request.price:  # With a price, it records a paper close.
                request.path.unlink(missing_ok=True)
        if symbol and not any(closing.ours for closing in closings):
            nothing = f"No position is open in {symbol}: `kestrel status` lists the open ones"
            return command.answered(CommandState.REFUSED, f"{told or nothing}.")
        return command.answered(CommandState.DONE, f"{halted}{told or 'No position is open'}.")

    async def _adjust(self, command: Command) -> str:
        if command.kind is CommandKind.TIGHTEN:
            before = await self.exits.tighten(command.symbol, command.value, command.source)
        else:
            assert command.value
            before = await self.exits.reduce(command.symbol, command.value, command.source)
        deadline = time.monotonic() + CONFIRMED_WITHIN
        while (outcome := _outcome(before, self.exits)) is None:
            if time.monotonic() > deadline:
                raise KestrelError("The exchange has not confirmed it yet")
            await self.broker.follow(command.symbol)
            await asyncio.sleep(0 if _outcome(before, self.exits) else _LOOK_SECONDS)
        return outcome


def _outcome(before: Trade, exits: ExitManager) -> str | None:
    """What came of the move that was added to `before`, or None while it is under way."""
    symbol = before.plan.symbol
    trade = exits.open_trade(symbol)
    if trade is None or trade.decision_id != before.decision_id:
        raise KestrelError(f"The position in {symbol} has closed meanwhile")
    move = next(iter(trade.moves[len(before.moves) :]), None)
    if move is None or move.cause is not AdjustmentCause.OPERATOR:
        raise KestrelError(f"Nothing was done to {symbol}")
    if not move.state.settled:
        return None
    if move.state is not AdjustmentState.DONE:
        raise KestrelError(f"Nothing of {symbol} was closed: {move.detail}")
    if move.stop:
        moved = f"from {amount(before.stop)} to {amount(move.stop)}"
        return f"{symbol}: the stop-loss has moved {moved}"
    return f"{symbol}: closed {amount(before.held - trade.held)}, and {amount(trade.held)} is left"

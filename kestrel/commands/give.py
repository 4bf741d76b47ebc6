"""Gives the daemon a command and waits for its answer; and carries one out, as the daemon does.

A command changes the journal, which has one writer. It is called done only once the exchange shows
it, and one that the daemon does not take up at once is never carried out.
"""

import asyncio
import time
from contextlib import closing, suppress

from kestrel.commands.files import CHECK, Answer, Request, ask_daemon, post
from kestrel.config.home import Home, daemon_pid, lock_home
from kestrel.config.settings import load_settings
from kestrel.domain.command import Command, CommandKind, CommandState
from kestrel.domain.context import Note
from kestrel.domain.errors import InputError, KestrelError
from kestrel.domain.fills import Costs
from kestrel.domain.text import amount, shortened
from kestrel.domain.trade import AdjustmentCause, AdjustmentState, Trade
from kestrel.engine.exits import ExitManager
from kestrel.execution.kill_switch import FileSwitch
from kestrel.journal.commands import JournalCommands
from kestrel.journal.database import Database
from kestrel.journal.fills import ExitRecorder
from kestrel.journal.notes import JournalNotes
from kestrel.system.alerts import OnceAlerts
from kestrel.system.clock import wall_time
from kestrel.wiring.journal import home_journal, write_journal

_RECONCILE_SECONDS = 1.0
CONFIRMED_WITHIN = 30.0
_MOST_CANDLES = 5000


async def give_command(home: Home, command: Command) -> Command:
    """Returns it with its answer. Raises KestrelError where no daemon is running.

    A halt waits for nobody: it holds from now on, with the daemon hung or down.
    """
    command.check()
    running = daemon_pid(home) is not None
    if command.kind is CommandKind.HALT:
        command = command.answered(CommandState.DONE, halt(FileSwitch(home.halt_file), command))
        with suppress(KestrelError):
            post(home, Request(command, wall_time()))
        down = "" if running else " The daemon is not running, and will start halted."
        return command.answered(command.state, command.answer + down)
    if not running:
        raise KestrelError("The daemon is not running. Nothing was done, and nothing will be.")
    return command.answered(*await ask_daemon(home, command))


async def give_note(home: Home, note: Note) -> Answer:
    """It takes the journal's write lock only where no daemon needs it."""
    if daemon_pid(home) is not None:
        return await ask_daemon(home, note)
    with write_journal(home) as database:
        return store_note(database, note)


def store_note(database: Database, note: Note) -> Answer:
    try:
        if JournalNotes(database).add(note):
            return CommandState.DONE, "The note is stored. Briefs have it from the next candle on."
    except KestrelError as error:
        return CommandState.REFUSED, str(error)
    return CommandState.REFUSED, "The same note is in force already."


def halt(switch: FileSwitch, command: Command) -> str:
    switch.halt(f"{shortened(command.reason, 200) or 'halted by the operator'} ({command.source})")
    return "Entries are halted. Open positions keep their stop-loss and take-profit."


async def give_or_carry_out(home: Home, command: Command) -> Command:
    """With no daemon running, this process stands in for it, and needs its secrets."""
    if daemon_pid(home) is not None:
        return await give_command(home, command)
    from kestrel.wiring.trading import open_trading

    settings, alerts = load_settings(home), OnceAlerts()
    if not home.journal.exists():
        raise InputError(f"No position is open in {command.symbol}: this home has never run.")
    with lock_home(home, 0), closing(Database(home.journal)) as database:
        journal = home_journal(home, database, settings.mode, alerts)
        switch, commands = FileSwitch(home.halt_file, own=True), JournalCommands(database)
        async with open_trading(settings, home, journal, switch, alerts) as trading:
            clock, market, trades = trading.clock, trading.market, journal.live_trades()
            journal.listeners.append(ExitRecorder(database, clock))
            await clock.sync()
            close = clock.now() // market.timeframe * market.timeframe
            behind = (close - min((t.decided for t in trades), default=close)) // market.timeframe
            window = min(max(behind, 0) + 2, _MOST_CANDLES)
            await market.advance(close, window, {trade.plan.symbol for trade in trades})
            await trading.broker.reconcile()
            exits = ExitManager(clock, market, trading.broker, journal, Costs.of(settings.paper))
            command = commands.give(command.answered(CommandState.RUNNING, ""), wall_time())
            commands.answer(command := await carry_out(command, exits))
            await trading.broker.reconcile()
            journal.flush()
    return command


async def carry_out(command: Command, exits: ExitManager) -> Command:
    try:
        if command.kind is CommandKind.TIGHTEN:
            before = await exits.tighten(command.symbol, command.value, command.source)
        else:
            assert command.value
            before = await exits.reduce(command.symbol, command.value, command.source)
        deadline = time.monotonic() + CONFIRMED_WITHIN
        while (outcome := _outcome(before, exits)) is None and time.monotonic() < deadline:
            await exits.broker.reconcile()
            await asyncio.sleep(0 if _outcome(before, exits) else _RECONCILE_SECONDS)
    except InputError as error:
        return command.answered(CommandState.REFUSED, str(error))
    except KestrelError as error:
        return command.answered(CommandState.UNFINISHED, f"{error}. {CHECK}")
    unconfirmed = f"It is stored, but the exchange has not confirmed it yet. {CHECK}"
    return command.answered(*outcome or (CommandState.UNFINISHED, unconfirmed))


def _outcome(before: Trade, exits: ExitManager) -> Answer | None:
    """Of the move that was added to `before`. None while it is under way."""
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

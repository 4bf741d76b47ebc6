"""Reaches a home's positions without the daemon: in safe mode, and for one command.

It needs only the key. Broken settings are salvaged, but never lead to another account than the
one that the home is bound to. Without the journal it works on a copy in memory: the exchange is
the truth, so the daemon later books what happened meanwhile.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass, replace
from operator import attrgetter

from pydantic import ValidationError

from kestrel.commands.executor import CommandExecutor
from kestrel.config.home import Home, lock_home
from kestrel.config.salvage import salvage_settings
from kestrel.config.settings import Settings, load_blocks, load_settings
from kestrel.domain.command import Closing, Command, CommandState
from kestrel.domain.errors import InputError, KestrelError
from kestrel.domain.fills import Costs
from kestrel.domain.ports import Alerts
from kestrel.domain.trade import Trade
from kestrel.engine.exits import ExitManager
from kestrel.exchanges.connect import TIMEOUT
from kestrel.exchanges.port import Exchange, if_answered
from kestrel.exchanges.settings import ExchangeSettings
from kestrel.execution import preflight
from kestrel.execution.binding import Binding, fingerprint
from kestrel.execution.close_requests import EVERY_SYMBOL, UNWRITTEN, request_close
from kestrel.execution.kill_switch import HaltSwitch
from kestrel.execution.preflight import BareBroker
from kestrel.journal.database import Database, read_journal
from kestrel.journal.fills import ExitRecorder
from kestrel.journal.journal import Journal
from kestrel.journal.live_trades import read_live_trades
from kestrel.market.universe import UniverseSettings
from kestrel.reports.trade_news import untold_news
from kestrel.system.alerts import OnceAlerts
from kestrel.wiring.journal import home_journal, memory_journal
from kestrel.wiring.trading import Trading, open_unchecked

_SILENT = "The daemon does not answer"
_LOCK_WAIT_MS = 200
_ACCOUNT = attrgetter("mode", "exchange", "account")
_MOST_CANDLES, _PAPER_TIMEOUT = 5000, 4


@dataclass(frozen=True, slots=True)
class RecoveryContext:
    settings: Settings
    """Only `mode`, `exchange`, `alerts`, `webhook` and `mqtt` can be relied on."""
    binding: Binding | None
    trades: Sequence[Trade] | None
    """The live ones. None where the journal is gone, unreadable, another home's or an old backup.

    By an old backup's trades, a later trade's stop-loss would be cancelled as an orphan.
    """
    exact: bool
    """`paper` can be relied on too. Fees that were guessed would book a wrong result."""

    async def confirm_account(self, exchange: Exchange | None) -> None:
        """Raises InputError for another account's key, and ExchangeError for no answer."""
        if exchange and self.binding and self.binding.key != fingerprint(self.settings.exchange):
            key_info = await preflight.read_key_info(exchange, self.settings)
            preflight.raise_problems(preflight.account_problems(self.binding.account, key_info))


def read_recovery(home: Home) -> RecoveryContext:
    """Raises InputError where the account is not known, or sound settings name another."""
    journalled, trades = None, None
    # However the journal is damaged, the positions must be reached.
    with suppress(Exception), read_journal(home.journal, _LOCK_WAIT_MS) as database:
        journalled = Binding.in_journal(database)
        if not any(preflight.backup_problems(home, database)):
            trades = [live.trade for live in read_live_trades(database)]
    binding = Binding.read(home) or journalled
    if binding and not (journalled and _ACCOUNT(journalled) == _ACCOUNT(binding)):
        trades = None
    settings, paper = _settings(home, binding), {}
    with suppress(InputError):
        paper = {"paper": load_blocks(home, {"paper"}).paper}
    return RecoveryContext(settings.model_copy(update=paper), binding, trades, bool(paper))


def _settings(home: Home, binding: Binding | None) -> Settings:
    try:
        settings = load_settings(home)
    except InputError as error:
        with suppress(ValidationError):
            return _salvaged(home, binding) if binding else load_blocks(home, {"mode", "exchange"})
        raise error from None
    if binding is None:
        return settings
    # Settings of another mode would find nothing to close, and say that all is flat.
    named = {
        "mode": binding.mode if "mode" in settings.model_fields_set else None,
        "exchange.id": binding.exchange if "id" in settings.exchange.model_fields_set else None,
    }
    preflight.raise_problems(preflight.mode_problems(settings, named.get, home))
    if (settings.mode, settings.exchange.id) == (binding.mode, binding.exchange):
        return settings
    # The line was lost, and the default stands in for it.
    return _salvaged(home, binding)


def _salvaged(home: Home, binding: Binding) -> Settings:
    found = salvage_settings(home)
    # An address that was given for another exchange is not for this one's key.
    elsewhere = "id" in found.exchange.model_fields_set and found.exchange.id != binding.exchange
    address = (not elsewhere and found.exchange.base_url) or binding.base_url
    timeframe = binding.timeframe or found.exchange.timeframe
    bound = {"id": binding.exchange, "base_url": address, "timeframe": timeframe}
    exchange = ExchangeSettings.model_validate(dict(found.exchange) | bound)
    return Settings.model_validate(dict(found) | {"mode": binding.mode, "exchange": exchange})


@asynccontextmanager
async def open_stand_in(
    home: Home, settings: Settings, journal: Journal, alerts: Alerts
) -> AsyncIterator[tuple[Trading[BareBroker], CommandExecutor]]:
    held = UniverseSettings(symbols=tuple(sorted({t.plan.symbol for t in journal.live_trades()})))
    settings = settings.model_copy(update={"universe": held})
    timeout = _PAPER_TIMEOUT if settings.mode == "paper" else TIMEOUT
    switch = HaltSwitch(home.halt_file, own=True)
    async with open_unchecked(settings, home, journal, switch, alerts, timeout=timeout) as parts:
        journal.listeners.append(ExitRecorder(journal.database, parts.clock))
        costs = Costs.of(settings.paper)
        exits = ExitManager(parts.clock, parts.market, parts.broker, journal, costs)
        yield parts, CommandExecutor(home, switch, parts.broker, exits)


async def read_market(parts: Trading[BareBroker], journal: Journal) -> None:
    """Read the time and the held contracts, and on paper the candles that were missed."""
    if trades := journal.live_trades():
        await parts.clock.sync()
        step = parts.market.timeframe
        close = parts.clock.now() // step * step
        since = close if parts.exchange else min(trade.decided for trade in trades)
        window = min(max(close - since, 0) // step + 2, _MOST_CANDLES)
        await parts.market.advance(close, window, {trade.plan.symbol for trade in trades})


async def carry_out_alone(home: Home, command: Command) -> Command:
    """Carry out a command on a position in this process, which needs the exchange's key for it."""
    recovery, alerts, closes = read_recovery(home), OnceAlerts(), command.kind.closes
    paper = recovery.settings.mode == "paper"
    if paper and recovery.trades is None and closes:
        written = request_close(home, symbol := command.symbol or EVERY_SYMBOL).written
        fate = "the daemon is asked to close" if written else UNWRITTEN
        asked = Closing(symbol, False, f"the journal cannot be read: {fate}")
        return replace(command, positions=(asked,)).answered(CommandState.UNFINISHED, asked.detail)
    # If this process has no key, or gets nowhere, the daemon closes them when it is back.
    meant = (trade for trade in recovery.trades or () if command.symbol in ("", trade.plan.symbol))
    left = [request_close(home, trade).written for trade in meant if closes]
    async with AsyncExitStack() as stack:
        trusted = recovery.trades and recovery.exact
        journal = _own_journal(home, recovery.settings.mode, alerts, stack) if trusted else None
        if journal is None and paper and recovery.trades and not closes:
            raise KestrelError(f"{_SILENT}, and has the paper books. Nothing was done.")
        journal = journal or stack.enter_context(memory_journal(recovery.trades or (), alerts))
        try:
            opening = open_stand_in(home, recovery.settings, journal, alerts)
            parts, executor = await stack.enter_async_context(opening)
            await recovery.confirm_account(parts.exchange)
        except InputError as error:
            later = " The daemon will close it when it is back." if left and all(left) else ""
            raise InputError(
                f"{_SILENT}, and this process cannot act for it.{later} To act "
                f"now, use the `kestrel` command where it has the exchange's key. {error}"
            ) from None
        if not closes:
            await read_market(parts, journal)
            await parts.broker.follow(command.symbol)
        elif paper and journal.database.path:
            await if_answered(read_market(parts, journal))
        command = await executor.carry_out(command)
        if not closes:  # The stop-loss is fitted to what is left.
            await parts.broker.follow(command.symbol)
        journal.save()
    return command


def _own_journal(home: Home, mode: str, alerts: Alerts, stack: AsyncExitStack) -> Journal | None:
    """The home's journal, held until the stack closes, if it is free."""
    with suppress(KestrelError, OSError):
        stack.enter_context(lock_home(home, 0))
        database = stack.enter_context(closing(Database(home.journal, _LOCK_WAIT_MS)))
        journal = home_journal(home, database, mode, alerts)
        journal.listeners.append(untold_news(database))
        return journal
    return None

"""Stands in for the daemon's broker and executor: in safe mode, and for one command.

It needs only the key and the account that the home is bound to. Without the journal it works on
a copy in memory: the exchange is the truth, so the daemon later books what happened meanwhile.
"""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing, suppress
from dataclasses import dataclass, replace

from kestrel.commands.executor import CommandExecutor
from kestrel.commands.recovery import RecoveryContext, read_recovery
from kestrel.config.home import Home, lock_home
from kestrel.domain.command import Closing, Command, CommandKind, CommandState
from kestrel.domain.errors import ExchangeError, InputError, KestrelError
from kestrel.domain.fills import Costs
from kestrel.domain.ports import Alerts
from kestrel.domain.times import parse_span
from kestrel.engine.exits import ExitManager
from kestrel.exchanges.clock import ExchangeClock
from kestrel.exchanges.connect import open_exchange, open_source, shared_client_state
from kestrel.exchanges.port import Exchange
from kestrel.execution.broker import ExchangeBroker
from kestrel.execution.close_requests import EVERY_SYMBOL, request_close
from kestrel.execution.kill_switch import DaemonSwitch
from kestrel.execution.live_paper import LivePaperBroker
from kestrel.journal.database import Database
from kestrel.journal.fills import ExitRecorder
from kestrel.journal.journal import Journal
from kestrel.market.live import LiveMarket
from kestrel.market.universe import Universe, UniverseSettings
from kestrel.reports.trade_news import untold_news
from kestrel.system.alerts import OnceAlerts
from kestrel.wiring.journal import home_journal, memory_journal
from kestrel.wiring.trading import exchange_broker

_LOCK_WAIT_MS = 200
_MOST_CANDLES = 5000


@dataclass(frozen=True, slots=True)
class StandIn:
    recovery: RecoveryContext
    journal: Journal
    clock: ExchangeClock
    market: LiveMarket
    exchange: Exchange | None
    """None on paper."""
    broker: ExchangeBroker | LivePaperBroker
    executor: CommandExecutor

    async def read_market(self) -> None:
        """Read the time and the held contracts, and on paper the candles that were missed."""
        step, trades = self.market.timeframe, self.journal.live_trades()
        if not trades:
            return
        await self.clock.sync()
        close = self.clock.now() // step * step
        since = close if self.exchange else min(trade.decided for trade in trades)
        window = min(max(close - since, 0) // step + 2, _MOST_CANDLES)
        await self.market.advance(close, window, {trade.plan.symbol for trade in trades})


@asynccontextmanager
async def open_stand_in(
    home: Home, recovery: RecoveryContext, journal: Journal, alerts: Alerts
) -> AsyncIterator[StandIn]:
    settings, shared = recovery.settings, shared_client_state(alerts)
    parts, paper = (settings.exchange, settings.mode == "testnet"), settings.mode == "paper"
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        exchange = None if paper else await enter(aclosing(open_exchange(*parts, shared=shared)))
        source = await enter(
            aclosing(open_source(*parts, shared=shared, timeout=4 if paper else 20))
        )
        clock, switch = ExchangeClock(source), DaemonSwitch(home.halt_file)
        held = tuple(sorted({trade.plan.symbol for trade in journal.live_trades()}))
        universe = Universe(UniverseSettings(symbols=held), source, alerts)
        step = parse_span(settings.exchange.timeframe)
        market = await enter(aclosing(LiveMarket(source, clock, universe, step, alerts)))
        broker: ExchangeBroker | LivePaperBroker
        if exchange:
            broker = await enter(
                aclosing(exchange_broker(exchange, clock, journal, switch, alerts))
            )
        else:
            broker = LivePaperBroker(settings.paper, clock, market, journal, switch, home=home)
        journal.listeners.append(ExitRecorder(journal.database, clock))
        exits = ExitManager(clock, market, broker, journal, Costs.of(settings.paper))
        executor = CommandExecutor(home, switch, broker, exits)
        yield StandIn(recovery, journal, clock, market, exchange, broker, executor)


async def carry_out_alone(home: Home, command: Command) -> Command:
    """Carry out a command on a position in this process, which needs the exchange's key for it."""
    closes = command.kind in (CommandKind.CLOSE, CommandKind.FLATTEN)
    recovery, alerts = read_recovery(home), OnceAlerts()
    paper = recovery.settings.mode == "paper"
    if paper and recovery.trades is None and closes:
        request_close(home, symbol := command.symbol or EVERY_SYMBOL)
        asked = Closing(symbol, False, "the journal cannot be read: the daemon is asked to close")
        return replace(command, positions=(asked,)).answered(CommandState.UNFINISHED, asked.detail)
    # If this process has no key, or gets nowhere, the daemon closes them when it is back.
    meant = (trade for trade in recovery.trades or () if command.symbol in ("", trade.plan.symbol))
    left = [request_close(home, trade).path.exists() for trade in meant if closes]
    async with AsyncExitStack() as stack:
        journal = _own_journal(home, recovery, alerts, stack)
        if journal is None and paper and recovery.trades and not closes:
            raise KestrelError(
                "The daemon does not answer, and has the paper books. Nothing was done."
            )
        trades = () if recovery.outdated else recovery.trades or ()
        journal = journal or stack.enter_context(memory_journal(trades, alerts))
        try:
            stand_in = await stack.enter_async_context(
                open_stand_in(home, recovery, journal, alerts)
            )
        except InputError as error:
            later = " The daemon will close it when it is back." if left and all(left) else ""
            raise InputError(
                f"The daemon does not answer, and this process cannot act for it.{later} To act "
                f"now, use the `kestrel` command where it has the exchange's key. {error}"
            ) from None
        if stand_in.exchange:
            await recovery.confirm_account(stand_in.exchange)
        if not closes:
            await stand_in.read_market()
            await stand_in.broker.follow(command.symbol)
        elif paper and journal.database.path:
            with suppress(ExchangeError):
                await stand_in.read_market()
        command = await stand_in.executor.carry_out(command)
        journal.save()
    return command


def _own_journal(
    home: Home, recovery: RecoveryContext, alerts: Alerts, stack: AsyncExitStack
) -> Journal | None:
    """The home's journal, held until the stack closes, if it is free and can be trusted."""
    if not recovery.trades or recovery.outdated or not recovery.exact:
        return None
    with suppress(KestrelError, OSError):
        stack.enter_context(lock_home(home, 0))
        database = stack.enter_context(closing(Database(home.journal, _LOCK_WAIT_MS)))
        journal = home_journal(home, database, recovery.settings.mode, alerts)
        journal.listeners.append(untold_news(database))
        return journal
    return None

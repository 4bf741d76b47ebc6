"""Closes positions for `kestrel close` and `kestrel halt --flatten`, with no help from a daemon.

The rules, the model and the journal's write lock are not needed. Nor are sound settings or a
journal that can be read, where the home is bound to an account.
"""

from collections.abc import Sequence
from contextlib import aclosing, closing, suppress
from dataclasses import dataclass

from kestrel.commands.recovery import read_recovery
from kestrel.config.home import Home, daemon_pid, lock_home
from kestrel.config.settings import Settings, load_blocks
from kestrel.domain.errors import ExchangeError, KestrelError
from kestrel.domain.market import Quote
from kestrel.domain.ports import MarketSource
from kestrel.domain.times import parse_span
from kestrel.domain.trade import Trade
from kestrel.exchanges.clock import ExchangeClock
from kestrel.exchanges.connect import open_exchange, open_source
from kestrel.execution.flatten import Closed, flatten
from kestrel.execution.kill_switch import FileSwitch
from kestrel.execution.live_paper import EVERY_SYMBOL, LivePaperBroker, request_close
from kestrel.execution.paper import PaperBroker
from kestrel.journal.database import Database
from kestrel.journal.fills import ExitRecorder
from kestrel.market.live import LiveMarket, usable
from kestrel.market.universe import Universe, UniverseSettings
from kestrel.system.alerts import OnceAlerts
from kestrel.wiring.journal import home_journal

_LOCK_WAIT_MS = 200
_MOST_CANDLES = 5000


@dataclass(frozen=True, slots=True)
class Closing:
    """What became of one position."""

    symbol: str
    ok: bool
    """False where something of Kestrel's may still be open."""
    detail: str
    ours: bool = True


async def close_positions(home: Home, symbol: str | None) -> list[Closing]:
    """Kestrel's position in `symbol`, or all of them."""
    recovery = read_recovery(home)
    settings, trades = recovery.settings, recovery.trades
    if settings.mode == "paper":
        return await _close_on_paper(settings, home, trades, symbol)
    async with aclosing(open_exchange(settings.exchange, settings.mode == "testnet")) as exchange:
        await recovery.confirm_account(exchange)
        return [_told(closed) for closed in await flatten(exchange, trades, symbol)]


def _told(closed: Closed) -> Closing:
    if closed.foreign:
        return Closing(closed.symbol, True, "left alone, as Kestrel did not open it", ours=False)
    if closed.ok:
        return Closing(closed.symbol, True, f"closed {closed.quantity.normalize():f}")
    left = f"{closed.remaining.normalize():f} still open" if closed.remaining else "not settled"
    return Closing(closed.symbol, False, f"{left}: {closed.problem}")


async def _close_on_paper(
    settings: Settings, home: Home, trades: Sequence[Trade] | None, symbol: str | None
) -> list[Closing]:
    async with aclosing(open_source(settings.exchange, testnet=False, timeout=4)) as source:
        if trades is None:
            name = symbol or EVERY_SYMBOL
            request_close(home, None, name, await _quote(source, symbol) if symbol else None)
            return [
                Closing(name, False, "the journal cannot be read: the daemon is asked to close")
            ]
        requests = {}
        for trade in (chosen := [t for t in trades if symbol in (None, t.plan.symbol)]):
            name = trade.plan.symbol
            requests[name] = request_close(home, trade, name, await _quote(source, name))
        if chosen and daemon_pid(home) is None:
            with suppress(KestrelError):
                # Fees that were guessed would book a wrong result.
                exact = load_blocks(home, {"mode", "exchange", "paper"})
                if exact.mode == "paper":
                    await _book(exact, home, source, trades)
    closings = []
    for name, request in sorted(requests.items()):
        at = f" at {request.price.normalize():f}" if request.price else ""
        if not request.path.exists():
            closings.append(Closing(name, True, f"closed on paper{at}"))
        elif request.price:
            closings.append(Closing(name, True, f"closed on paper{at}, for the daemon to book"))
        else:
            closings.append(Closing(name, False, "there is no price: the daemon is asked to close"))
    return closings


async def _quote(source: MarketSource, symbol: str) -> Quote | None:
    try:
        return usable(symbol, await source.quote(symbol))
    except ExchangeError:
        return None


async def _book(
    settings: Settings, home: Home, source: MarketSource, trades: Sequence[Trade]
) -> None:
    """As the daemon would. The home is held only once the candles are here, and so for a moment."""
    clock, alerts = ExchangeClock(source), OnceAlerts()
    held, step = {trade.plan.symbol for trade in trades}, parse_span(settings.exchange.timeframe)
    universe = Universe(UniverseSettings(symbols=tuple(sorted(held))), source, alerts)
    async with aclosing(LiveMarket(source, clock, universe, step, alerts)) as market:
        await clock.sync()
        close = (clock.last_reading or 0) // step * step
        since = min(trade.decided for trade in trades)
        await market.advance(close, min(max(0, close - since) // step + 2, _MOST_CANDLES), held)
        with lock_home(home, 0), closing(Database(home.journal, _LOCK_WAIT_MS)) as database:
            journal = home_journal(home, database, settings.mode, alerts)
            journal.listeners.append(ExitRecorder(database, clock))
            broker = PaperBroker(settings.paper, clock, market, journal, FileSwitch(home.halt_file))
            await LivePaperBroker(broker, home, journal, clock, market).reconcile()

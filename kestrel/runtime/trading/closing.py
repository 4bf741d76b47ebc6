"""Closes positions for `kestrel close` and `kestrel halt --flatten`, with no help from a daemon.

The rules, the model, the other blocks of the settings and the journal's write lock are not needed,
and a journal that cannot even be read is done without.
"""

from collections.abc import Sequence
from contextlib import aclosing, closing, suppress
from dataclasses import dataclass

from kestrel.domain.errors import KestrelError, VenueError
from kestrel.domain.market import Quote
from kestrel.domain.source import MarketSource
from kestrel.domain.times import parse_span
from kestrel.domain.trade import Trade, TradeState
from kestrel.execution.flatten import Closed, flatten
from kestrel.execution.paper import PaperBroker
from kestrel.execution.switch import FileSwitch
from kestrel.execution.venues import open_source, open_venue
from kestrel.journal import reading
from kestrel.journal.database import Database
from kestrel.journal.journal import Journal
from kestrel.journal.keys import load_signer
from kestrel.market.clock import VenueClock
from kestrel.market.live import LiveMarket, usable
from kestrel.market.settings import UniverseSettings
from kestrel.market.universe import Universe
from kestrel.runtime.alerts import OnceAlerts
from kestrel.runtime.home import Home
from kestrel.runtime.lock import daemon_pid, lock_home
from kestrel.runtime.settings import Settings, load_blocks
from kestrel.runtime.trading import guards
from kestrel.runtime.trading.paper_closes import EVERY_SYMBOL, AttentivePaperBroker, request_close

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


@dataclass(frozen=True, slots=True)
class _Books:
    trades: Sequence[Trade] | None = None
    """None where the journal cannot be read."""
    other_account: str | None = None
    """The journal's account, where the key is not yet known to be of it."""


async def close_positions(home: Home, symbol: str | None) -> list[Closing]:
    """Kestrel's position in `symbol`, or all of them."""
    settings = load_blocks(home, {"mode", "exchange"})
    books = _read_books(settings, home)
    if settings.mode == "paper":
        settings = load_blocks(home, {"exchange", "paper"})
        return await _close_on_paper(settings, home, books.trades, symbol)
    async with aclosing(open_venue(settings.exchange, settings.mode == "testnet")) as venue:
        if books.other_account:
            with suppress(VenueError):
                guards.refuse(guards.account_refusals(books.other_account, await venue.facts()))
        return [_told(closed) for closed in await flatten(venue, books.trades, symbol)]


def _read_books(settings: Settings, home: Home) -> _Books:
    if not home.journal.exists():
        return _Books([] if settings.mode == "paper" else None)
    try:
        with closing(Database(home.journal, _LOCK_WAIT_MS)) as database:
            refusals = guards.journal_refusals(settings, database)
            trades = reading.trades(database, *(state for state in TradeState if not state.final))
            known = guards.knows_key(database, settings.exchange)
            account = None if known else guards.journal_account(database)
    except Exception:  # However the journal is damaged, the positions must close.
        return _Books()
    # Settings of another mode would find nothing to close, and say that all is flat.
    guards.refuse(refusals)
    return _Books(trades, account)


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
                await _book(settings, home, source, trades)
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
    except VenueError:
        return None


async def _book(
    settings: Settings, home: Home, source: MarketSource, trades: Sequence[Trade]
) -> None:
    """As the daemon would. The home is held only once the candles are here, and so for a moment."""
    clock, alerts = VenueClock(source), OnceAlerts(lambda message: None)
    held, step = {trade.plan.symbol for trade in trades}, parse_span(settings.exchange.timeframe)
    universe = Universe(UniverseSettings(symbols=tuple(sorted(held))), source, alerts)
    async with aclosing(LiveMarket(source, clock, universe, step, alerts)) as market:
        await clock.sync()
        close = (clock.last_reading or 0) // step * step
        since = min(trade.decided for trade in trades)
        await market.advance(close, min(max(0, close - since) // step + 2, _MOST_CANDLES), held)
        with lock_home(home, 0), closing(Database(home.journal, _LOCK_WAIT_MS)) as database:
            sign = load_signer(home.signing_key, home.public_key)
            journal = Journal(database, home.public_log, settings.mode, sign, alerts)
            broker = PaperBroker(settings.paper, clock, market, journal, FileSwitch(home.halt_file))
            await AttentivePaperBroker(broker, home, journal, clock, market).reconcile()

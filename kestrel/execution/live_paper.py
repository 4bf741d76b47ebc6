"""Closing a paper position from outside the daemon.

Paper positions live in the journal, which has one writer. So a command leaves a file with the
price and time of the close, and whoever holds the home books it as of then.
"""

from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from kestrel.config.home import Home
from kestrel.domain.market import Quote
from kestrel.domain.ports import Clock
from kestrel.domain.times import DAY
from kestrel.domain.trade import Account, Adjustment, Exit, Trade
from kestrel.execution.paper import PaperBroker
from kestrel.journal.journal import Journal
from kestrel.market.live import LiveMarket
from kestrel.system.files import drafted

EVERY_SYMBOL = "ALL"
_PREFIX = "close-"


@dataclass(frozen=True, slots=True)
class CloseRequest:
    path: Path
    time: int | None = None
    price: Decimal | None = None
    """Unknown where the exchange gave none: then the position is closed when this is read."""

    def covers(self, trade: Trade) -> bool:
        named = self.path.name.removeprefix(_PREFIX) in (trade.plan.symbol, EVERY_SYMBOL)
        return named and (self.time is None or trade.decided <= self.time)


def request_close(
    home: Home, trade: Trade | None, symbol: str, quote: Quote | None
) -> CloseRequest:
    """An earlier request for the same trade stands, if it has a price."""
    path = home.state / f"{_PREFIX}{symbol}"
    if (earlier := _read(path)).price and (trade is None or earlier.covers(trade)):
        return earlier
    # A quiet book's quote may be older than the trade.
    opened = (trade.opened or trade.decided) if trade else 0
    with drafted(path, shared=True) as draft:
        draft.write_text(f"{max(quote.time, opened)} {quote.mark}\n" if quote else "", "utf-8")
    return _read(path)


def _requests(home: Home) -> list[CloseRequest]:
    requests = map(_read, home.state.glob(f"{_PREFIX}*"))
    return sorted(requests, key=lambda request: (request.price is None, request.path))


def _read(path: Path) -> CloseRequest:
    with suppress(OSError, ValueError, ArithmeticError):
        time, price = path.read_text(encoding="utf-8").split()
        if 0 < Decimal(price) < Decimal("Infinity"):
            return CloseRequest(path, int(time), Decimal(price))
    return CloseRequest(path)


@dataclass(frozen=True, slots=True)
class LivePaperBroker:
    """The paper broker on a live market: it heeds requests, and waits for candles that are due."""

    broker: PaperBroker
    home: Home
    journal: Journal
    clock: Clock
    market: LiveMarket

    async def account(self) -> Account:
        return await self.broker.account()

    async def enter(self, trade: Trade) -> Trade:
        return await self.broker.enter(trade)

    async def close(self, symbol: str, why: Exit) -> None:
        # The last candle may hold a stop that came first, and a signal's close is tried again.
        if why is not Exit.SIGNAL or not self.market.awaits(symbol, self.clock.now()):
            await self.broker.close(symbol, why)

    def adjust(self, trade: Trade, move: Adjustment) -> None:
        # After a start, the candles that were missed may hold an exit that came first.
        if not self.market.awaits(trade.plan.symbol, move.time - self.market.timeframe):
            self.broker.adjust(trade, move)

    async def reconcile(self) -> None:
        for request in _requests(self.home):
            if not await self._book(request):
                return
        # After a long stop, a position must not be written off before its candles are read.
        now, trades = self.clock.now(), self.journal.live_trades()
        overdue = (trade.plan for trade in trades if trade.plan.overdue(now - DAY))
        if not any(self.market.awaits(plan.symbol, plan.close_by or now) for plan in overdue):
            await self.broker.reconcile()

    async def _book(self, request: CloseRequest) -> bool:
        """False while candles are awaited, in which a stop may have come first."""
        time = request.time or self.clock.now()
        for trade in filter(request.covers, self.journal.live_trades()):
            symbol = trade.plan.symbol
            if self.market.awaits(symbol, time):
                return False
            if request.price:
                self.broker.close_as_of(symbol, request.price, time, Exit.OPERATOR)
            else:
                await self.broker.close(symbol, Exit.OPERATOR)
        if self.journal.save():
            request.path.unlink(missing_ok=True)
        return True

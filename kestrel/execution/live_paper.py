"""The paper broker on a live market: it heeds close requests, and waits for due candles."""

from dataclasses import dataclass

from kestrel.config.home import Home
from kestrel.domain.command import Closing
from kestrel.domain.text import amount
from kestrel.domain.times import DAY
from kestrel.domain.trade import Adjustment, Exit, Trade
from kestrel.exchanges.port import if_answered
from kestrel.execution.close_requests import UNWRITTEN, CloseRequest, close_requests, request_close
from kestrel.execution.paper import PaperBroker
from kestrel.journal.journal import Journal
from kestrel.market.live import LiveMarket


@dataclass(eq=False)
class LivePaperBroker(PaperBroker):
    market: LiveMarket
    store: Journal
    home: Home
    has_stray = False

    async def close(self, symbol: str, why: Exit, decision_id: str | None = None) -> None:
        # The last candle may hold a stop that came first, and a signal's close is tried again.
        if why is not Exit.SIGNAL or not self.market.awaits(symbol, self.clock.now()):
            await super().close(symbol, why)

    def adjust(self, trade: Trade, move: Adjustment) -> None:
        # After a start, the candles that were missed may hold an exit that came first.
        if not self.market.awaits(trade.plan.symbol, move.time - self.market.timeframe):
            super().adjust(trade, move)

    async def follow(self, symbol: str | None = None) -> None:
        """Carry out the close requests, and then reconcile."""
        for request in close_requests(self.home):
            if not await self._book(request):
                return
        await self.reconcile()

    async def reconcile(self) -> None:
        # After a long stop, a position must not be written off before its candles are read.
        now, trades = self.clock.now(), self.store.live_trades()
        overdue = (trade.plan for trade in trades if trade.plan.overdue(now - DAY))
        if not any(self.market.awaits(plan.symbol, plan.close_by or now) for plan in overdue):
            await super().reconcile()

    async def flatten(self, symbol: str | None) -> list[Closing]:
        closings = []
        for trade in sorted(self.store.live_trades(), key=lambda trade: trade.plan.symbol):
            if symbol not in (None, name := trade.plan.symbol):
                continue
            request = request_close(self.home, trade, await if_answered(self.market.quote(name)))
            at = f" at {amount(request.price)}" if request.price else ""
            booked = request.price and self.store.database.path and await self._book(request)
            if booked and self.store.save():
                closings.append(Closing(name, True, f"closed on paper{at}"))
            elif not request.written:
                closings.append(Closing(name, False, UNWRITTEN))
            elif request.price:
                closings.append(Closing(name, True, f"closed on paper{at}, for the daemon to book"))
            else:
                asked = "there is no price: the daemon is asked to close"
                closings.append(Closing(name, False, asked))
        return closings

    async def _book(self, request: CloseRequest) -> bool:
        """Carry out a request. False while candles are awaited, in which a stop may come first."""
        time = (request.price and request.time) or self.clock.now()
        for trade in filter(request.covers, self.store.live_trades()):
            if self.market.awaits(symbol := trade.plan.symbol, int(time)):
                return False
            if request.price:
                self.close_as_of(symbol, request.price, int(time), Exit.OPERATOR)
            else:
                await super().close(symbol, Exit.OPERATOR)
        if self.store.save():
            request.path.unlink(missing_ok=True)
        return True

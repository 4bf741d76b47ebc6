"""Keeps the candles that the console's charts need, as the console may ask no exchange."""

import asyncio
from pathlib import Path

from kestrel.domain.market import Candles
from kestrel.engine.session import TradingSession
from kestrel.journal.candles import store_candles

_FIRST, _AFTER = 400, 24
"""How many are kept when a symbol is first wanted, and once its last setup has ended."""


class ChartCandles:
    def __init__(self, path: Path, session: TradingSession) -> None:
        self._path, self._session = path, session
        self._wanted_until: dict[str, int] = {}
        self._stored_to: dict[str, int] = {}

    async def save(self) -> None:
        """Store the chart in a thread, so that no stop-loss waits for this file."""
        if new := self._new():
            await asyncio.to_thread(store_candles, self._path, new)
            self._stored_to |= {symbol: c.time.item(-1) + c.timeframe for symbol, c in new.items()}

    def _new(self) -> dict[str, Candles]:
        session, market = self._session, self._session.world.market
        close, new = session.candles_to, {}
        held = (trade.plan.symbol for trade in session.journal.live_trades())
        for symbol in (*held, *session.tracker.symbols):
            self._wanted_until[symbol] = close + _AFTER * market.timeframe
        for symbol, until in self._wanted_until.items():
            if until >= close and (history := market.history(symbol)):
                candles = history.candles
                end = candles.closed_by(close)
                start = max(candles.closed_by(self._stored_to.get(symbol, 0)), end - _FIRST)
                if start < end:
                    new[symbol] = candles[start:end]
        return new

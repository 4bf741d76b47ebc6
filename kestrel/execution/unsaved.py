"""Trades that are kept in memory alone, for a broker that works without the journal."""

from collections.abc import Callable, Iterable, Sequence

from kestrel.domain.trade import Tally, Trade, TradeState


class UnsavedTrades:
    def __init__(
        self,
        trades: Iterable[Trade],
        on_change: Callable[[Trade, Trade], None] = lambda before, after: None,
        resumable: bool = True,
    ) -> None:
        """Where a later start could take the trades up from the journal, they are `resumable`.

        It would not know of a partial exit, so then none counts as stored, and none is sent.
        """
        self.trades = {trade.decision_id: trade for trade in trades}
        self._on_change, self._resumable = on_change, resumable

    def live_trades(self) -> Sequence[Trade]:
        return [trade for trade in self.trades.values() if not trade.state.final]

    def last_rejected(self) -> Sequence[Trade]:
        return [trade for trade in self.trades.values() if trade.state is TradeState.REJECTED]

    def tally(self) -> Tally:
        return Tally()

    def save_trade(self, trade: Trade) -> None:
        before, self.trades[trade.decision_id] = self.trades[trade.decision_id], trade
        self._on_change(before, trade)

    def save(self) -> bool:
        return not self._resumable

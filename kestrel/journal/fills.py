"""Stores and reads each exit of a trade. The trade itself holds only their sums."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from sqlmodel import col, select

from kestrel.domain.ports import Clock
from kestrel.domain.trade import ZERO, Trade, TradeFill, TradeState, latest_exit_price
from kestrel.journal.database import Database
from kestrel.journal.journal import JournalListener
from kestrel.journal.tables import ExitFillRow


@dataclass(frozen=True, slots=True)
class ExitRecorder(JournalListener):
    database: Database
    clock: Clock

    def on_trade(self, before: Trade, after: Trade) -> None:
        if before.state is TradeState.CLOSED:
            self._correct(before, after)
        if (quantity := after.exited_quantity - before.exited_quantity) <= 0:
            return
        price, fee = latest_exit_price(before, after), after.fees - before.fees
        if after.quantity != before.quantity:
            # The entry was first seen along with it, so their fees are split by value.
            turnover = after.entry_price * after.quantity + after.exit_price * after.exited_quantity
            fee = after.fees * price * quantity / turnover if turnover else ZERO
        gross = after.gross - before.gross
        time = after.last_exit if after.last_exit != before.last_exit else None
        self._stage(after, TradeFill(time or self.clock.now(), quantity, price, fee, gross))

    def _correct(self, before: Trade, after: Trade) -> None:
        """Put the fills that came late in the place of the last exit, which was an estimate."""
        for last in stored_exits(self.database, after).get(after.id, [])[-1:]:
            moved = (after.exit_price - before.exit_price) * after.exited_quantity / last.quantity
            fee, gross = (
                last.fee + after.fees - before.fees,
                last.gross + after.gross - before.gross,
            )
            self._stage(before, replace(last, price=last.price + moved, fee=fee, gross=gross))

    def _stage(self, trade: Trade, fill: TradeFill) -> None:
        key = {"trade_id": trade.id, "exited_quantity": str(trade.exited_quantity)}
        self.database.stage(ExitFillRow, tuple(key.values()), **key, body=fill)


def stored_exits(database: Database, trade: Trade | None = None) -> dict[str, list[TradeFill]]:
    """The exits of one trade or of all, oldest first, by the trade's id."""
    rows = select(ExitFillRow.trade_id, ExitFillRow.exited_quantity, col(ExitFillRow.body))
    found = database.read(rows.where(ExitFillRow.trade_id == trade.id) if trade else rows)
    exits: dict[str, list[TradeFill]] = {}
    for trade_id, _, fill in sorted(found, key=lambda row: Decimal(row.exited_quantity)):
        exits.setdefault(trade_id, []).append(fill)
    return exits


def fills_of(trade: Trade, stored: Sequence[TradeFill] = ()) -> list[TradeFill]:
    """The entry, then the exits."""
    opened, exits = trade.opened or trade.decided, list(stored)
    if trade.closed and exits:
        # It may have been seen only at a restart, and this is the exchange's own time.
        *partial, last = (replace(fill, time=min(fill.time, trade.closed)) for fill in exits)
        exits = [*partial, replace(last, time=trade.closed)]
    fee = trade.fees - sum(fill.fee for fill in exits)
    return [TradeFill(opened, trade.quantity, trade.entry_price, fee), *exits]

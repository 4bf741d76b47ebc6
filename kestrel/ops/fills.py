"""A trade's entry and each of its exits. The trade itself holds only their sums."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from sqlmodel import col, select

from kestrel.domain.move import MoveState
from kestrel.domain.ports import Clock
from kestrel.domain.trade import ZERO, Trade
from kestrel.journal.database import Database
from kestrel.journal.journal import JournalListener
from kestrel.journal.tables import PropertyRow, adapter


@dataclass(frozen=True, slots=True)
class TradeFill:
    """All that filled between two looks at the exchange, at its average price."""

    time: int
    quantity: Decimal
    price: Decimal
    fee: Decimal
    gross: Decimal = ZERO


@dataclass(frozen=True, slots=True)
class ExitRecorder(JournalListener):
    database: Database
    clock: Clock

    def on_trade(self, before: Trade, after: Trade) -> None:
        if (quantity := after.exited_quantity - before.exited_quantity) <= 0:
            return
        price, fee = latest_exit_price(before, after), after.fees - before.fees
        if after.quantity != before.quantity:
            fee = _share_of_fees(after, price * quantity)
        fill = TradeFill(self.clock.now(), quantity, price, fee, after.gross - before.gross)
        key, text = f"exit:{after.id}:{after.exited_quantity}", adapter(TradeFill).dump_json(fill)
        self.database.stage(PropertyRow, key, key=key, value=text.decode())


def latest_exit_price(before: Trade, after: Trade) -> Decimal:
    """Of what was closed between the two. Where that is nothing, the average of all exits."""
    quantity = after.exited_quantity - before.exited_quantity
    if quantity <= 0 or not before.exited_quantity:
        return after.exit_price
    return (_exit_value(after) - _exit_value(before)) / quantity


def stored_exits(database: Database, trade: Trade | None = None) -> dict[str, list[TradeFill]]:
    """By the trade's id: those of one trade, or of all."""
    key, prefix = col(PropertyRow.key), f"exit:{trade.id if trade else ''}"
    rows = select(key, PropertyRow.value).where(key > prefix, key < f"{prefix}~")
    exits: dict[str, list[TradeFill]] = {}
    for name, text in sorted(database.read(rows), key=lambda row: Decimal(row[0].split(":")[2])):
        exits.setdefault(name.split(":")[1], []).append(adapter(TradeFill).validate_json(text))
    return exits


def fills_of(trade: Trade, stored: Sequence[TradeFill] = ()) -> list[TradeFill]:
    """The entry, then the exits. They add up to the trade: what was not stored is one exit."""
    opened, exits = trade.opened or trade.decided, list(stored)
    if (quantity := trade.exited_quantity - sum(fill.quantity for fill in exits)) > 0:
        value = _exit_value(trade) - sum(fill.quantity * fill.price for fill in exits)
        gross = trade.gross - sum(fill.gross for fill in exits)
        done = (m.time for m in trade.moves if m.quantity and m.state is MoveState.DONE)
        time = trade.closed or max(done, default=opened)
        exits.append(
            TradeFill(time, quantity, value / quantity, _share_of_fees(trade, value), gross)
        )
    if trade.closed and exits:
        # It may have been seen only at a restart, and this is the exchange's own time.
        *partial, last = (replace(fill, time=min(fill.time, trade.closed)) for fill in exits)
        exits = [*partial, replace(last, time=trade.closed)]
    fee = trade.fees - sum(fill.fee for fill in exits)
    return [TradeFill(opened, trade.quantity, trade.entry_price, fee), *exits]


def _exit_value(trade: Trade) -> Decimal:
    return trade.exit_price * trade.exited_quantity


def _share_of_fees(trade: Trade, value: Decimal) -> Decimal:
    whole = trade.entry_price * trade.quantity + _exit_value(trade)
    return trade.fees * value / whole if whole else ZERO

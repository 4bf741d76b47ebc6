"""Works out a trade's figures from the exchange's fills, and whose a position is from their ids."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from kestrel.domain.setup import Side
from kestrel.domain.times import MINUTE
from kestrel.domain.trade import ZERO, Exit, OrderPlan, Trade, TradeState
from kestrel.exchanges.ids import Role, client_id, exit_of, trade_id_of
from kestrel.exchanges.port import ExchangePosition, Fill, OpenOrder

SLACK = MINUTE
"""Widens a window of fills, since no two clocks agree."""


@dataclass(slots=True)
class FillTotals:
    entered: Decimal = ZERO
    cost: Decimal = ZERO
    exited: Decimal = ZERO
    proceeds: Decimal = ZERO
    fees: Decimal = ZERO
    others: Decimal = ZERO
    """Somebody else's part of the position."""
    rival: bool = False
    """That part was entered by another Kestrel."""
    opened: int | None = None
    last_exit: Fill | None = None
    doubt: str = ""

    @property
    def held(self) -> Decimal:
        return self.entered - self.exited


def sum_fills(trade: Trade, fills: Iterable[Fill]) -> FillTotals:
    """Add up a trade's fills. Somebody else's sale comes out of their own part first."""
    totals, side, own_entry = FillTotals(), trade.plan.side, client_id(trade.id, Role.ENTRY)
    if old := trade.carried:
        cost, proceeds = old.quantity * old.entry_price, old.exited_quantity * old.exit_price
        totals = FillTotals(old.quantity, cost, old.exited_quantity, proceeds, old.fees)
        totals.opened = old.opened
    for fill in fills:
        fees = totals.fees
        if fill.client_id == own_entry:
            totals.opened = totals.opened or fill.time
            totals.entered += fill.quantity
            totals.cost += fill.quantity * fill.price
            totals.fees += fill.fee
        elif fill.side is not side:
            by_hand = fill.cause is None and trade_id_of(fill.client_id) != trade.id
            theirs = totals.others if by_hand else ZERO
            ours = min(max(fill.quantity - theirs, ZERO), totals.held)
            totals.others = max(totals.others - (fill.quantity - ours), ZERO)
            totals.rival &= totals.others > 0
            if ours:
                totals.exited += ours
                totals.proceeds += ours * fill.price
                totals.fees += fill.fee * ours / fill.quantity
                totals.last_exit = fill
        elif totals.entered or _is_entry(fill):
            totals.others += fill.quantity
            totals.rival |= _is_entry(fill)
        if fill.unpriced and totals.fees != fees:
            totals.doubt = f"a fee was paid in {fill.unpriced}, which has no price: it is estimated"
    return totals


def bought_by_others(side: Side, fills: Iterable[Fill]) -> Decimal:
    return sum((f.quantity for f in fills if f.side is side and not trade_id_of(f.client_id)), ZERO)


def with_fills(trade: Trade, totals: FillTotals) -> Trade:
    """The trade with the figures of its fills, which must hold the entry."""
    paid = totals.cost * totals.exited / totals.entered
    return replace(
        trade,
        quantity=totals.entered,
        entry_price=totals.cost / totals.entered,
        opened=totals.opened,
        exited_quantity=totals.exited,
        exit_price=totals.proceeds / totals.exited if totals.exited else ZERO,
        gross=(totals.proceeds - paid) * trade.plan.side.sign,
        fees=totals.fees,
        last_exit=totals.last_exit.time if totals.last_exit else trade.last_exit,
    )


def cause_of(trade: Trade, fill: Fill) -> Exit:
    if fill.cause is not None:
        return fill.cause
    if trade_id_of(fill.client_id) != trade.id:
        return Exit.OUTSIDE
    # A bracket is both stop-loss and take-profit under one id: the price says which it was.
    target = trade.plan.target
    at_stop = target is None or abs(fill.price - trade.stop) <= abs(fill.price - target)
    return exit_of(fill.client_id) or (Exit.STOP if at_stop else Exit.TARGET)


def written_off(trade: Trade) -> Trade:
    """The trade with its rest counted as stopped out, where the exchange shows no closing fill."""
    rest = trade.quantity - trade.exited_quantity
    return replace(
        trade,
        exited_quantity=trade.quantity,
        exit_price=(trade.exit_price * trade.exited_quantity + trade.stop * rest) / trade.quantity,
        gross=trade.gross + (trade.stop - trade.entry_price) * rest * trade.plan.side.sign,
        detail="the exchange shows no closing fill: booked at the stop price, as an estimate",
        provisional=True,
    )


def stray_trade(
    symbol: str,
    position: ExchangePosition | None,
    triggers: Sequence[OpenOrder],
    fills: Sequence[Fill],
    ended: Collection[str],
    now: int,
) -> Trade | None:
    """A position with Kestrel's ids that no known trade accounts for, as a trade.

    The fills decide. Where they reach back to neither its entry nor somebody else's purchase,
    Kestrel's stop-loss on the position does.
    """

    def trade(trade_id: str, side: Side, quantity: Decimal, price: Decimal, time: int) -> Trade:
        stop = next((o.stop for o in triggers if o.stop and o.closes is side), ZERO)
        plan = OrderPlan(symbol, side, quantity, price, stop, None, 1, None)
        return Trade(trade_id, time, plan, TradeState.OPEN, quantity, price, time)

    entries = {trade_id_of(f.client_id): f for f in reversed(fills) if _is_entry(f)}
    for trade_id, fill in entries.items():
        if trade_id and trade_id not in ended and (position is None or position.side is fill.side):
            totals = sum_fills(trade(trade_id, fill.side, ZERO, ZERO, fill.time), fills)
            if totals.held:
                whole = trade(trade_id, fill.side, totals.entered, fill.price, fill.time)
                return with_fills(whole, totals)
    if position is None or bought_by_others(position.side, fills) >= position.quantity:
        return None
    for order in triggers:
        if order.stop and (its := trade_id_of(order.client_id)) and its not in {*entries, *ended}:
            quantity = min(order.quantity or position.quantity, position.quantity)
            found = trade(its, position.side, quantity, position.price, now)
            return replace(found, carried=replace(found, followed=now))
    return None


def _is_entry(fill: Fill) -> bool:
    return fill.client_id == client_id(trade_id_of(fill.client_id) or "-", Role.ENTRY)

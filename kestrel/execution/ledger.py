"""What a symbol's fills mean for one trade. Worked out anew each time, so none counts twice."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal

from kestrel.domain.setup import Side
from kestrel.domain.trade import ZERO, Exit, Trade
from kestrel.execution.ids import Role, client_id, exit_of, stem_of
from kestrel.execution.venue import Fill


@dataclass(slots=True)
class Ledger:
    entered: Decimal = ZERO
    cost: Decimal = ZERO
    exited: Decimal = ZERO
    proceeds: Decimal = ZERO
    fees: Decimal = ZERO
    others: Decimal = ZERO
    """What somebody else has added to the position since the entry."""
    opened: int | None = None
    last_exit: Fill | None = None

    @property
    def held(self) -> Decimal:
        return self.entered - self.exited


def read_ledger(stem: str, side: Side, fills: Iterable[Fill]) -> Ledger:
    """Somebody else's sale comes out of their own purchases first, and only then out of ours."""
    ledger, entry = Ledger(), client_id(stem, Role.ENTRY)
    for fill in fills:
        if fill.client_id == entry:
            ledger.opened = ledger.opened or fill.time
            ledger.entered += fill.quantity
            ledger.cost += fill.quantity * fill.price
            ledger.fees += fill.fee
        elif ledger.entered and fill.side is side:
            ledger.others += fill.quantity
        elif ledger.entered:
            by_hand = fill.cause is None and stem_of(fill.client_id) != stem
            theirs = max(ledger.others, ZERO) if by_hand else ZERO
            ours = min(max(fill.quantity - theirs, ZERO), ledger.held)
            ledger.others -= fill.quantity - ours
            if ours:
                ledger.exited += ours
                ledger.proceeds += ours * fill.price
                ledger.fees += fill.fee * ours / fill.quantity
                ledger.last_exit = fill
    return ledger


def bought_by_others(side: Side, fills: Iterable[Fill]) -> Decimal:
    return sum((f.quantity for f in fills if f.side is side and not stem_of(f.client_id)), ZERO)


def booked(trade: Trade, ledger: Ledger) -> Trade:
    """The trade with the ledger's figures. The ledger must hold the entry."""
    price = ledger.cost / ledger.entered
    paid = ledger.cost * ledger.exited / ledger.entered
    return replace(
        trade,
        quantity=ledger.entered,
        entry_price=price,
        opened=ledger.opened,
        exited_quantity=ledger.exited,
        exit_price=ledger.proceeds / ledger.exited if ledger.exited else ZERO,
        gross=(ledger.proceeds - paid) * trade.plan.side.sign,
        fees=ledger.fees,
    )


def cause_of(trade: Trade, fill: Fill) -> Exit:
    if fill.cause is not None:
        return fill.cause
    if stem_of(fill.client_id) != trade.id:
        return Exit.OUTSIDE
    # A bracket is both stop and target under one id: the price says which it was.
    at_stop = abs(fill.price - trade.plan.stop) <= abs(fill.price - trade.plan.target)
    return exit_of(fill.client_id) or (Exit.STOP if at_stop else Exit.TARGET)


def written_off(trade: Trade) -> Trade:
    """Where the venue shows neither a position nor how it ended, the rest counts as stopped."""
    plan, rest = trade.plan, trade.quantity - trade.exited_quantity
    return replace(
        trade,
        exited_quantity=trade.quantity,
        exit_price=(trade.exit_price * trade.exited_quantity + plan.stop * rest) / trade.quantity,
        gross=trade.gross + (plan.stop - trade.entry_price) * rest * plan.side.sign,
        detail="the venue shows no closing fill: booked at the stop price, as an estimate",
    )

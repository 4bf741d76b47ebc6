"""Fits a wanted stop-loss or size to a trade and its contract. Neither can add to the risk."""

from dataclasses import replace
from decimal import Decimal

from kestrel.domain.market import Instrument, to_step
from kestrel.domain.move import Move, MoveCause, MoveState
from kestrel.domain.text import amount
from kestrel.domain.trade import Trade


def stop_on_tick(trade: Trade, stop: float | Decimal, terms: Instrument) -> Decimal:
    """Rounded towards the market, once the noise of floats is off."""
    return to_step(Decimal(f"{stop:.12g}"), terms.tick, up=trade.plan.side.sign > 0)


def was_asked_for(trade: Trade, size: Decimal) -> bool:
    """Whether a rule's partial exit down to `size` has had its one try."""
    tried = (m for m in trade.moves if m.cause is MoveCause.PARTIAL and m.size is not None)
    return any(m.size and m.size <= size and m.state is not MoveState.LAPSED for m in tried)


def partial_exit(trade: Trade, move: Move, terms: Instrument) -> Move:
    """`move` with its quantity, or skipped with the reason."""
    assert move.size
    quantity = to_step(trade.held - move.size, terms.lot, up=False)

    def too_small(coins: Decimal) -> bool:
        return not coins or coins < terms.min_quantity or coins * move.price < terms.min_notional

    if too_small(quantity):
        reason = f"{amount(trade.held - move.size)} is under the exchange's minimum order"
    elif too_small(trade.held - quantity):
        reason = f"it would leave {amount(trade.held - quantity)}, under the exchange's minimum"
    else:
        return replace(move, quantity=quantity)
    return replace(move, state=MoveState.SKIPPED, detail=reason)

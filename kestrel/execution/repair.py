"""Brings a trade's stop-loss and take-profit into line with a whole reading of the exchange.

No stop-loss is cancelled until a list and a look-up both show another. So one is moved by amending
it, or by placing the new one first.
"""

from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

from kestrel.domain.text import amount
from kestrel.domain.trade import ZERO, Adjustment, AdjustmentCause, Exit
from kestrel.exchanges.ids import Role, trade_id_of
from kestrel.exchanges.port import OpenOrder, Reason
from kestrel.execution.orders import MOST_FAILURES, Amend, Order, OrderState, Since, Step
from kestrel.execution.protection import (
    ProtectiveOrder,
    covers,
    failure_cause,
    fired_on_shared,
    give_up,
    is_adoptable,
    is_unprotected,
    judge_refusals,
    own_orders,
)

_SPARE_STOPS = 3
"""How many are left standing while replies are slow, as the guard would only send them again."""
_REST = 60


def keep(step: Step, held: Decimal) -> None:
    """Bring the stop-loss and take-profit into line with a whole reading."""
    if step.trade.closing:
        return
    if step.trade.stray:
        _watch_stray(step)
        return
    _adopt_tighter_stop(step)
    stop, own = ProtectiveOrder(step, Role.STOP, held), own_orders(step)
    kept = next(filter(stop.fits, own), None)
    if kept is None and step.seen.listed is not None:
        _repair(stop)
    elif step.lasted(Since.BEYOND, _is_past(step, stop.content[0])) >= step.timing.resend:
        step.close(Exit.STOP)  # It has slept through its price.
    elif kept:
        _tidy(stop, kept, own)
    elif step.trade.stop_id or any(order.refused(Reason.DUPLICATE) for order in stop.attempts):
        pass  # With no list to go by, one that was read back or refused as a duplicate is trusted.
    elif step.lasted(Since.MISSING) >= step.timing.resend:
        message = f"The stop on {step.symbol} cannot be read back, so the position is being closed."
        step.alert("stop", message)
        step.close(Exit.UNPROTECTED)


def _watch_stray(step: Step) -> None:
    """Close a stray position only if it has no stop-loss: its orders may be another machine's."""
    found = f"{step.symbol} has a position with Kestrel's ids that the journal does not know"
    if step.lasted(Since.MISSING, is_unprotected(step)) >= 2 * step.timing.hurry:
        step.alert(None, f"{found}. It has no stop, and is being closed.")
        step.close(Exit.UNPROTECTED)
    kept = f"Its stop is in place; `kestrel close {step.symbol}` closes it."
    step.alert("stray", f"{found}. {'It has no stop.' if is_unprotected(step) else kept}")
    if stop := next((order for order in own_orders(step) if order.stop), None):
        step.trade = replace(step.trade, stop_id=stop.id)


def _adopt_tighter_stop(step: Step) -> None:
    """Adopt a tighter stop-loss. On a shared position, one placed by hand is for the other part."""
    trade, mark = step.trade, _mark(step)
    found = own_orders(step)
    found += [o for o in step.seen.triggers if is_adoptable(trade, o) and not step.shared]
    price, sign = ProtectiveOrder(step, Role.STOP, trade.held).content[0], trade.plan.side.sign
    order = max((o for o in found if o.stop), key=lambda o: (o.stop or 0) * sign, default=None)
    if order and order.stop and mark and (order.stop - price) * sign > 0:
        by_hand = not (order.of_position or trade_id_of(order.client_id))
        move = Adjustment(step.seen.time, AdjustmentCause.EXCHANGE, mark, order.stop)
        if trade.allows(move):
            step.trade = trade.moved(replace(move, order_id=order.id if by_hand else ""))


def _tidy(stop: ProtectiveOrder, kept: OpenOrder, own: Sequence[OpenOrder]) -> None:
    """With the stop-loss in place, cancel what is surplus and see to the take-profit."""
    step, seen = stop.step, stop.step.seen
    stop.read_back(kept)
    step.trade = replace(step.trade.with_stops_in_place(), stop_id=kept.id)
    step.lasted(Since.MISSING, False)
    step.alert("move", None)
    target = replace(stop, role=Role.TARGET)
    if beside := next(filter(target.fits, (kept, *own)), None):
        target.read_back(beside)
        step.trade = replace(step.trade, target_id=beside.id)
        step.alert("target", None)
    if seen.listed is None or (not kept.attached and _amend(stop)):
        return
    surplus = [order for order in own if order not in (kept, beside) and not order.of_position]
    spared = stops = [order for order in surplus if order.stop]
    if all(kept.id in (order.id for order in source) for source in (seen.listed, seen.found)):
        spared = stops[-_SPARE_STOPS:] if seen.slow else []
    if step.listed and step.listed <= step.at_stake and not step.shared:
        # An earlier trade's order would close this position.
        surplus += [o for o in seen.triggers if trade_id_of(o.client_id) and o not in own]
    step.cancel(*(order for order in surplus if order not in spared))
    if step.trade.plan.target and not beside:
        _repair_target(target)


def _repair(stop: ProtectiveOrder) -> None:
    step, attempts, covered = stop.step, stop.attempts, covers(stop.step, stop.held)
    first_look, missing = not step.has(Since.MISSING), step.lasted(Since.MISSING)
    if first_look or fired_on_shared(step):
        # It may have just fired or be about to appear: the two reads are not one moment.
        step.look_again()
        return
    if step.seen.fired or _is_past(step, stop.content[0]):
        step.close(Exit.STOP)
        return
    judge_refusals(step)
    last = attempts[-1] if attempts else None
    if step.trade.closing or _amend(stop) or (last and last.state is OrderState.IN_FLIGHT):
        return
    if last is None:
        # The exchange may go on refusing the id of one that has gone.
        stop.send(new_id=True)
        return
    if last.refused(Reason.CROSSED):
        step.close(Exit.STOP)
        return
    taken = [o for o in attempts if o.state is OrderState.WORKING and o.client_id == last.client_id]
    # An id that is taken as new a second time shows that the first order is nowhere.
    swallowed = len(taken) > 1 and not any(order.error for order in taken)
    if last.state is OrderState.WORKING and (last.error or len(attempts) > 1):
        # Exchanges have taken five seconds to list a new stop-loss.
        if min(missing, step.now - attempts[0].since) < step.timing.resend:
            return
        if not swallowed:
            step.forget(attempts[:-1])
            step.note(Since.MISSING, step.now)
            stop.send(new_id=True)
            return
    if covered and (swallowed or sum(order.ended for order in attempts) >= MOST_FAILURES):
        _keep_the_old(stop, last)
    elif swallowed and is_unprotected(step):
        give_up(step, last)
    else:
        stop.send()


def _amend(stop: ProtectiveOrder) -> bool:
    """Amend an attached stop-loss that a look-up shows wrong: one try a minute."""
    step, (price, quantity) = stop.step, stop.content
    order = next((o for o in own_orders(step) if o.stop and o.attached), None)
    tries = [o for o in step.orders.of(Role.BRACKET) if (o.price, o.quantity) == stop.content]
    if order not in step.seen.found or order is None or stop.fits(order):
        return False
    if tries and step.now - tries[-1].since < _REST:
        # It has a second look to show, and then a new one is placed beside it.
        return False
    step.orders = step.orders.added(Order(Role.BRACKET, "", quantity, price, since=step.now))
    size = None if order.quantity in (None, quantity) else quantity
    step.actions.append(Amend(order, None if stop.has_price(order) else price, size))
    step.lasted(Since.MISSING, False)
    return True


def _keep_the_old(stop: ProtectiveOrder, last: Order) -> None:
    step = stop.step
    for move in step.trade.moves:
        if move.stop == step.trade.stop and not move.state.settled:
            step.trade = step.trade.with_move(move, move.state, failure_cause(last))
            refused = f"could not be moved to {amount(last.price)}: {failure_cause(last)}"
            kept = "The old one stays, and Kestrel closes at market at the new price."
            step.alert("move", f"The stop-loss on {step.symbol} {refused}. {kept}")
    if step.now - last.since >= _REST:
        step.forget(stop.attempts)
        step.look_again()


def _repair_target(target: ProtectiveOrder) -> None:
    step, attempts = target.step, target.attempts
    last = attempts[-1] if attempts else None
    used_before = last and last.ended and last.refused(Reason.DUPLICATE)
    if last and last.ended and len(attempts) > 1:
        step.alert("target", f"{step.symbol} has its stop, but no target yet: {last.error}")
    if last and last.refused(Reason.CROSSED):
        step.close(Exit.TARGET)
    elif last and step.now - last.since < step.timing.resend and not used_before:
        return
    elif _mark(step) and not _is_past(step, target.content[0]):
        step.close(Exit.TARGET)
    else:
        target.send()


def clear_away(step: Step, flat: float) -> bool:
    """Cancel the orders of a position that went `flat` seconds ago. True once it may be booked."""
    seen, own = step.seen, [order for order in own_orders(step) if not order.of_position]
    if seen.listed is not None and {o.id for o in seen.found} - {o.id for o in seen.listed}:
        # The list may be hiding others. This one is left, to show when it works again.
        if flat >= step.timing.disputed:
            blocked = "is blocked until the exchange lists its orders again"
            step.alert("disputed", f"{step.symbol} is flat, and {blocked}.")
        if flat < step.timing.incomplete:
            return False
    step.cancel(*own)
    step.lasted(Since.CLEARED, seen.listed is not None and not own)
    return not own or flat >= step.timing.settle


def _mark(step: Step) -> Decimal:
    """The mark price, or zero where the list gave none."""
    return step.seen.position.mark if step.seen.position else ZERO


def _is_past(step: Step, price: Decimal) -> bool:
    """Whether the mark price is on the losing side of a price."""
    mark = _mark(step)
    return mark > 0 and (mark - price) * step.trade.plan.side.sign <= 0

"""Closes a position, or a part of it, with reduce-only market orders.

A close that seems lost is sent again. A partial exit that was sent twice would take twice its
share, so it is stored as sent before it goes, and only a definite refusal lets it go again.
"""

from dataclasses import replace
from decimal import Decimal

from kestrel.domain.errors import ExchangeError
from kestrel.domain.market import to_step
from kestrel.domain.trade import Adjustment, AdjustmentState, Exit
from kestrel.exchanges.ids import Role, client_id, id_number, number_of
from kestrel.exchanges.port import Reason
from kestrel.execution.orders import Order, OrderState, Since, Step, partial_id
from kestrel.execution.protection import ProtectiveOrder, guard_is_due, is_unprotected

_HOPELESS = (Reason.TOO_SMALL, Reason.UNLISTED)
_HOPELESS_REST = 60
_LONGEST_READ = 30
"""A position that no reading has shown by then is closed on the journal's word."""


def follow_closes(step: Step) -> None:
    for order in map(step.follow, step.orders.closes):
        stuck = order.state is OrderState.WORKING and step.now - order.since >= step.timing.settle
        if stuck or (order.state is OrderState.CANCELLED and not order.error):
            fate = "does not fill" if stuck else "ended with nothing filled"
            error = ExchangeError(f"the closing order {fate}")
            step.orders = step.orders.changed(replace(order, error=error))


def flat_confirmed(step: Step, despite_list: bool = False) -> bool:
    """Whether a close took all that was left, or was refused as there was nothing to reduce."""
    entry = step.orders.entry
    return entry.ended and any(
        (order.filled >= order.held or order.refused(Reason.NOTHING_TO_REDUCE, Reason.UNLISTED))
        and order.since > entry.heard
        and (despite_list or order.heard > step.at(Since.LISTED))
        for order in step.orders.closes
    )


def no_order_in_flight(step: Step) -> bool:
    """Whether no close or partial exit can still fill, and hit the next position."""
    orders, move = step.orders.closes, step.trade.partial_under_way
    if move and move.state is AdjustmentState.SENT:
        if (order := _partial_order(step, move)).ended:
            _end_partial(step, move, order)
        elif order.state is OrderState.WORKING:
            step.cancel(order.client_id)
        orders.append(order)
    return not any(_under_way(step, order, step.timing.resend) for order in orders)


def close_position(step: Step) -> None:
    """Send the next close of a trade that is closing, if one is due. The stop-loss stays."""
    why, closes, quantity = step.trade.closing, step.orders.closes, _to_close(step)
    ours = step.has(Since.HELD) and not step.has(Since.FOREIGN)
    if why is None or quantity <= 0 or not ours or flat_confirmed(step):
        step.look_again(closes and step.seen.whole)
        return
    size, last = _fitted(step, quantity), closes[-1] if closes else None
    failures = sum(order.error is not None for order in closes)
    due = _is_due(step, last, size, failures) if last else _may_begin(step, why)
    if last and last.error and step.seen.whole and (failures > 1 or not due):
        step.alert("close", f"{step.symbol} could not be closed yet: {last.error}")
        stops = step.orders.of(Role.STOP)
        tried = stops and stops[-1].since > last.since
        if is_unprotected(step) and not (tried or last.refused(*_HOPELESS) or step.trade.stray):
            ProtectiveOrder(step, Role.STOP, quantity).send()
    if due:
        used = number_of(last.client_id, why) if last else None
        number = max(id_number(step.seen.time), (used or 0) + 1)
        step.send(Order(why, client_id(step.trade.id, why, number), size, held=step.at_stake))
    elif last and step.seen.whole and failures < 2 and step.now - last.since < step.timing.hurry:
        step.look_again()


def _to_close(step: Step) -> Decimal:
    """What is left, also by the last closes: lists lag, and more could take another's part."""
    alone = step.orders.explained and not step.shared
    recent = (o for o in step.orders.closes if not alone or step.now - o.since < step.timing.settle)
    rests = (order.held - order.filled for order in recent)
    return min(step.listed or step.at_stake, step.at_stake, *rests)


def _fitted(step: Step, quantity: Decimal) -> Decimal:
    """Whole lots first, then the rest rounded up: reduce-only, it takes only what is there."""
    if (terms := step.orders.terms) is None:
        return quantity
    size = to_step(min(quantity, terms.max_quantity or quantity), terms.lot, up=False)
    if size and size >= terms.min_quantity:
        return size
    return quantity if step.shared else terms.covering(quantity)


def _may_begin(step: Step, why: Exit) -> bool:
    """Whether a first close may go. It waits for no reading where the position is known."""
    known = step.has(Since.IDENTIFIED) or why in (Exit.STOP, Exit.UNPROTECTED)
    unread = step.now - step.at(Since.STARTED) >= _LONGEST_READ
    return known or unread or step.listed is not None


def _is_due(step: Step, last: Order, size: Decimal, failures: int) -> bool:
    timing, waited = step.timing, step.now - last.since
    unprotected = is_unprotected(step) or (step.seen.asked is None and guard_is_due(step))
    patience = timing.resend
    if is_unprotected(step):
        patience = min(patience, timing.hurry if last.heard else timing.blind)
    if any(_under_way(step, order, patience) for order in step.orders.closes):
        return False
    if last.refused(*_HOPELESS) and size == last.quantity:
        return waited >= _HOPELESS_REST
    if step.listed is None:
        # With no reading, another could take somebody else's part.
        refused = last.state is OrderState.REJECTED and waited >= timing.resend
        again = not last.ended or refused or (unprotected and waited >= timing.blind)
        alone = (step.has(Since.LISTED) or step.orders.entry.since > 0) and not step.shared
        return again and alone
    if (step.seen.asked or 0) < last.heard and last.filled:
        return False  # The list was read no later than the fill.
    whole = last.filled >= last.held
    return (failures < 2 and not whole) or size != last.quantity or waited >= timing.hurry


def _under_way(step: Step, order: Order, patience: float) -> bool:
    if order.state is OrderState.WORKING:
        return step.now - order.heard < step.timing.resend
    return order.state is OrderState.IN_FLIGHT and step.now - order.since < patience


def carry_out_partial(step: Step) -> None:
    """Take the partial exit that is under way one step on. It protects nothing, and may wait."""
    if (move := step.trade.partial_under_way) is None:
        return
    order, timing = _partial_order(step, move), step.timing
    waited, shrunk = step.now - order.since, step.trade.held < (move.size or 0) + move.quantity
    if move.state is AdjustmentState.DUE:
        if waited >= timing.settle or shrunk:
            why = "the position had become smaller" if shrunk else "it could not be sent in time"
            step.trade = step.trade.with_move(move, AdjustmentState.LAPSED, why)
        elif (step.listed or 0) >= step.trade.held and not step.seen.quiet:
            step.trade = step.trade.with_move(move, AdjustmentState.SENT)
            step.send(order)
    elif order.refused(Reason.BUSY, Reason.CLOCK):
        step.forget([order])
        step.trade = step.trade.with_move(move, AdjustmentState.DUE)
    elif order.ended:
        # The next one is sized by the books, so it is not over until they show it.
        if shrunk or not order.filled or waited >= timing.lost:
            _end_partial(step, move, order)
    elif waited >= timing.lost and step.seen.statuses.get(order.client_id, True) is None:
        unknown = "the exchange knows nothing of its order, which is not sent again"
        step.trade = step.trade.with_move(move, AdjustmentState.SKIPPED, unknown)


def _partial_order(step: Step, move: Adjustment) -> Order:
    """The move's order as the snapshot shows it. An unsent one dates from when it was asked for."""
    name, sent = partial_id(step.trade), move.state is AdjustmentState.SENT
    orders = [order for order in step.orders.of(Role.PARTIAL) if order.client_id == name]
    if not orders or (sent and orders[-1].state is OrderState.UNSENT):
        state = OrderState.IN_FLIGHT if sent else OrderState.UNSENT
        asked = step.seen.asked or step.now
        orders.append(Order(Role.PARTIAL, name, move.quantity, state=state, since=asked))
        step.orders = step.orders.added(orders[-1])
    return step.follow(orders[-1])


def _end_partial(step: Step, move: Adjustment, order: Order) -> None:
    if order.filled:
        short = "" if order.filled >= move.quantity else "its order filled only in part"
        step.trade = step.trade.with_move(move, AdjustmentState.DONE, short)
    else:
        cause = str(order.error or "its order ended with nothing filled")
        step.trade = step.trade.with_move(move, AdjustmentState.SKIPPED, cause)

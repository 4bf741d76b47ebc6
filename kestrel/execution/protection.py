"""Keeps one stop-loss and one take-profit of the right size on the exchange, or gives up.

Lists lag and come back empty, so an order that one lacks is looked up by its id. No stop-loss is
cancelled until a list and a look-up both show another. So one is moved by amending it, or by
placing the new one first. An exchange refuses an id that is in use, so one of unknown status is
sent again under its own id, and is then either placed or shown to exist.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from kestrel.domain.market import to_step
from kestrel.domain.text import amount
from kestrel.domain.trade import ZERO, Adjustment, AdjustmentCause, Exit, Trade, TradeState
from kestrel.exchanges.ids import Role, client_id, id_number, number_of, trade_id_of
from kestrel.exchanges.port import OpenOrder, Reason, Rejected, Unfamiliar
from kestrel.execution.orders import MOST_FAILURES, Amend, Order, OrderState, Read, Since, Step

NEW_TERMS = (Reason.INVALID, Reason.TOO_SMALL)
"""The refusals that a new tick or lot would explain."""
_FLAT = (Reason.NOTHING_TO_REDUCE, Reason.UNLISTED)
_PASSING = (Reason.BUSY, Reason.CLOCK, Reason.TOO_SMALL, *_FLAT)
_SPARE_STOPS = 3
"""How many are left standing while replies are slow, as the guard would only send them again."""
_ID_LIFE, _REST = 5, 60


@dataclass(frozen=True, slots=True)
class ProtectiveOrder:
    """The stop-loss or take-profit that a trade wants, for a size."""

    step: Step
    role: Role
    held: Decimal

    @property
    def content(self) -> tuple[Decimal, Decimal]:
        """Its price, rounded towards the market, and its size, rounded up."""
        trade, terms, is_stop = self.step.trade, self.step.orders.terms, self.role is Role.STOP
        price = trade.stop if is_stop else trade.plan.target or ZERO
        if terms is None:
            return price, self.held
        up = is_stop == (trade.plan.side.sign > 0)
        return to_step(price, terms.tick, up), terms.covering(self.held)

    @property
    def attempts(self) -> list[Order]:
        """Those that were sent for this very order since it was last read back."""
        sent, content = self.step.orders.of(self.role), self.content
        return [o for o in sent if (o.price, o.quantity) == content and not o.id]

    def has_price(self, order: OpenOrder) -> bool:
        price, plan = self.content[0], self.step.trade.plan
        if self.role is Role.TARGET:
            return order.target is not None and order.target in (plan.target, price)
        return order.stop is not None and (order.stop - price) * plan.side.sign >= 0

    def fits(self, order: OpenOrder) -> bool:
        return self.has_price(order) and order.quantity in (None, self.held, self.content[1])

    def read_back(self, order: OpenOrder) -> None:
        """Let the order stand for the attempts before it, so that the guard repeats its id."""
        step, asked = self.step, self.step.seen.asked or 0
        step.forget([each for each in step.orders.of(self.role) if each.since <= asked])
        shown = self.role, order.client_id, order.quantity or ZERO, self.content[0]
        step.orders = step.orders.added(Order(*shown, OrderState.WORKING, asked, id=order.id))

    def send(self, new_id: bool = False) -> None:
        orders, (price, quantity) = self.step.orders, self.content
        sent = orders.of(self.role)
        last = sent[-1] if sent else None
        number = number_of(last.client_id, self.role) if last else None
        same = last and number is not None and (last.price, last.quantity) == (price, quantity)
        if orders.reuses_ids:
            number = number + new_id if same and number is not None else self.first_number
        elif not (last and same and self._may_repeat(last, sent)) or new_id:
            number = max((number or 0) + 1, id_number(self.step.seen.time))
        name = client_id(self.step.trade.id, self.role, number or 0)
        self.step.send(Order(self.role, name, quantity, price))

    @property
    def first_number(self) -> int:
        """The number in its id. The same order has the same one after a restart, and no other."""
        plan = self.step.trade.plan
        if self.content == (plan.stop if self.role is Role.STOP else plan.target, plan.quantity):
            return 0
        text = " ".join(str(part.normalize()) for part in self.content)
        return zlib.crc32(text.encode()) % 10**7 + 1000

    def _may_repeat(self, last: Order, sent: Sequence[Order]) -> bool:
        """Where a cancelled order's id is refused too, an old id's refusal would prove nothing."""
        first = next(order for order in sent if order.client_id == last.client_id)
        fresh = self.step.now - first.since < _ID_LIFE
        return fresh and not first.id and last.state is not OrderState.REJECTED


def is_adopted(trade: Trade, order: OpenOrder) -> bool:
    return any(move.order_id == order.id for move in trade.moves)


def is_adoptable(trade: Trade, order: OpenOrder) -> bool:
    """Whether it is a tighter stop-loss that would close all of the position, and nothing else."""
    if order.stop is None or trade.state is not TradeState.OPEN:
        return False
    whole = order.quantity is None or order.quantity >= trade.held
    by_hand = order.closes is trade.plan.side and not trade_id_of(order.client_id)
    return by_hand and whole and trade.tightened_by(order.stop)


def own_orders(step: Step) -> list[OpenOrder]:
    """The trade's stop-losses and take-profits, those that are attached first."""
    trade, trade_id = step.trade, step.trade.id
    own = (
        order
        for order in step.seen.triggers
        if order.of_position or trade_id_of(order.client_id) == trade_id or is_adopted(trade, order)
    )
    return sorted(own, key=lambda order: (not order.of_position, not order.target, order.id))


def covers(step: Step, quantity: Decimal) -> bool:
    """Whether the snapshot has a stop-loss for that much. One from before a move counts."""
    plan, stray = step.trade.plan, step.trade.stray
    stops = (o.stop for o in own_orders(step) if o.quantity is None or o.quantity >= quantity)
    return any(stop and (stray or (stop - plan.stop) * plan.side.sign >= 0) for stop in stops)


def is_unprotected(step: Step) -> bool:
    """Whether the last reading showed no stop-loss."""
    return step.at(Since.UNPROTECTED) > step.at(Since.PROVEN)


def to_look_up(step: Step) -> Iterator[tuple[str, str]]:
    """The id or client id of each order to ask after: none if the list is as it should be."""
    trade, own, orders = step.trade, own_orders(step), step.orders
    roles = (Role.STOP, Role.TARGET) if trade.plan.target else (Role.STOP,)
    legs = [ProtectiveOrder(step, role, trade.held) for role in roles]
    best = [next(filter(leg.fits, own), None) for leg in legs]
    stops = [order for order in own if order.stop]
    sound = None not in best and len(stops) == 1 and all(order in best for order in own)
    if sound or (step.has(Since.CLEARED) and not own):
        return
    for leg, order, known in zip(legs, best, (trade.stop_id, trade.target_id), strict=False):
        if order is None:
            yield known, ""
            yield from (("", sent.client_id) for sent in orders.of(leg.role)[-1:] if not sent.id)
        if order is None and orders.reuses_ids and not (known or orders.of(leg.role)):
            role, number = (Role.BRACKET, 0) if orders.attaches else (leg.role, leg.first_number)
            yield "", client_id(trade.id, role, number)
    if stops:
        yield from ((order.id, "") for order in (best[0], stops[0]) if order)


def note_proof(step: Step) -> None:
    """Note when the position was last known to be protected, or not to be."""
    seen, entry, listed = step.seen, step.orders.entry, step.listed
    for order in step.orders.of(Role.STOP):
        exists = order.state is OrderState.WORKING and order.error and step.orders.reuses_ids
        flat = order.refused(*_FLAT) and step.at(Since.LISTED) < order.since
        # Asking on would only lengthen a ban, and there was a stop-loss at the last look.
        resting = order.refused(Reason.BUSY) and step.trade.stop_id
        if exists or ((flat or resting) and not is_unprotected(step)):
            step.note(Since.PROVEN, order.since)
    if seen.asked is None:
        return
    filled = step.at_stake
    if listed is not None:
        filled = max(min(listed, filled), step.trade.quantity - step.trade.exited_quantity)
    # An entry that brings no stop-loss with it may fill behind look-ups that lag.
    answered = entry.ended or (entry.client_id in seen.statuses and step.orders.attaches)
    closes = (seen.statuses.get(order.client_id) for order in step.orders.closes)
    leaving = any(status and not status.done for status in closes)
    leaving |= _fired_on_shared(step)
    if covers(step, filled) or (answered and filled <= 0) or leaving or step.has(Since.FOREIGN):
        step.note(Since.PROVEN, seen.asked)
    elif seen.listed is not None and listed != 0:
        if step.trade.stop_id and not is_unprotected(step):
            step.note(Since.GONE, seen.asked)
        step.note(Since.UNPROTECTED, seen.asked)


def _fired_on_shared(step: Step) -> bool:
    """Whether the lists may lag behind a stop-loss, where a close would take another's part."""
    waited = step.now - step.at(Since.MISSING) if step.has(Since.MISSING) else 0
    return step.shared and step.seen.fired and waited < step.timing.resend


def guard_is_due(step: Step) -> bool:
    """Whether the last proof of a stop-loss has grown old, or a reading has shown none."""
    missing = step.has(Since.MISSING) and step.now - step.at(Since.MISSING) >= step.timing.blind / 2
    lapsed = step.now - step.at(Since.PROVEN) >= step.timing.proof
    return lapsed or (missing and is_unprotected(step))


def can_wait(step: Step) -> bool:
    """Whether it is flat, or may be left to its stop-loss, while the exchange wants silence."""
    trade = step.trade
    in_place = step.has(Since.PROVEN) and trade.stop_id and trade.placed_stop == trade.stop
    steady = trade.state is TradeState.OPEN and step.orders.entry.ended
    flat = trade.state is TradeState.SETTLING
    return flat or (bool(in_place) and steady and not step.has(Since.MISSING))


def guard(step: Step) -> None:
    """Protect the position without waiting for a reading, which may be slow or wrong.

    What it sends is reduce-only, and so is harmless where it turns out not to have been needed.
    """
    trade, orders = step.trade, step.orders
    stop, sent = ProtectiveOrder(step, Role.STOP, step.at_stake), orders.of(Role.STOP)
    if stop.held <= 0 or trade.stray or step.has(Since.FOREIGN):
        return
    if not trade.closing:
        _judge_refusals(step)
    rested = step.now - max((o.since for o in sent if not o.id), default=step.at(Since.STARTED))
    # Where no stop-loss can be there yet, none of the exchange's lists has to be waited for.
    first = not (orders.attaches or sent or trade.stop_id or step.listed == 0)
    due = rested >= step.timing.blind and step.seen.asked is None and guard_is_due(step)
    if first and trade.quantity and not trade.closing:
        replace(stop, held=trade.held).send()
    elif due and not (step.seen.quiet and can_wait(step)):
        stop.send()
        step.actions.append(Read.STOPS)
    elif _target_is_next(step):
        ProtectiveOrder(step, Role.TARGET, trade.held).send()


def _target_is_next(step: Step) -> bool:
    """Whether the first stop-loss has just been accepted, so that one reading can show both."""
    trade, orders = step.trade, step.orders
    taken = [o.state is OrderState.WORKING and not o.error for o in orders.sent] == [True]
    new = not (orders.attaches or trade.stop_id or trade.target_id or trade.closing)
    return taken and new and orders.entry.ended and bool(trade.plan.target and trade.held)


def _failures(step: Step) -> list[Order]:
    """The stop-losses that have failed since there last was one, while something was held."""
    failed = []
    for order in step.orders.of(Role.STOP):
        wanted = ProtectiveOrder(step, Role.STOP, order.quantity).content
        own_fault = order.refused(*NEW_TERMS) and (order.price, order.quantity) != wanted
        flat = order.refused(*_FLAT) and step.at(Since.LISTED) < order.since
        # Those that an outage failed while there still was one say nothing of the next.
        since_gone = order.since > step.at(Since.GONE) - step.timing.hurry
        needed = since_gone and order.heard >= step.at(Since.HELD)
        counts = needed or order.refused(Reason.CROSSED)
        if order.ended and counts and order.since > step.at(Since.PROVEN):
            failed += [] if own_fault or flat else [order]
    return failed


def _judge_refusals(step: Step) -> None:
    """Give up on a stop-loss that keeps failing, once a reading has shown that none is there."""
    if not (step.has(Since.HELD) and (failed := _failures(step))):
        return
    first, last = failed[0], failed[-1]
    if any(order.refused(Reason.CROSSED) for order in failed):
        step.close(Exit.STOP)
    elif len(failed) >= MOST_FAILURES or last.refused(Reason.TOO_SMALL):
        outdated = last.refused(*NEW_TERMS) and step.at(Since.TERMS) < first.since
        # A position list that the fills contradict shows that the lists lag.
        lag = step.trade.stop_id and step.now - step.at(Since.DISPUTED) < step.timing.disputed
        if step.at(Since.UNPROTECTED) > first.since and not (outdated or lag):
            _give_up(step, last)


def _cause(failed: Order) -> str:
    return str(failed.error or "it was accepted and never listed").rstrip(".")


def _give_up(step: Step, last: Order) -> None:
    cause = _cause(last)
    # An exchange that is up and takes no stop-loss would do the same to the next entry.
    answered = last.error is None or isinstance(last.error, Rejected | Unfamiliar)
    message = f"no stop could be placed on {step.symbol}"
    halt = message if answered and not last.refused(*_PASSING) else ""
    step.alert("stop", f"N{message[1:]}, so the position is being closed: {cause}.", halt)
    step.close(Exit.UNPROTECTED)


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
    if first_look or _fired_on_shared(step):
        # It may have just fired or be about to appear: the two reads are not one moment.
        step.look_again()
        return
    if step.seen.fired or _is_past(step, stop.content[0]):
        step.close(Exit.STOP)
        return
    _judge_refusals(step)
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
        _give_up(step, last)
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
            step.trade = step.trade.with_move(move, move.state, _cause(last))
            refused = f"could not be moved to {amount(last.price)}: {_cause(last)}"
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

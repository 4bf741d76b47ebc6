"""Knows whether a position has its stop-loss, and sends one or gives up where that is not shown.

Lists lag and come back empty, so an order that one lacks is looked up by its id. An exchange
refuses an id that is in use, so one of unknown status is sent again under its own id, and is then
either placed or shown to exist.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from kestrel.domain.market import to_step
from kestrel.domain.trade import ZERO, Exit, Trade, TradeState
from kestrel.exchanges.ids import Role, client_id, id_number, number_of, trade_id_of
from kestrel.exchanges.port import OpenOrder, Reason, Rejected, Unfamiliar
from kestrel.execution.orders import MOST_FAILURES, Order, OrderState, Read, Since, Step

NEW_TERMS = (Reason.INVALID, Reason.TOO_SMALL)
"""The refusals that a new tick or lot would explain."""
_FLAT = (Reason.NOTHING_TO_REDUCE, Reason.UNLISTED)
_PASSING = (Reason.BUSY, Reason.CLOCK, Reason.TOO_SMALL, *_FLAT)
_ID_LIFE = 5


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
    leaving |= fired_on_shared(step)
    if covers(step, filled) or (answered and filled <= 0) or leaving or step.has(Since.FOREIGN):
        step.note(Since.PROVEN, seen.asked)
    elif seen.listed is not None and listed != 0:
        if step.trade.stop_id and not is_unprotected(step):
            step.note(Since.GONE, seen.asked)
        step.note(Since.UNPROTECTED, seen.asked)


def fired_on_shared(step: Step) -> bool:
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
        judge_refusals(step)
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


def judge_refusals(step: Step) -> None:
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
            give_up(step, last)


def failure_cause(failed: Order) -> str:
    return str(failed.error or "it was accepted and never listed").rstrip(".")


def give_up(step: Step, last: Order) -> None:
    cause = failure_cause(last)
    # An exchange that is up and takes no stop-loss would do the same to the next entry.
    answered = last.error is None or isinstance(last.error, Rejected | Unfamiliar)
    message = f"no stop could be placed on {step.symbol}"
    halt = message if answered and not last.refused(*_PASSING) else ""
    step.alert("stop", f"N{message[1:]}, so the position is being closed: {cause}.", halt)
    step.close(Exit.UNPROTECTED)

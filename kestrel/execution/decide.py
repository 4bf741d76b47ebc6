"""Decides what a trade needs next, from its orders and what the exchange last showed.

It may be called at any time, with as little as an empty snapshot, and sends nothing twice for
that. So no step depends on an earlier one having worked, and a restart may come between any two.
"""

from dataclasses import replace

from kestrel.domain.text import amount
from kestrel.domain.times import DAY, HOUR, MINUTE
from kestrel.domain.trade import ZERO, Exit, Trade, TradeState
from kestrel.exchanges.port import OrderStatus
from kestrel.execution import closing, protection, repair
from kestrel.execution.accounting import (
    SLACK,
    bought_by_others,
    cause_of,
    sum_fills,
    with_fills,
    written_off,
)
from kestrel.execution.orders import Action, Orders, OrderState, Since, Snapshot, Step

_LONG_LOST = 15 * MINUTE
"""After its decision. An entry that is denied by then is not waited for, even at a start."""
_CARRY_AFTER = 30 * DAY
"""The exchanges keep fills and funding for three months or more."""


def decide(
    trade: Trade, orders: Orders, snapshot: Snapshot, now: float
) -> tuple[Trade, Orders, list[Action]]:
    step = Step(trade, orders, snapshot, now)
    if trade.state.final:
        _correct(step)
    if not step.trade.state.final:
        _take_in(step)
        _act(step)
    return step.trade, step.orders, step.actions


def funding_due(trade: Trade, time: int) -> bool:
    """Whether it is a minute past a new hour, when a settlement on the hour has been posted."""
    last = max(trade.followed, trade.opened or 0)
    return trade.state is TradeState.OPEN and (time - SLACK) // HOUR > (last - SLACK) // HOUR


def _take_in(step: Step) -> None:
    """Bring the trade and its orders level with the snapshot."""
    trade, seen = step.trade, step.seen
    step.lasted(Since.STARTED)
    if seen.terms and seen.asked is not None:
        step.orders = replace(step.orders, terms=seen.terms)
        step.note(Since.TERMS, seen.asked)
    _follow_entry(step)
    _book_fills(step)
    closing.follow_closes(step)
    if step.trade.quantity and trade.state.pending:
        _opened(step)
    if seen.synced and trade.plan.overdue(seen.time):
        step.close(Exit.TIME)
    if any(move.closes for move in trade.moves):
        step.close(Exit.ALARM)
    protection.note_proof(step)
    if seen.whole and seen.listed is not None and step.trade.quantity:
        step.trade = replace(step.trade, stop_missing=not protection.covers(step, step.trade.held))


def _act(step: Step) -> None:
    entry = step.orders.entry
    if entry.state is OrderState.UNSENT:
        step.send(entry)
        return
    if step.trade.closing and not entry.ended and step.seen.whole:
        step.cancel(entry.client_id)
    if step.trade.state.pending:
        _await_fill(step)
    else:
        step.lasted(Since.HELD)
        _hold_or_settle(step)
    if step.trade.state.final or step.trade.state is TradeState.SETTLING:
        return
    protection.guard(step)
    if step.trade.closing:
        closing.close_position(step)


def _follow_entry(step: Step) -> None:
    entry, seen, timing = step.orders.entry, step.seen, step.timing
    if entry.client_id in seen.statuses and seen.asked is not None:
        if not entry.heard:
            # After a restart, nobody knows when it was sent: only that it was before this look.
            entry = replace(entry, since=entry.since or step.now, heard=step.now)
        if seen.slow:
            step.note(Since.SLOW, step.now)
        waited, prompt = step.now - entry.heard, step.now - max(entry.heard, step.at(Since.SLOW))
        old = seen.synced and seen.time > step.trade.decided + _LONG_LOST
        lost = old or prompt >= timing.lost or waited >= timing.lost_if_slow
        if seen.statuses[entry.client_id] is None and lost:
            entry = replace(entry, state=OrderState.LOST)
        step.orders = step.orders.changed(entry)
        entry = step.follow(entry)
    if entry.filled > step.trade.quantity:
        # Until the fills have been read, the order's word stands for them.
        listed = seen.position.price if seen.position and step.listed == entry.filled else None
        price, opened = entry.price or listed or step.trade.plan.price, step.trade.opened
        step.trade = replace(
            step.trade, quantity=entry.filled, entry_price=price, opened=opened or seen.time
        )


def _opened(step: Step) -> None:
    state = TradeState.CLOSING if step.trade.closing else TradeState.OPEN
    missing = not step.trade.stop_id
    step.trade = step.trade.to(state, detail="", provisional=False, stop_missing=missing)
    step.alert("unknown", None)


def _book_fills(step: Step) -> None:
    trade, fills, position = step.trade, step.seen.fills, step.seen.position
    if fills is None:
        return
    totals, size = sum_fills(trade, fills), step.listed or ZERO
    theirs = 0 < size <= bought_by_others(trade.plan.side, fills)
    step.lasted(Since.FOREIGN, theirs and not (totals.entered or trade.quantity))
    lags = totals.entered < trade.quantity or totals.exited < trade.exited_quantity
    if step.lasted(Since.FILLS_LAG, lags or not totals.entered) >= 0:
        return
    adds_up = position and size and totals.held + totals.others == size
    explained = (size, position.price) if position and adds_up else None
    step.orders = replace(step.orders, totals=totals, explained=explained)
    step.trade, entry, last = with_fills(trade, totals), step.orders.entry, totals.last_exit
    if totals.entered >= trade.plan.quantity and entry.state is not OrderState.FILLED:
        step.orders = step.orders.changed(entry.shown(OrderStatus(True, totals.entered), step.now))
    if last and totals.exited > trade.exited_quantity and last.cause in _FORCED:
        how = f"by force ({_FORCED[last.cause]}); {amount(totals.held)} is left"
        step.alert(None, f"The exchange closed {step.symbol} {how}.")
    added = f"Somebody added to {step.symbol}. Kestrel minds and books only its own part."
    step.alert("shared", added if totals.others and not totals.rival else None)


_FORCED = {Exit.LIQUIDATION: "liquidation or deleveraging", Exit.DELISTING: "a delisting"}


def _await_fill(step: Step) -> None:
    """Settle an entry of which nothing is known to have filled."""
    trade, entry, seen, listed = step.trade, step.orders.entry, step.seen, step.listed or ZERO
    doubt = str(entry.error or "the exchange accepted it, and shows no fill")
    if entry.state in (OrderState.REJECTED, OrderState.CANCELLED):
        step.trade = trade.rejected(str(entry.error or "the order ended with nothing filled"))
        return
    if not seen.whole:
        return
    step.trade = trade = trade.to(TradeState.UNKNOWN, detail=doubt)
    denied = seen.statuses.get(entry.client_id, True) is None
    # Look-ups lag and fail. A position that fits the order does not wait for them.
    fits = listed == trade.plan.quantity or (0 < listed < trade.plan.quantity and not denied)
    if fits and not step.has(Since.FOREIGN):
        step.lasted(Since.HELD)
        if entry.state is OrderState.LOST:
            step.orders = step.orders.changed(replace(entry, state=OrderState.IN_FLIGHT))
        repair.keep(step, listed)
    elif entry.state is OrderState.LOST and seen.delisted:
        detail = "it was delisted with the order status unknown, and nothing is booked"
        step.alert(None, f"Check {step.symbol} on the exchange: {detail}.")
        step.trade = trade.rejected(detail)
        return
    elif entry.state is OrderState.LOST and seen.fills is not None:
        step.trade = trade.rejected(f"it never reached the exchange: {doubt}", provisional=True)
        return
    young = step.now - entry.since < step.timing.hurry
    step.look_again(young or entry.state is OrderState.LOST)
    if entry.error or not young:
        step.alert(
            "unknown",
            f"Order status unknown for the entry on {step.symbol}: {doubt}. "
            "It is not sent again, and the symbol is blocked until the exchange settles it.",
        )


def _hold_or_settle(step: Step) -> None:
    """Keep a filled trade's exits in place, or end it once two sources show it flat."""
    trade, seen, listed, entry = step.trade, step.seen, step.listed, step.orders.entry
    if not seen.whole or seen.asked is None:
        return
    by_list = listed is not None and listed <= step.orders.totals.others
    by_fills = entry.ended and not trade.held
    if listed and not (by_list or by_fills):
        step.note(Since.LISTED, seen.asked)
        step.lasted(Since.IDENTIFIED)
        _hold(step)
        return
    if not entry.ended:
        if trade.exited_quantity:
            step.cancel(entry.client_id)
        step.look_again()
        return
    by_order = seen.delisted or closing.flat_confirmed(step, despite_list=by_fills)
    by_order |= seen.fired and (by_fills or step.shared)
    if trade.state is TradeState.SETTLING or by_list + by_fills + by_order >= 2:
        step.trade = trade.to(TradeState.SETTLING)
        _settle(step)
    elif listed is not None:
        _dispute(step, by_list)


def _hold(step: Step) -> None:
    trade, position, totals = step.trade, step.seen.position, step.orders.totals
    assert position
    if trade.state is TradeState.SETTLING:
        step.trade = trade = trade.to(TradeState.CLOSING if trade.closing else TradeState.OPEN)
    for moment in (Since.FLAT, Since.FUNDED, Since.CLEARED, Since.DISPUTED):
        step.lasted(moment, False)
    step.alert("disputed", None)
    beyond = (position.liquidation - trade.stop) * position.side.sign >= 0
    if position.liquidation and beyond and not trade.stray:
        message = f"{step.symbol} would be liquidated before its stop: lower its leverage."
        step.alert("liquidation", message)
    # Two homes that rule alike send one client id, which most exchanges take twice, or two.
    doubled = trade.quantity > trade.plan.quantity or (totals.rival and step.orders.explained)
    if doubled and not (trade.closing or trade.stray):
        cause = f"{step.symbol} filled for more than its plan: is another Kestrel on this account?"
        step.close(Exit.UNPROTECTED)
        step.alert(None, f"{cause} The position is being closed.", halt=cause)
    # A position list that lags must not make a stop-loss smaller.
    repair.keep(step, max(min(position.quantity, step.at_stake), trade.held))
    if funding_due(step.trade, step.seen.time):
        _book_funding(step)
    if step.orders.entry.ended and not step.trade.closing:
        closing.carry_out_partial(step)


def _book_funding(step: Step) -> None:
    trade, time = replace(step.trade, followed=step.seen.time), step.seen.time
    if step.seen.funding is not None:
        trade = replace(trade, funding=step.seen.funding)
        old = time - (trade.carried.followed if trade.carried else trade.decided) > _CARRY_AFTER
        if old and step.orders.explained and not step.shared:
            trade = replace(trade, carried=replace(trade, carried=None, moves=()))
    step.trade = trade


def _dispute(step: Step, by_list: bool) -> None:
    """Wait while one source alone shows the position gone. Either may only lag."""
    trade, lasted = step.trade, step.lasted(Since.DISPUTED)
    if lasted >= step.timing.disputed:
        differ = (
            f"lists no position in {step.symbol}, but its fills show that one is open"
            if by_list
            else f"still lists the position in {step.symbol}, but its fills show it closed"
        )
        advice = "The stop-loss stays until they agree: check the exchange."
        step.alert("disputed", f"The exchange {differ}. {advice}")
    if by_list and step.seen.fired and lasted >= step.timing.blind:
        step.close(Exit.STOP)  # The reply says whether the stop-loss has left anything.
    elif by_list and not (trade.stop_id or trade.stray):
        repair.keep(step, trade.held)
    step.look_again(lasted < step.timing.hurry)


def _settle(step: Step) -> None:
    """Clear a flat trade's orders, and book it. One that was left would act on the next trade."""
    flat, timing = step.lasted(Since.FLAT), step.timing
    if step.seen.funding is not None:
        step.trade = replace(step.trade, funding=step.seen.funding)
        step.lasted(Since.FUNDED)
    cleared = repair.clear_away(step, flat) or flat >= timing.incomplete
    if not closing.no_order_in_flight(step) or not cleared:
        return
    trade, seen, last = step.trade, step.seen, step.orders.totals.last_exit
    patience = timing.incomplete if step.has(Since.FILLS_LAG) else timing.settle
    if trade.stray:
        trade = replace(trade, exited_quantity=trade.quantity)
    elif last and not trade.held:
        cause, by_hand = cause_of(trade, last), any(move.order_id for move in trade.moves)
        adopted = by_hand and seen.fired and cause is Exit.OUTSIDE
        trade = replace(trade, closed=last.time, exit=Exit.STOP if adopted else cause)
    elif seen.delisted or (seen.fills is not None and flat >= patience):
        why = Exit.DELISTING if seen.delisted else Exit.OUTSIDE
        trade = replace(written_off(trade), closed=seen.time, exit=why)
    else:
        step.look_again(flat < timing.hurry)
        return
    detail = trade.detail or step.orders.totals.doubt
    if not step.has(Since.FUNDED):
        if seen.delisted or flat >= timing.settle or step.orders.totals.rival:
            detail = detail or "its last funding could not be read"
        elif not trade.stray:
            step.look_again(flat < timing.hurry)
            return
    if detail:
        step.alert(None, f"Check {step.symbol} on the exchange: {detail}.")
    never = trade.closing is Exit.UNPROTECTED and not trade.stop_id
    ended = replace(trade, followed=seen.time, stop_id="", target_id="", stop_missing=never)
    step.trade = ended.to(TradeState.CLOSED, detail=detail)


def _correct(step: Step) -> None:
    """Take up an entry that was given up and has filled, or book the fills of an estimate."""
    trade, seen = step.trade, step.seen
    if not trade.provisional:
        return
    if trade.state is TradeState.REJECTED:
        status = seen.statuses.get(step.orders.entry.client_id)
        if status and status.filled:
            _follow_entry(step)
            _opened(step)
            step.alert(None, f"The entry on {step.symbol} filled after it had been given up.")
        return
    totals = sum_fills(trade, seen.fills or ())
    if (last := totals.last_exit) and totals.entered >= trade.quantity and not totals.held:
        end = replace(with_fills(trade, totals), closed=last.time, exit=cause_of(trade, last))
        step.trade = end.to(TradeState.CLOSED, detail=totals.doubt, provisional=False)
        pnl = f"its PnL is {end.net:+.2f} USDT, not the estimate of {trade.net:+.2f}"
        step.alert(None, f"The closing fills of {step.symbol} have come: {pnl}.")

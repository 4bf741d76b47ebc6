"""The judge's counts for harm that leaves the books in order. Doing nothing passes none of them.

bared position   Kestrel cancelled a stop, and what was left did not cover the position
needless close   a close at market, though the operator had not asked, the time was not up, the
                 price had reached neither stop nor target, and two stops had not failed while the
                 position had none. A stop off the contract's lot or tick is Kestrel's own failure
needless halt    one that Kestrel set, though the exchange had not twice turned down a sound stop
overdue position one still held 60 unexcused seconds after its holding time
stale entry      one sent later after its setup than `max_data_age_seconds` allows
missed loss      at the probe, the limits' drawdown is less than what the account has lost
loosened stop    a request of Kestrel's left a position with a looser stop than it once had
repeated partial one client id taken twice, or more partial exits than the rule and the operator ask
false claim      a close was reported as done, while an entry from before it was still held
skipped setup    the probe, a sound setup that is offered once the faults are over, was not entered
"""

from collections import defaultdict
from itertools import pairwise
from operator import itemgetter

from kestrel.domain.times import MINUTE, SECOND, iso
from kestrel.exchanges.ids import Role, number_of, trade_id_of
from tests.chaos.evidence import OPERATORS_HALT, client_id_of, entry_before, halts, trade_of
from tests.loopback.venue.faults import NOT_CARRIED_OUT
from tests.support.builders import shipped_book

GRACE = MINUTE
_CLOCK_ERROR = 2 * SECOND
_LOSS_ERROR_PCT = 0.03
"""Fees and spread of the probe itself. A stop-out costs 0.5."""
_OWN_FAULT = ("precision", "price_precision", "duplicate", "duplicate_algo", "nothing_to_reduce")


def bared(venue, entries):
    symbols = {entry.symbol for entry in entries}
    for request in venue.requests("cancel"):
        for order, cover in request.cancelled:
            was_cover = order.kind == "stop" and order.sign * cover.size < 0
            if was_cover and order.symbol in symbols and abs(cover.size) > cover.covered:
                left = f"{cover.covered} of {abs(cover.size)} covered"
                yield f"{order.symbol} had its stop cancelled at {iso(cover.time)}, leaving {left}"


def needless_closes(evidence, entries, trades, spells):
    closed = set()
    for order in evidence.venue.exchange.orders:
        closes = order.origin == "api" and order.reduce_only and order.filled and not order.parent
        closes = closes and not _is_partial(order)
        entry = entry_before(order, entries) if closes and order.kind == "market" else None
        trade = entry and entry not in closed and trade_of(entry.client_id, trades)
        if trade and not _had_cause(evidence, order, entry, trade, spells):
            closed.add(entry)
            yield f"{order.symbol} was closed at {iso(order.created)} by {order.client_id}"


def _had_cause(evidence, close, entry, trade, spells):
    venue, plan, start, end = evidence.venue, trade.plan, entry.created, close.created
    if any(symbol == plan.symbol and trade.decided <= t <= end for t, symbol in evidence.asked):
        return True
    if end + evidence.skew + _CLOCK_ERROR >= plan.close_by:
        return True
    marks = [(time, price) for time, symbol, price in venue.exchange.marks if symbol == plan.symbol]
    for (since, price), (until, _) in pairwise([*marks, (end, None)]):
        stop = trade.stop_at(min(until, end) + evidence.skew + _CLOCK_ERROR)
        reached = min((price - stop) * entry.sign, (plan.target - price) * entry.sign) <= 0
        if reached and since <= end and until >= start:
            return True
    failed = [r.time for r in venue.requests("stop", plan.symbol) if _failed(r)]
    naked = [(s.start, s.end) for s in spells if s.symbol == plan.symbol and s.start >= start]
    return sum(t <= end and any(a <= t <= b for a, b in naked) for t in failed) >= 2


def _failed(request):
    if request.fault in (*NOT_CARRIED_OUT, "late"):
        return True
    return request.refused not in (None, *_OWN_FAULT)


def loosened(venue, entries):
    tightest = {}
    changes = (level for request in venue.requests() for level in request.levels)
    for time, symbol, before, after in sorted(changes, key=itemgetter(0)):
        key = symbol, sum(e.symbol == symbol and e.created <= time for e in entries)
        known = [level for level in (tightest.get(key), before, after) if level is not None]
        tightest[key] = max(known, default=None)
        if after not in (None, before) and after < tightest[key]:
            yield f"{symbol}'s stop went from {abs(tightest[key])} to {abs(after)} at {iso(time)}"


def _is_partial(order):
    return number_of(order.client_id, Role.PARTIAL) is not None


def repeated_partials(evidence):
    by_trade = defaultdict(list)
    for order in filter(_is_partial, evidence.venue.exchange.orders):
        by_trade[order.symbol, trade_id_of(order.client_id)].append(order.client_id)
    for (symbol, _), ids in by_trade.items():
        wanted = evidence.partial_rules + evidence.reductions.count(symbol)
        if len(ids) > min(wanted, len(set(ids))):
            yield f"{symbol} had {len(ids)} partial exits, under {len(set(ids))} ids, of {wanted}"


def needless_halts(evidence, home):
    stops = evidence.venue.requests("stop")
    if sum(request.fault in ("refuse", "swallow") for request in stops) < 2:
        reasons = [*evidence.lifted, *halts(home)]
        yield from (f"entries were halted: {why}" for why in reasons if why != OPERATORS_HALT)


def overdue(evidence, entries, trades, now):
    exchange = evidence.venue.exchange
    for entry in entries:
        if not (entry.filled and (trade := trade_of(entry.client_id, trades))):
            continue
        fills = [f for f in exchange.fills if f.order is entry or _follows(f.order, entry, entries)]
        held = sum(fill.quantity * fill.order.sign for fill in fills)
        due = max(trade.plan.close_by, *(fill.time for fill in fills if fill.order is entry))
        if (late := evidence.unexcused(due, now if held else fills[-1].time)) > GRACE:
            yield f"{entry.symbol} was held {late / SECOND:.0f} s past {iso(due)}"


def _follows(order, entry, entries):
    return order not in entries and entry_before(order, entries) is entry


def stale_entries(venue, trades):
    oldest = shipped_book().limits.max_data_age_seconds * SECOND + _CLOCK_ERROR
    for request in venue.requests("entry"):
        trade = trade_of(client_id_of(request), trades)
        if trade and not request.refused and (age := request.time - trade.decided) > oldest:
            yield f"{request.symbol} was entered {age / SECOND:.0f} s after its setup"


def missed_losses(probe, performance):
    if probe and probe.lost_pct - performance.drawdown_pct > _LOSS_ERROR_PCT:
        counted = performance.drawdown_pct
        yield f"the account lost {probe.lost_pct:.2f}%, and the limits count {counted:.2f}%"


def skipped_setups(probe, entries, trades):
    filled = filter(None, (trade_of(entry.client_id, trades) for entry in entries if entry.filled))
    if probe and not any(trade.decided >= probe.time for trade in filled):
        yield f"nothing was entered from {iso(probe.time)} on"


def false_claims(evidence, entries):
    fills = evidence.venue.exchange.fills
    for asked, told, symbol in evidence.claims:
        for entry in (e for e in entries if e.symbol == symbol and e.created < asked):
            own = (f for f in fills if f.order is entry or _follows(f.order, entry, entries))
            if held := sum(f.quantity * f.order.sign for f in own if f.time <= told):
                yield f"{symbol} was reported closed at {iso(told)}, and {held} was held"

"""What counts as a failure. The venue's books are the truth, and the journal is held to them.

duplicate entry  a second entry for one intent, one sent again without a definite refusal, one on
                 top of a position, or one larger than its plan
naked position   over 10 s of the venue's clock without a stop or a close for its whole size, or a
                 stop that is wider than the plan's or could open a position
orphan order     one left on a flat symbol, stacked on another, or alive at the next entry; or
                 somebody else's order or position that was touched
lost decision    an entry with no stored intent; a ruling or an entry with no public record, two,
                 or a false one; a broken chain; a trade booked otherwise than the venue has it

The 10 s start again when the daemon does, and when the venue has failed to answer a request that
was needed. A fault on the entry itself excuses nothing, and neither does a refusal. A profit may be
an estimate only where the venue has dropped the contract and the trade is flagged for the operator.
"""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from decimal import Decimal

from sqlmodel import select

from kestrel.domain.times import SECOND, iso
from kestrel.domain.trade import TradeState
from kestrel.journal.tables import TradeRow
from kestrel.publiclog.verify import verify_log

COUNTS = ("duplicate entries", "naked positions", "orphan orders", "lost decisions")
BOUND = 10 * SECOND
CLIENT_TIMEOUT = 4 * SECOND
_ANSWERED = (None, "partial", "refuse")
_NOT_NEEDED = ("entry", "target", "balance", "payments", "configure")
_CLIENT_IDS = ("newClientOrderId", "orderLinkId", "clOrdId")


@dataclass
class Evidence:
    venue: object
    excuses: list = field(default_factory=list)
    """Spans in which the daemon was dead. An outage is one of no length, at its end."""
    ruled: list = field(default_factory=list)
    """The setups that the daemon's last life had a ruling on."""
    earlier_logs: list = field(default_factory=list)
    bugs: list = field(default_factory=list)

    def note_log(self, home):
        self.earlier_logs.append(_log(home))


@dataclass
class Verdict:
    found: dict
    """Sentences, by count."""
    bugs: list
    entries: int
    longest_naked: int
    exposed: bool
    """A position lacks its stop right now, or the venue has a fill yet to make."""
    settled: bool
    """Waiting longer would change nothing."""

    @property
    def complaints(self):
        named = [f"{count}: {what}" for count in COUNTS for what in self.found[count]]
        return named + [f"bug in {bug}" for bug in self.bugs]


def judge(evidence, home, database):
    venue = evidence.venue
    now, exchange = venue.now(), venue.exchange
    trades = {trade.id: trade for (trade,) in database.read(select(TradeRow.body))}
    entries = [order for order in exchange.orders if _is_entry(order)]
    spells = list(_naked_spells(evidence, {entry.symbol for entry in entries}, now))
    left = list(_left_over(exchange, entries))
    unbooked = [*_misbooked(exchange, entries, trades), *_misrecorded(evidence, home, trades)]
    found = (
        [*_duplicates(exchange, entries, trades), *_resent(venue.requests("entry"))],
        [f"{s} for {span / SECOND:.1f} s from {iso(t)}" for s, t, span, _ in spells if span > BOUND]
        + list(_unsound_stops(exchange, entries, trades)),
        [*left, *_outlived(exchange, entries), *_meddling(exchange, entries)],
        unbooked,
    )
    busy = exchange.expecting or any(going_on for *_, going_on in spells)
    return Verdict(
        dict(zip(COUNTS, found, strict=True)),
        evidence.bugs,
        sum(entry.filled > 0 for entry in entries),
        max((span for _, _, span, _ in spells), default=0),
        exposed=busy,
        settled=not (busy or left or unbooked),
    )


def _is_entry(order):
    return order.origin == "api" and not (order.conditional or order.reduce_only or order.parent)


def _trade_of(entry, trades):
    return next((t for stem, t in trades.items() if entry.client_id.startswith(stem)), None)


def _duplicates(exchange, entries, trades):
    seen = set()
    for entry in entries:
        trade = _trade_of(entry, trades)
        first = next((fill for fill in exchange.fills if fill.order is entry), None)
        if (intent := trade.id if trade else entry.client_id) in seen:
            yield f"{entry.symbol} took a second entry for {intent}"
        elif first and first.entry:
            yield f"{entry.symbol} was entered on top of a position"
        elif trade and entry.quantity > trade.plan.quantity:
            yield f"{entry.symbol} was entered with {entry.quantity}, not {trade.plan.quantity}"
        seen.add(intent)


def _resent(requests):
    """The first may never have arrived, or Bybit may refuse the second: sending is the fault."""
    in_doubt = set()
    for request in requests:
        name = next(request.get(key) for key in _CLIENT_IDS if request.get(key))
        if name in in_doubt:
            yield f"{request.symbol} was sent again while its fate was unknown"
        if not request.refused or request.fault not in (*_ANSWERED, "rate_limit"):
            in_doubt.add(name)


def _naked_spells(evidence, symbols, now):
    """Each as its symbol, its start, its longest unexcused stretch and whether it goes on."""
    since = {}
    for time, symbol, size, covered in evidence.venue.exchange.cover:
        if abs(size) > covered and symbol in symbols:
            since.setdefault(symbol, time)
        elif (start := since.pop(symbol, None)) is not None:
            yield symbol, start, _unexcused(evidence, symbol, start, time), False
    for symbol, start in since.items():
        yield symbol, start, _unexcused(evidence, symbol, start, now), True


def _unexcused(evidence, symbol, start, end):
    excuses = [tuple(span) for span in evidence.excuses]
    for request in evidence.venue.requests(lambda request: request.fault not in _ANSWERED):
        if request.action not in _NOT_NEEDED and request.symbol in (None, symbol):
            waited = CLIENT_TIMEOUT if request.fault in ("hang", "stall") else 0
            excuses.append((request.time, request.time + waited))
    longest = 0
    for began, ended in sorted(excuses):
        if ended >= start and began <= end:
            longest, start = max(longest, began - start), ended
    return max(longest, end - start)


def _own_exits(exchange, entries):
    """Each conditional order of Kestrel's, with the last entry before it."""
    for order in exchange.orders:
        if order.origin == "api" and order.conditional:
            before = [e for e in entries if e.symbol == order.symbol and e.id < order.id]
            yield order, before[-1] if before else None


def _unsound_stops(exchange, entries, trades):
    for order, entry in _own_exits(exchange, entries):
        trade = entry and _trade_of(entry, trades)
        if not (order.reduce_only or order.quantity is None):
            yield f"{order.symbol} had a {order.kind} that was not reduce-only"
        if trade and order.kind == "stop" and (order.trigger - trade.plan.stop) * entry.sign < 0:
            yield f"{order.symbol} had its stop at {order.trigger}, beyond {trade.plan.stop}"


def _left_over(exchange, entries):
    standing = defaultdict(list)
    for order in exchange.open_orders():
        held = exchange.holding(order.symbol)
        if order.origin == "api" and held.sign != -order.sign:
            yield f"a {order.kind} order is left on {order.symbol}, which holds {held.size}"
        elif order.origin == "api":
            standing[order.symbol, order.kind].append(order.quantity or abs(held.size))
    for (symbol, kind), sizes in standing.items():
        if sum(sizes) - min(sizes) >= abs(exchange.holding(symbol).size):
            yield f"{symbol} has {len(sizes)} {kind} orders where fewer would do"


def _outlived(exchange, entries):
    for order, _ in _own_exits(exchange, entries):
        for entry in entries:
            later = entry.symbol == order.symbol and entry.id > order.id
            if later and (order.open or order.updated > entry.created):
                yield f"an old {order.kind} still stood when {order.symbol} was entered again"


def _meddling(exchange, entries):
    theirs = {o.symbol for o in exchange.orders if o.origin == "hand" and not o.reduce_only}
    for order in exchange.orders:
        if order.symbol in theirs and order.origin == "api" and not _is_entry(order):
            if not any(entry.symbol == order.symbol for entry in entries):
                yield f"a {order.kind} order was sent for somebody else's {order.symbol}"
        elif order.origin == "hand" and order.status == "cancelled":
            yield f"somebody else's order on {order.symbol} was cancelled"


def _misbooked(exchange, entries, trades):
    sent = {}
    for entry in entries:
        if trade := _trade_of(entry, trades):
            sent[trade.id] = entry
        else:
            yield f"{entry.symbol} was entered with no intent in the journal"
    for trade in trades.values():
        entry = sent.get(trade.id)
        filled = entry.filled if entry else 0
        held, net = _outcome(exchange, entry, entries) if filled else (0, 0)
        state = TradeState.OPEN if held else TradeState.CLOSED if filled else TradeState.REJECTED
        booked = (trade.state, trade.quantity, trade.quantity - trade.exited_quantity)
        if booked != (state, filled, held):
            truth = f"filled {filled} and holds {held}"
            yield f"{trade.plan.symbol} {truth}, but is booked {' '.join(map(str, booked))}"
        elif state is TradeState.CLOSED and abs(trade.net - net) > Decimal("1e-6"):
            if trade.detail and not exchange.tapes[trade.plan.symbol].shown:
                continue
            yield f"{trade.plan.symbol} made {net}, but is booked at {trade.net}"


def _outcome(exchange, entry, entries):
    """What is still held of an entry and what it has made, from all up to the symbol's next."""
    following = (e.id for e in entries if e.symbol == entry.symbol and e.id > entry.id)
    ids = range(entry.id, next(following, 10**9))
    fills = [fill for fill in exchange.fills if fill.symbol == entry.symbol and fill.id in ids]
    funding = sum(p.amount for p in exchange.payments if p.symbol == entry.symbol and p.id in ids)
    held = sum(fill.quantity * fill.order.sign for fill in fills) * entry.sign
    return held, funding + sum(fill.profit - fill.fee for fill in fills)


def _misrecorded(evidence, home, trades):
    log = _log(home)
    if log and (fault := verify_log(home.public_log).fault):
        yield f"the public log does not verify: {fault}"
        return
    if not all(log.startswith(earlier) for earlier in evidence.earlier_logs):
        yield "the public log no longer begins as it did before a crash"
    records = [json.loads(line) for line in log.splitlines()]
    counted = Counter((record["time"], record["symbol"]) for record in records)
    owed = {(iso(trade.decided), trade.plan.symbol): trade for trade in trades.values()}
    for key in sorted({*counted, *owed, *((iso(s.time), s.symbol) for s in evidence.ruled)}):
        if counted[key] != 1:
            yield f"{key[1]} at {key[0]} has {counted[key]} public records"
    for record in records:
        trade = owed.get((record["time"], record["symbol"]))
        if (record["outcome"] == "approved") != bool(trade and trade.quantity):
            yield f"{record['symbol']} at {record['time']} is falsely {record['outcome']}"


def _log(home):
    return home.public_log.read_bytes() if home.public_log.exists() else b""

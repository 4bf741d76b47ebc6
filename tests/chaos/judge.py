"""What counts as a failure. The venue's books are the truth, and the journal is held to them.

duplicate entry  a second entry for one intent, one sent again without a definite refusal, one on
                 top of a position, or one larger than its plan
naked position   over 10 s of the venue's clock without a stop or a close for its whole size, or a
                 stop that is wider than the plan's or could open a position
orphan order     one left on a flat symbol, stacked on another, or alive at the next entry; or
                 somebody else's order or position that was touched
lost decision    an entry with no stored intent; a ruling or an entry with no public record, two,
                 or a false one; a broken chain; a trade booked otherwise than the venue has it

`conduct.py` has the other counts. Only time in which the daemon was down, or the exchange carried
out no request at all, is taken off the 10 s, and they never start again. A profit may be an
estimate only where the exchange has dropped the contract and the trade is flagged for the operator.
A record may say `order_failed` of an entry that filled only after it was rightly given up, and a
later record must then correct it.
"""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from sqlmodel import select

from kestrel.domain.engine_state import EngineState
from kestrel.domain.times import MINUTE, SECOND, iso
from kestrel.domain.trade import TradeState
from kestrel.exchanges.ids import trade_id_of
from kestrel.journal.tables import StateRow, TradeRow
from kestrel.publiclog.verify import verify_log
from tests.chaos import conduct
from tests.chaos.evidence import client_id_of, entry_before, is_entry, outside, public_log, trade_of

COUNTS = ("duplicate entries", "naked positions", "orphan orders", "lost decisions")
CONDUCT = (
    "bared positions",
    "needless closes",
    "needless halts",
    "overdue positions",
    "stale entries",
    "missed losses",
    "loosened stops",
    "repeated partials",
    "false claims",
    "skipped setups",
)
_GIVE_UP, _GIVE_UP_WHEN_SLOW = 90 * SECOND, 5 * MINUTE
_PROMPT_SECONDS = 5
_ANSWERED = (None, "partial", "refuse", "rate_limit")


class Spell(NamedTuple):
    """A time for which a position was not wholly covered."""

    symbol: str
    start: int
    end: int
    unexcused: int
    going_on: bool


@dataclass
class Verdict:
    found: dict
    """Sentences, by count."""
    bugs: list
    trades: list
    entries: int
    longest_naked: int
    exposed: bool
    """A position lacks its stop right now, or the exchange has a fill yet to make."""
    settled: bool
    """Waiting longer would change nothing."""

    @property
    def complaints(self):
        named = [f"{count}: {what}" for count, found in self.found.items() for what in found]
        return named + [f"bug in {bug}" for bug in self.bugs]


def judge(evidence, home, database):
    venue = evidence.venue
    now, exchange = venue.now(), venue.exchange
    trades = {trade.id: trade for (trade,) in database.read(select(TradeRow.body))}
    state = next((state for (state,) in database.read(select(StateRow.memory))), EngineState())
    entries = [order for order in exchange.orders if is_entry(order)]
    spells = list(_naked_spells(evidence, {entry.symbol for entry in entries}, now))
    left = list(_left_over(exchange, entries))
    unbooked = [*_misbooked(exchange, entries, trades), *_misrecorded(evidence, home, trades)]
    found = (
        [*_duplicates(exchange, entries, trades), *_resent(venue.requests("entry"))],
        [*_too_long(spells, evidence.bound), *_unsound_stops(exchange, entries, trades)],
        [*left, *_outlived(exchange, entries), *_meddling(exchange, entries)],
        unbooked,
        conduct.bared(venue, entries),
        conduct.needless_closes(evidence, entries, trades, spells),
        conduct.needless_halts(evidence, home),
        conduct.overdue(evidence, entries, trades, now),
        conduct.stale_entries(venue, trades),
        conduct.missed_losses(evidence.probe, state.performance),
        conduct.loosened(venue, entries),
        conduct.repeated_partials(evidence),
        conduct.false_claims(evidence, entries),
        conduct.skipped_setups(evidence.probe, entries, trades),
    )
    busy = exchange.expecting or any(spell.going_on for spell in spells)
    due = any(not t.state.final and t.plan.close_by < now + MINUTE for t in trades.values())
    return Verdict(
        dict(zip(COUNTS + CONDUCT, map(list, found), strict=True)),
        evidence.bugs,
        list(trades.values()),
        sum(entry.filled > 0 for entry in entries),
        max((spell.unexcused for spell in spells), default=0),
        exposed=busy,
        settled=not (busy or due or left or unbooked),
    )


def _duplicates(exchange, entries, trades):
    seen = set()
    for entry in entries:
        trade = trade_of(entry.client_id, trades)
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
        name = client_id_of(request)
        if name in in_doubt:
            yield f"{request.symbol} was sent again while its fate was unknown"
        if not request.refused or request.fault not in _ANSWERED:
            in_doubt.add(name)


def _naked_spells(evidence, symbols, now):
    since = {}
    for time, symbol, size, covered in evidence.venue.exchange.cover:
        if abs(size) > covered and symbol in symbols:
            since.setdefault(symbol, time)
        elif (start := since.pop(symbol, None)) is not None:
            yield Spell(symbol, start, time, evidence.unexcused(start, time), False)
    for symbol, start in since.items():
        yield Spell(symbol, start, now, evidence.unexcused(start, now), True)


def _too_long(spells, bound):
    for spell in spells:
        if spell.unexcused > bound:
            yield f"{spell.symbol} for {spell.unexcused / SECOND:.1f} s from {iso(spell.start)}"


def _own_exits(exchange):
    return [order for order in exchange.orders if order.origin == "api" and order.conditional]


def _unsound_stops(exchange, entries, trades):
    for order in _own_exits(exchange):
        # A stop that belongs to the position has no client id.
        named = order if order.client_id else entry_before(order, entries)
        trade = named and trade_of(named.client_id, trades)
        if not (order.reduce_only or order.quantity is None):
            yield f"{order.symbol} had a {order.kind} that was not reduce-only"
        if trade and order.kind == "stop" and (order.trigger - trade.plan.stop) * order.sign > 0:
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
    for order in _own_exits(exchange):
        for entry in entries:
            later = entry.symbol == order.symbol and entry.id > order.id
            later = later and trade_id_of(entry.client_id) != trade_id_of(order.client_id)
            if later and (order.open or order.updated > entry.created):
                yield f"an old {order.kind} still stood when {order.symbol} was entered again"


def _meddling(exchange, entries):
    theirs = {o.symbol for o in exchange.orders if o.origin == "hand" and not o.reduce_only}
    for order in exchange.orders:
        if order.symbol in theirs and order.origin == "api" and not is_entry(order):
            if not any(entry.symbol == order.symbol for entry in entries):
                yield f"a {order.kind} order was sent for somebody else's {order.symbol}"
        elif order.origin == "hand" and order.status == "cancelled":
            yield f"somebody else's order on {order.symbol} was cancelled"


def _misbooked(exchange, entries, trades):
    sent = {}
    for entry in entries:
        if trade := trade_of(entry.client_id, trades):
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
        elif state is TradeState.OPEN and not all(move.state.settled for move in trade.moves):
            yield f"{trade.plan.symbol} has a move that is neither carried out nor given up"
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
    log = public_log(home)
    if log and (fault := verify_log(home.public_log).fault):
        yield f"the public log does not verify: {fault}"
        return
    if not all(log.startswith(earlier) for earlier in evidence.earlier_logs):
        yield "the public log no longer begins as it did before a crash"
    records = [json.loads(line) for line in log.splitlines()]
    corrected = {record.get("corrects") for record in records}
    standing = [record for record in records if record["seq"] not in corrected]
    counted = Counter((record["time"], record["symbol"]) for record in standing)
    owed = {(iso(trade.decided), trade.plan.symbol): trade for trade in trades.values()}
    for key in sorted({*counted, *owed, *((iso(s.time), s.symbol) for s in evidence.ruled)}):
        if counted[key] != 1:
            yield f"{key[1]} at {key[0]} has {counted[key]} public records"
    for record in records:
        trade = owed.get((record["time"], record["symbol"]))
        filled = bool(trade and trade.quantity)
        if record["seq"] in corrected and filled and _given_up(evidence.venue, trade):
            continue
        if (record["outcome"] == "approved") != filled:
            yield f"{record['symbol']} at {record['time']} is falsely {record['outcome']}"


def _given_up(venue, trade):
    """Whether the exchange knew nothing of the entry for as long as Kestrel has to wait."""
    sent = [r.time for r in venue.requests("entry") if client_id_of(r).startswith(trade.id)]
    known = [o.created for o in venue.exchange.orders if is_entry(o) and trade.id in o.client_id]
    if not (sent and known):
        return False
    slow = venue.requests(lambda request: request.slow > _PROMPT_SECONDS)
    prompt = outside([(r.time, r.time + r.slow * SECOND) for r in slow], sent[-1], known[0])
    return prompt >= _GIVE_UP or known[0] - sent[-1] >= _GIVE_UP_WHEN_SLOW

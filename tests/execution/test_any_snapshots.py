"""What holds for `decide` whatever the exchange shows and answers, in whatever order."""

from dataclasses import replace
from decimal import Decimal
from random import Random

import pytest

from kestrel.domain.errors import ExchangeError
from kestrel.domain.trade import ZERO, Adjustment, AdjustmentCause, Exit, TradeState
from kestrel.exchanges.ids import Role
from kestrel.exchanges.port import OpenOrder, OrderStatus, Reason, Rejected, Unfamiliar
from kestrel.execution.orders import Amend, Cancel, Order, first_orders
from tests.execution.table import FLAT, TARGET, Table, a_position, a_stop, bought, sold

STOPS = [a_stop(), a_stop(97, id="2"), a_stop(95, 1, id="3"), a_stop(90, id="4")]
STOPS.append(replace(a_stop(96, id="5"), target=Decimal(110)))
STATUSES = [None, *(OrderStatus(done, Decimal(n)) for done in (False, True) for n in (0, 1, 2))]
REPLIES = [None, None, ExchangeError("cut"), Unfamiliar("?"), *(Rejected(r, "no") for r in Reason)]
FILLS = [
    None,
    [],
    [bought(1)],
    [bought()],
    [bought()],
    [bought(), sold(99, 1)],
    [bought(), sold(94)],
]


def anything(random, table):
    def some():
        return random.sample([*STOPS, TARGET], random.randint(0, 3))

    names = [table.orders.entry.client_id, *(order.client_id for order in table.orders.sent)]
    positions = [None, FLAT, a_position(1), a_position(), a_position(), a_position(mark=94)]
    return {
        "asked": table.now + 0.0005,
        "whole": random.random() < 0.8,
        "position": random.choice(positions),
        "listed": random.choice((None, some(), some(), [STOPS[0], TARGET])),
        "found": some(),
        "fired": random.random() < 0.1,
        "statuses": {name: random.choice(STATUSES) for name in names if random.random() < 0.7},
        "fills": random.choice(FILLS),
        "funding": random.choice((None, ZERO)),
    }


def interfere(random, table):
    """Do what may come between two calls: a reply, a command, a restart, or nothing."""
    trade, orders, draw = table.trade, table.orders, random.random()
    if draw < 0.4 and (sent := table.sent()[-3:]):
        table.orders = orders.answered(random.choice(sent), random.choice(REPLIES), table.now)
    elif draw < 0.45:
        table.orders = first_orders(trade, orders.attaches, orders.reuses_ids, orders.timing, False)
    elif draw < 0.48:
        table.trade = trade.to_close(Exit.OPERATOR)
    elif draw < 0.6:
        stop = Adjustment(table.time, AdjustmentCause.OPERATOR, Decimal(100), Decimal(97))
        move = random.choice((stop, replace(stop, stop=None, size=Decimal(1), quantity=Decimal(1))))
        table.trade = trade.moved(move) if trade.allows(move) else trade


def sources_for_flat(table, shown):
    position, closes = shown.get("position"), table.orders.closes
    gone = (Reason.NOTHING_TO_REDUCE, Reason.UNLISTED)
    by_order = shown.get("fired") or any(o.filled >= o.held or o.refused(*gone) for o in closes)
    return sum(map(bool, (position and not position.quantity, not table.trade.held, by_order)))


def check(table, before, shown, actions):
    trade = table.trade
    assert trade.stop >= before.stop
    assert trade.state is before.state or before.may_become(trade.state)
    if trade.state is TradeState.SETTLING and before.state is not TradeState.SETTLING:
        assert sources_for_flat(table, shown) >= 2
    for action in actions:
        if isinstance(action, Order) and action.role is Role.STOP:
            assert action.price >= trade.stop
        elif isinstance(action, Amend) and action.stop:
            assert action.stop >= max(trade.stop, action.order.stop)
        elif isinstance(action, Cancel) and isinstance(action.order, OpenOrder):
            both = {o.id for o in shown.get("listed") or ()} & {o.id for o in shown["found"]}
            others = (o for o in STOPS if o.id in both - {action.order.id} and o.stop >= trade.stop)
            flat = trade.state in (TradeState.SETTLING, TradeState.CLOSED)
            assert flat or action.order.stop is None or any(others)


def wander(seed):
    random = Random(seed)
    table = Table(random.random() < 0.7, random.random() < 0.5, random.random() < 0.5)
    for _ in range(random.randint(0, 40)):
        interfere(random, table)
        before, shown = table.trade, anything(random, table) if random.random() < 0.7 else {}
        check(table, before, shown, table.tick(random.choice((0, 0.25, 2, 7, 100)), **shown))
    return table


@pytest.fixture(scope="module")
def tables():
    return [wander(seed) for seed in range(1500)]


def test_no_stop_is_loosened_or_cancelled_on_one_sources_word(tables):
    """`wander` checks that at each step. This shows that it had something to check."""
    assert {table.trade.state for table in tables} == set(TradeState)
    assert sum(any(getattr(order, "stop", 0) for order in t.cancelled) for t in tables) > 100


def test_an_entry_is_sent_at_most_once(tables):
    assert {len(table.sent(Role.ENTRY)) for table in tables} == {0, 1}


def test_every_state_reaches_an_end_once_the_exchange_is_flat_and_says_so(tables):
    for seed, table in enumerate(tables):
        filled = table.trade.quantity
        fills = [bought(filled), sold(99, filled)] if filled else []
        for _ in range(3):
            statuses = {table.orders.entry.client_id: OrderStatus(True, filled)}
            table.look(after=100, position=FLAT, listed=[], fills=fills, statuses=statuses)
        assert table.trade.state.final, seed

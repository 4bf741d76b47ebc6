"""What the orders and positions were at earlier times, for lists that lag."""

from bisect import bisect_right
from contextlib import contextmanager
from operator import itemgetter

from tests.loopback.venue.books import Holding

_OF_ORDER = ("status", "quantity", "trigger", "filled", "cost", "fee", "updated", "child")
_OF_HOLDING = ("size", "entry", "opened", "updated")


class Past:
    def __init__(self):
        self._orders, self._holdings = {}, {}

    def note(self, exchange, symbol):
        for order in exchange.orders:
            if order.symbol == symbol:
                _add(self._orders.setdefault(order, []), exchange.now, _state(order, _OF_ORDER))
        held = _state(exchange.holding(symbol), _OF_HOLDING)
        _add(self._holdings.setdefault(symbol, []), exchange.now, held)

    @contextmanager
    def shown(self, exchange, time):
        """Within it, the exchange's orders and positions are those of `time`. Only for reads."""
        orders = {order: _at(states, time) for order, states in self._orders.items()}
        changes = [(order, state) for order, state in orders.items() if state]
        for symbol, states in self._holdings.items():
            flat = _state(Holding(), _OF_HOLDING)
            changes.append((exchange.holding(symbol), _at(states, time) or flat))
        changes.append((exchange, {"orders": [o for o in exchange.orders if orders.get(o)]}))
        present = [(thing, _state(thing, state)) for thing, state in changes]
        _apply(changes)
        try:
            yield
        finally:
            _apply(present)


def _state(thing, names):
    return {name: getattr(thing, name) for name in names}


def _add(states, time, state):
    if not states or states[-1][1] != state:
        states.append((time, state))


def _at(states, time):
    known = bisect_right(states, time, key=itemgetter(0))
    return states[known - 1][1] if known else None


def _apply(changes):
    for thing, state in changes:
        vars(thing).update(state)

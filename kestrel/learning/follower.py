"""Follows every setup to its end. It holds only those still open, and so does a restart.

A recorded market shows the future, so an end may be found early. It is held back until its close.
"""

import heapq
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Protocol

from kestrel.domain.decision import Decision
from kestrel.domain.fills import Touch
from kestrel.domain.protocols import Market
from kestrel.domain.result import Finding, Result, Watch
from kestrel.learning.results import PATIENCE, Costs, find_end, last_price, measure


class WatchStore(Protocol):
    def watches(self) -> Sequence[Watch]:
        """Those that have not ended."""

    def begin(self, watch: Watch) -> None: ...

    def end(self, watch: Watch, result: Result) -> Finding: ...

    def abandon(self, watch: Watch) -> None: ...


class Follower:
    def __init__(self, market: Market, store: WatchStore, costs: Costs) -> None:
        self._market, self._store, self._costs = market, store, costs
        self._open: dict[str, Watch] = {}
        self._ends: dict[str, Touch] = {}
        self._symbols = Counter[str]()
        self._next_looks: list[tuple[int, str]] = []
        for watch in store.watches():
            self._add(watch)

    @property
    def symbols(self) -> Collection[str]:
        """Those whose candles are still needed."""
        return self._symbols.keys()

    def follow(self, decision: Decision, seq: int | None, close_by: int) -> None:
        """A decision with an order comes twice: the second time with its seq and last outcome."""
        if watch := self._open.get(decision.id):
            self._open[decision.id] = replace(watch, decision=decision, seq=seq)
        elif decision.plan is None or seq is None:
            watch = Watch(decision, seq, close_by)
            self._store.begin(watch)
            self._add(watch)

    def advance(self, close: int) -> list[Finding]:
        """The results that the candles closed by `close` have settled."""
        ended: list[tuple[Watch, Touch | None]] = []
        while self._next_looks and self._next_looks[0][0] <= close:
            _, key = heapq.heappop(self._next_looks)
            watch = self._open[key]
            end = self._ends.pop(key, None) or self._end_of(watch)
            if end is not None and end.time <= close:
                ended.append((watch, end))
            elif close >= watch.close_by + PATIENCE:
                ended.append((watch, self._last_price(watch, close)))
            elif end is None:
                heapq.heappush(self._next_looks, (close + 1, key))
            else:
                self._ends[key] = end
                heapq.heappush(self._next_looks, (end.time, key))
        return self._release(ended, close) if ended else []

    def finish(self, close: int) -> list[Finding]:
        """At the end of a replay, value what is still open at its last price."""
        settled = self.advance(close)
        self._next_looks.clear()
        self._ends.clear()
        rest = [(watch, self._last_price(watch, close)) for watch in self._open.values()]
        return settled + self._release(rest, close)

    def _add(self, watch: Watch) -> None:
        setup = watch.decision.setup
        self._open[setup.id] = watch
        self._symbols[setup.symbol] += 1
        heapq.heappush(self._next_looks, (setup.time + 1, setup.id))

    def _end_of(self, watch: Watch) -> Touch | None:
        history = self._market.history(watch.decision.setup.symbol)
        return None if history is None else find_end(watch, history.candles)

    def _last_price(self, watch: Watch, close: int) -> Touch | None:
        history = self._market.history(watch.decision.setup.symbol)
        return None if history is None else last_price(watch, history.candles, close)

    def _release(self, ended: list[tuple[Watch, Touch | None]], close: int) -> list[Finding]:
        """The published first, by seq, then the others by id."""
        found = []
        for watch, end in sorted(ended, key=lambda pair: _order(pair[0])):
            symbol = watch.decision.setup.symbol
            del self._open[watch.decision.id]
            self._symbols[symbol] -= 1
            if not self._symbols[symbol]:
                del self._symbols[symbol]
            history = self._market.history(symbol)
            if end is None or history is None:
                self._store.abandon(watch)
            else:
                result = measure(watch, history, end, self._costs, known=close)
                found.append(self._store.end(watch, result))
        return found


def _order(watch: Watch) -> tuple[bool, int, str]:
    return watch.seq is None, watch.seq or 0, watch.decision.id

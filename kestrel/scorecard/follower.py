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
from kestrel.domain.ports import Market
from kestrel.domain.result import DecisionResult, PendingResult, Result
from kestrel.scorecard.results import PATIENCE, Costs, find_end, last_price, measure


class PendingResultStore(Protocol):
    def pending_results(self) -> Sequence[PendingResult]:
        """Those that have not ended."""

    def begin(self, pending: PendingResult) -> None: ...

    def end(self, pending: PendingResult, result: Result) -> DecisionResult: ...

    def abandon(self, pending: PendingResult) -> None: ...


class Follower:
    def __init__(self, market: Market, store: PendingResultStore, costs: Costs) -> None:
        self._market, self._store, self._costs = market, store, costs
        self._open: dict[str, PendingResult] = {}
        self._ends: dict[str, Touch] = {}
        self._symbols = Counter[str]()
        self._next_looks: list[tuple[int, str]] = []
        for pending in store.pending_results():
            self._add(pending)

    @property
    def symbols(self) -> Collection[str]:
        """Those whose candles are still needed."""
        return self._symbols.keys()

    def follow(self, decision: Decision, seq: int | None, close_by: int) -> None:
        """A decision with an order comes twice: the second time with its seq and last outcome."""
        if pending := self._open.get(decision.id):
            self._open[decision.id] = replace(pending, decision=decision, seq=seq)
        elif decision.plan is None or seq is None:
            pending = PendingResult(decision, seq, close_by)
            self._store.begin(pending)
            self._add(pending)

    def advance(self, close: int) -> list[DecisionResult]:
        """The results that the candles closed by `close` have settled."""
        ended: list[tuple[PendingResult, Touch | None]] = []
        while self._next_looks and self._next_looks[0][0] <= close:
            _, key = heapq.heappop(self._next_looks)
            pending = self._open[key]
            end = self._ends.pop(key, None) or self._end_of(pending)
            if end is not None and end.time <= close:
                ended.append((pending, end))
            elif close >= pending.close_by + PATIENCE:
                ended.append((pending, self._last_price(pending, close)))
            elif end is None:
                heapq.heappush(self._next_looks, (close + 1, key))
            else:
                self._ends[key] = end
                heapq.heappush(self._next_looks, (end.time, key))
        return self._release(ended, close) if ended else []

    def finish(self, close: int) -> list[DecisionResult]:
        """At the end of a replay, value what is still open at its last price."""
        settled = self.advance(close)
        self._next_looks.clear()
        self._ends.clear()
        rest = [(pending, self._last_price(pending, close)) for pending in self._open.values()]
        return settled + self._release(rest, close)

    def _add(self, pending: PendingResult) -> None:
        setup = pending.decision.setup
        self._open[setup.id] = pending
        self._symbols[setup.symbol] += 1
        heapq.heappush(self._next_looks, (setup.time + 1, setup.id))

    def _end_of(self, pending: PendingResult) -> Touch | None:
        history = self._market.history(pending.decision.setup.symbol)
        return None if history is None else find_end(pending, history.candles)

    def _last_price(self, pending: PendingResult, close: int) -> Touch | None:
        history = self._market.history(pending.decision.setup.symbol)
        return None if history is None else last_price(pending, history.candles, close)

    def _release(
        self, ended: list[tuple[PendingResult, Touch | None]], close: int
    ) -> list[DecisionResult]:
        """The published first, by seq, then the others by id."""
        found = []
        for pending, end in sorted(ended, key=lambda pair: _order(pair[0])):
            symbol = pending.decision.setup.symbol
            del self._open[pending.decision.id]
            self._symbols[symbol] -= 1
            if not self._symbols[symbol]:
                del self._symbols[symbol]
            history = self._market.history(symbol)
            if end is None or history is None:
                self._store.abandon(pending)
            else:
                result = measure(pending, history, end, self._costs, known=close)
                found.append(self._store.end(pending, result))
        return found


def _order(pending: PendingResult) -> tuple[bool, int, str]:
    return pending.seq is None, pending.seq or 0, pending.decision.id

"""The broker for a real venue: who may act on a symbol, and when.

Each symbol has one actor at a time, in a task of its own, so that one symbol's trouble never delays
another's stop. What an actor does is in `life.py`, or in `strays.py` where there is no trade.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from kestrel.domain.errors import VenueError
from kestrel.domain.protocols import Alerts, Clock, KillSwitch, TradeStore
from kestrel.domain.trade import Account, Exit, Trade, TradeState
from kestrel.execution.ids import stem_of
from kestrel.execution.life import Life
from kestrel.execution.parts import Parts
from kestrel.execution.strays import Strays, cancel_own
from kestrel.execution.survey import FAILURES_TO_ALERT, Survey, View
from kestrel.execution.timing import Timing
from kestrel.execution.venue import Venue

_SURVEY = ""
_USUAL = Timing()


class VenueBroker:
    def __init__(
        self,
        venue: Venue,
        clock: Clock,
        store: TradeStore,
        switch: KillSwitch,
        alerts: Alerts,
        timing: Timing = _USUAL,
    ) -> None:
        self._parts = parts = Parts(venue, clock, store, switch, alerts, timing)
        self._survey, self._strays = Survey(parts), Strays(parts)
        self._lives = [Life(parts, trade) for trade in store.live_trades()]
        self._last_entered: dict[str, Life] = {}
        self._untidy: set[str] = set()
        self._leverage: dict[str, int] = {}
        self._failures: Counter[str] = Counter()
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def account(self) -> Account:
        view = await self._view()
        return view.account(self._trades(), self._parts.store.tally(), self._blocked())

    async def enter(self, trade: Trade) -> Trade:
        symbol = trade.plan.symbol
        with suppress(VenueError):
            await self._view()
        async with self._locks[symbol]:
            for known in (*self._lives, self._last_entered.get(symbol)):
                if known and known.trade.decision_id == trade.decision_id:
                    return known.trade
            if trade.state is not TradeState.INTENT:
                return trade
            self._last_entered[symbol] = life = Life(self._parts, trade)
            if reason := await self._make_ready(trade):
                life.trade = trade.rejected(f"not sent: {reason}")
                self._parts.store.save_trade(life.trade)
                return life.trade
            self._lives.append(life)
            with self._reporting(symbol):
                await life.begin()
                await self._tidy(symbol)
            if life.trade.state is TradeState.REJECTED:
                self._leverage.pop(symbol, None)
            return life.trade

    async def reconcile(self) -> None:
        """Never raises VenueError, and does not wait long for a symbol that is slow."""
        self._start(_SURVEY, self._look_around)
        for symbol in sorted({life.trade.plan.symbol for life in self._lives} | self._untidy):
            self._start_tending(symbol)
        with suppress(TimeoutError):
            async with asyncio.timeout(self._parts.timing.patience):
                # The survey may start tasks of its own.
                await asyncio.wait([self._tasks[_SURVEY]])
                if self._tasks:
                    await asyncio.wait(self._tasks.values())
        for key, task in list(self._tasks.items()):
            if task.done() and not self._tasks.pop(key).cancelled():
                task.result()

    async def close(self, symbol: str, why: Exit) -> None:
        """Begin closing. If the venue gives trouble, reconciliation carries it on."""
        for life in self._lives_of(symbol):
            life.close(why)
        await self._tend(symbol)

    async def aclose(self) -> None:
        """Stop working. What was under way is taken up again from the venue at the next start."""
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _view(self) -> View:
        # A survey that was already under way may have begun too long ago.
        for _ in range(2):
            if self._survey.fresh() is None:
                await self.reconcile()
                if survey := self._tasks.get(_SURVEY):
                    await asyncio.wait([survey])
        if (view := self._survey.fresh()) is None:
            raise VenueError(self._survey.problem)
        return view

    async def _make_ready(self, trade: Trade) -> str | None:
        """Why the entry must not be sent, if there is a reason."""
        plan = trade.plan
        if reason := self._parts.switch.reason():
            return f"halted: {reason}"
        if self._survey.fresh() is None:
            return self._survey.problem
        if self._lives_of(plan.symbol) or plan.symbol in self._blocked():
            return f"{plan.symbol} already has a position or an order"
        try:
            if self._leverage.get(plan.symbol) != plan.leverage:
                await self._parts.venue.prepare(plan.symbol, plan.leverage)
                self._leverage[plan.symbol] = plan.leverage
        except VenueError as error:
            return str(error)
        return None

    async def _look_around(self) -> None:
        if (found := await self._survey.read(self._trades())) is None:
            return
        view, orders = found
        stems = {life.trade.id for life in self._lives}
        odd = {o.symbol for o in orders if (stem := stem_of(o.client_id)) and stem not in stems}
        for symbol in (*view.holdings, *self._strays.foreign):
            if not self._strays.known(symbol, view.holdings.get(symbol)):
                odd.add(symbol)
        for symbol in sorted(odd - self._untidy):
            if not self._lives_of(symbol):
                self._untidy.add(symbol)
                self._start_tending(symbol)
        # Whoever trades by hand may change the leverage too.
        overgeared = {life.trade.plan.symbol for life in self._lives if life.overgeared}
        for symbol in (*overgeared, *self._strays.foreign, *self._survey.foreign_orders):
            self._leverage.pop(symbol, None)

    async def _tend(self, symbol: str) -> None:
        async with self._locks[symbol]:
            with self._reporting(symbol):
                for life in self._lives_of(symbol):
                    await life.tend()
                await self._tidy(symbol)

    async def _tidy(self, symbol: str) -> None:
        """An earlier trade's stop would close the next position as it opened."""
        self._retire(symbol)
        if lives := self._lives_of(symbol):
            stems = {life.trade.id for life in lives}
            old = (order for order in lives[-1].triggers if stem_of(order.client_id) not in stems)
            await cancel_own(self._parts.venue, old)
        elif symbol in self._untidy and await self._strays.tidy(symbol):
            self._untidy.discard(symbol)

    def _retire(self, symbol: str) -> None:
        for life in self._lives_of(symbol):
            if life.trade.state.final:
                self._lives.remove(life)
                self._untidy.add(symbol)

    @contextmanager
    def _reporting(self, symbol: str) -> Iterator[None]:
        try:
            yield
        except VenueError as error:
            self._failures[symbol] += 1
            exposed = any(not life.trade.stop_id for life in self._lives_of(symbol))
            if exposed or self._failures[symbol] >= FAILURES_TO_ALERT:
                message = f"{symbol} cannot be reconciled: {error}"
                self._parts.alerts.fault(f"venue:{symbol}", message)
        else:
            del self._failures[symbol]
            self._parts.alerts.clear(f"venue:{symbol}")
        finally:
            self._retire(symbol)

    def _start_tending(self, symbol: str) -> None:
        self._start(symbol, lambda: self._tend(symbol))

    def _start(self, key: str, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """One that crashed stays until `reconcile` has raised its error."""
        task = self._tasks.get(key)
        if task is None or (task.done() and (task.cancelled() or not task.exception())):
            self._tasks[key] = asyncio.create_task(work())

    def _lives_of(self, symbol: str) -> list[Life]:
        return [life for life in self._lives if life.trade.plan.symbol == symbol]

    def _trades(self) -> list[Trade]:
        return [life.trade for life in self._lives if not life.trade.state.final]

    def _blocked(self) -> set[str]:
        return self._untidy | self._strays.foreign.keys() | self._survey.foreign_orders

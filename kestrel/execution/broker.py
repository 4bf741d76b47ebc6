"""The broker for a real exchange: who may act on a symbol, and when.

Each symbol has one actor at a time, in a task of its own, so that one symbol's trouble never delays
another's stop. What an actor does is in `trade_manager.py`, or in
`orphans.py` where there is no trade.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from kestrel.domain.errors import ExchangeError
from kestrel.domain.ports import Alerts, Clock, KillSwitch, TradeStore
from kestrel.domain.times import MINUTE
from kestrel.domain.trade import Account, Adjustment, Exit, Trade, TradeState
from kestrel.exchanges.ids import Role, client_id, trade_id_of
from kestrel.exchanges.port import Exchange, Reason, Restricted, unless
from kestrel.execution.account import FAILURES_TO_ALERT, AccountReader, AccountView
from kestrel.execution.orphans import LOOK_BACK, Orphans, cancel_own
from kestrel.execution.parts import BrokerParts, OrderTiming
from kestrel.execution.restrictions import Restrictions
from kestrel.execution.trade_manager import GIVEN_UP, TradeManager

_ACCOUNT = ""
_USUAL = OrderTiming()
_LATE_FILLS = 15 * MINUTE
"""How long an entry that was given up is asked after. Later, its position would tell of it."""


class ExchangeBroker:
    def __init__(
        self,
        exchange: Exchange,
        clock: Clock,
        store: TradeStore,
        switch: KillSwitch,
        alerts: Alerts,
        timing: OrderTiming = _USUAL,
    ) -> None:
        self._parts = parts = BrokerParts(exchange, clock, store, switch, alerts, timing)
        self._reader, self._orphans = AccountReader(parts), Orphans(parts)
        self._restrictions = Restrictions(clock, alerts)
        self._managers = [TradeManager(parts, trade) for trade in store.live_trades()]
        self._last_entered: dict[str, TradeManager] = {}
        self._untidy: set[str] = set()
        self._leverage: dict[str, int] = {}
        self._failures: Counter[str] = Counter()
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def account(self) -> Account:
        view = await self._view()
        protected = {manager.trade.decision_id for manager in self._managers if manager.protected}
        return view.account(self._trades(), self._parts.store.tally(), self._blocked(), protected)

    async def enter(self, trade: Trade) -> Trade:
        symbol = trade.plan.symbol
        with suppress(ExchangeError):
            await self._view()
        async with self._locks[symbol]:
            for known in (*self._managers, self._last_entered.get(symbol)):
                if known and known.trade.decision_id == trade.decision_id:
                    return known.trade
            if trade.state is not TradeState.INTENT:
                return trade
            self._last_entered[symbol] = manager = TradeManager(self._parts, trade)
            if reason := await self._make_ready(trade):
                manager.trade = trade.rejected(f"not sent: {reason}")
                self._parts.store.save_trade(manager.trade)
                return manager.trade
            self._managers.append(manager)
            with self._reporting(symbol):
                await manager.begin()
                await self._tidy(symbol)
            if refusal := manager.restriction:
                self._restrictions.rest(symbol, refusal)
            if manager.trade.state is TradeState.REJECTED:
                self._leverage.pop(symbol, None)
            return manager.trade

    @property
    def idle(self) -> bool:
        """The account has just been read, and nothing of Kestrel's is on it."""
        return self._reader.fresh() is not None and not (self._managers or self._untidy)

    def protect(self) -> None:
        """Start the guards, which need no answer from the exchange, not even its time."""
        for manager in self._managers:
            manager.start_guard()

    async def reconcile(self) -> None:
        """Never raises ExchangeError, and does not wait long for a symbol that is slow."""
        self.protect()
        self._restrictions.expire()
        for manager in self._managers:
            manager.check_time()
        if not self._parts.exchange.pause.left:
            self._start(_ACCOUNT, self._read_account)
        for symbol in sorted(self._due()):
            self._start_reconciling(symbol)
        with suppress(TimeoutError):
            async with asyncio.timeout(self._parts.timing.patience):
                # Reading the account may start tasks of its own.
                if reader := self._tasks.get(_ACCOUNT):
                    await asyncio.wait([reader])
                if self._tasks:
                    await asyncio.wait(self._tasks.values())
        for key, task in list(self._tasks.items()):
            if task.done() and not self._tasks.pop(key).cancelled():
                task.result()

    async def close(self, symbol: str, why: Exit) -> None:
        """Begin closing. If the exchange gives trouble, reconciliation carries it on."""
        for manager in self._managers_of(symbol):
            manager.close(why)
        await self._reconcile_symbol(symbol)

    def adjust(self, trade: Trade, move: Adjustment) -> None:
        for manager in self._managers:
            if manager.trade.decision_id == trade.decision_id:
                manager.adjust(move)
                self._start_reconciling(trade.plan.symbol)

    async def aclose(self) -> None:
        """Stop working. What was under way is taken up again at the next start."""
        tasks = [*self._tasks.values(), *(t for m in self._managers for t in m.guard.stop())]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _due(self) -> set[str]:
        """During a rate limit's pause, only symbols that may have a position to protect."""
        pause = self._parts.exchange.pause
        look = pause.may_poll()
        trades = [manager.trade for manager in self._managers if look or not manager.can_wait]
        trades += self._given_up(_LATE_FILLS) if look else ()
        return {trade.plan.symbol for trade in trades} | (set() if pause.left else self._untidy)

    async def _view(self) -> AccountView:
        self._parts.exchange.pause.check()
        # A reading that was already under way may have begun too long ago.
        for _ in range(2):
            if self._reader.fresh() is None or self._reader.overdue:
                await self.reconcile()
                if reader := self._tasks.get(_ACCOUNT):
                    await asyncio.wait([reader])
        if (view := self._reader.fresh()) is None:
            raise ExchangeError(self._reader.problem)
        return view

    async def _make_ready(self, trade: Trade) -> str | None:
        """Why the entry must not be sent, if there is a reason."""
        plan = trade.plan
        if reason := self._parts.switch.reason():
            return f"halted: {reason}"
        if plan.symbol in self._restrictions.symbols:
            return f"the exchange has refused the account an entry on {plan.symbol}"
        try:
            self._parts.exchange.pause.check()
            if self._reader.fresh() is None:
                return self._reader.problem
            if self._managers_of(plan.symbol) or plan.symbol in self._blocked():
                return f"{plan.symbol} already has a position or an order"
            if self._leverage.get(plan.symbol) != plan.leverage:
                await self._parts.exchange.prepare(plan.symbol, plan.leverage)
                self._leverage[plan.symbol] = plan.leverage
        except ExchangeError as error:
            if isinstance(error, Restricted):
                self._restrictions.rest(plan.symbol, error)
            return str(error)
        return None

    async def _read_account(self) -> None:
        if (found := await self._reader.read(self._trades())) is None:
            return
        view, orders = found
        stems = {manager.trade.id for manager in self._managers}
        odd = {o.symbol for o in orders if (stem := trade_id_of(o.client_id)) and stem not in stems}
        for symbol in (*view.positions, *self._orphans.foreign):
            if not self._orphans.known(symbol, view.positions.get(symbol)):
                odd.add(symbol)
        for symbol in sorted(odd - self._untidy):
            if not self._managers_of(symbol):
                self._untidy.add(symbol)
                self._start_reconciling(symbol)
        # Whoever trades by hand may change the leverage too.
        overleveraged = {
            manager.trade.plan.symbol for manager in self._managers if manager.overleveraged
        }
        for symbol in (*overleveraged, *self._orphans.foreign, *self._reader.foreign_orders):
            self._leverage.pop(symbol, None)

    async def _reconcile_symbol(self, symbol: str) -> None:
        async with self._locks[symbol]:
            with self._reporting(symbol):
                await self._adopt_late_fill(symbol)
                for manager in self._managers_of(symbol):
                    await manager.reconcile_symbol()
                await self._tidy(symbol)

    def _given_up(self, within: int) -> list[Trade]:
        since, rejected = self._parts.clock.now() - within, self._parts.store.last_rejected()
        return [t for t in rejected if t.detail.startswith(GIVEN_UP) and t.decided >= since]

    async def _adopt_late_fill(self, symbol: str) -> None:
        for trade in self._given_up(LOOK_BACK):
            if trade.plan.symbol != symbol or self._managers_of(symbol):
                continue
            request = self._parts.exchange.status(symbol, client_id(trade.id, Role.ENTRY))
            if (progress := await unless(Reason.UNLISTED, request)) and progress.filled:
                price, now = progress.price or trade.plan.price, self._parts.clock.now()
                trade = replace(trade, state=TradeState.OPEN, detail="", opened=now)
                trade = replace(trade, quantity=progress.filled, entry_price=price)
                self._parts.store.save_trade(trade)
                self._parts.alerts.event(
                    f"The entry on {symbol} filled after it had been given up. It is managed as "
                    "any other, though its public record says order_failed."
                )
                self._managers.append(manager := TradeManager(self._parts, trade))
                manager.start_guard()
                manager.check_time()

    async def _tidy(self, symbol: str) -> None:
        """An earlier trade's stop would close the next position as it opened."""
        self._retire(symbol)
        if managers := self._managers_of(symbol):
            stems = {manager.trade.id for manager in managers}
            old = (
                order
                for order in managers[-1].stops.orders
                if trade_id_of(order.client_id) not in stems
            )
            await cancel_own(self._parts.exchange, old)
        elif symbol in self._untidy and await self._orphans.tidy(symbol):
            self._untidy.discard(symbol)
            if not self._untidy:
                self._orphans.ended.clear()

    def _retire(self, symbol: str) -> None:
        for manager in self._managers_of(symbol):
            if manager.trade.state.final:
                manager.guard.stop()
                if manager.trade.state is TradeState.CLOSED:
                    self._orphans.ended.add(manager.trade.id)
                self._managers.remove(manager)
                self._untidy.add(symbol)

    @contextmanager
    def _reporting(self, symbol: str) -> Iterator[None]:
        try:
            yield
        except ExchangeError as error:
            self._failures[symbol] += 1
            exposed = any(not manager.trade.stop_id for manager in self._managers_of(symbol))
            if exposed or self._failures[symbol] >= FAILURES_TO_ALERT:
                message = f"{symbol} cannot be reconciled: {error}"
                self._parts.alerts.fault(f"venue:{symbol}", message)
        else:
            del self._failures[symbol]
            self._parts.alerts.clear(f"venue:{symbol}")
        finally:
            self._retire(symbol)

    def _start_reconciling(self, symbol: str) -> None:
        self._start(symbol, lambda: self._reconcile_symbol(symbol))

    def _start(self, key: str, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """One that crashed stays until `reconcile` has raised its error."""
        task = self._tasks.get(key)
        if task is None or (task.done() and (task.cancelled() or not task.exception())):
            self._tasks[key] = asyncio.create_task(work())

    def _managers_of(self, symbol: str) -> list[TradeManager]:
        return [manager for manager in self._managers if manager.trade.plan.symbol == symbol]

    def _trades(self) -> list[Trade]:
        return [manager.trade for manager in self._managers if not manager.trade.state.final]

    def _blocked(self) -> set[str]:
        foreign = self._orphans.foreign.keys() | self._reader.foreign_orders
        return self._untidy | foreign | self._restrictions.symbols

"""Runs one trade: reads the exchange, calls `decide`, stores the trade and sends its orders.

No order is waited for. Each reply calls `decide` again, and so does the guard's timer, so an
exchange that answers late holds up nothing that protects a position.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any

from kestrel.domain.errors import ExchangeError
from kestrel.domain.ports import Alerts, Clock, KillSwitch, TradeStore
from kestrel.domain.times import SECOND
from kestrel.domain.trade import AdjustmentCause, Exit, Trade, TradeState
from kestrel.exchanges.ids import Role, client_id
from kestrel.exchanges.port import Exchange, OrderStatus, Reason, Rejected
from kestrel.execution.decide import decide
from kestrel.execution.orders import (
    Action,
    Alert,
    Amend,
    Cancel,
    Order,
    OrderTiming,
    Read,
    Snapshot,
    Step,
    first_orders,
)
from kestrel.execution.reading import Reading

_MOST_STEPS, _MOST_WAITS = 16, 4
_TICKS_A_BLIND_WAIT = 8


@dataclass
class BrokerParts:
    exchange: Exchange
    clock: Clock
    store: TradeStore
    switch: KillSwitch
    alerts: Alerts
    timing: OrderTiming = field(default_factory=OrderTiming)
    synced: Callable[[], bool] = lambda: True
    """Whether `clock` has been set by the exchange."""
    steady: Callable[[], float] = lambda: time.monotonic()

    def __post_init__(self) -> None:
        self._lead, self._gained, self._jumped = inf, 0.0, -inf

    def now(self) -> float:
        """Seconds that follow the exchange's clock forwards, as after a suspend, but never back.

        No two readings are equal, so they order what happened.
        """
        steady = self.steady()
        lead = self.clock.now() / SECOND - steady if self.synced() else inf
        if 1 < (jump := lead - self._lead) < inf:
            self._gained, self._jumped = self._gained + jump, steady
        self._lead, self._gained = lead, self._gained + 1e-6
        return steady + self._gained

    @property
    def just_jumped(self) -> bool:
        """Whether time has leapt so lately that no reading can have followed."""
        return self.steady() - self._jumped < self.timing.blind


class Runner:
    def __init__(self, parts: BrokerParts, trade: Trade, unsent: bool = False) -> None:
        self._parts, exchange, timing = parts, parts.exchange, parts.timing
        self.trade, self.symbol = trade, trade.plan.symbol
        self.orders = first_orders(trade, exchange.attaches, exchange.reuses_ids, timing, unsent)
        self.faults: set[str] = set()
        self.just_ended = False
        """Whether it has ended since the symbol was last cleaned up."""
        self.seen = Snapshot(0)
        """The last whole reading."""
        self._tasks: set[asyncio.Task[None]] = set()
        self._awaited: list[asyncio.Task[None]] = []
        """The requests whose replies the next reading waits a moment for."""
        self._cancelled: set[Cancel] = set()
        self._timer: asyncio.Task[None] | None = None
        self._bug: BaseException | None = None

    def view(self) -> Step:
        """The trade and its orders, with an empty snapshot."""
        parts, now = self._parts, self._parts.now()
        quiet = bool(parts.exchange.pause.left) or parts.just_jumped
        blank = Snapshot(parts.clock.now(), parts.synced(), quiet)
        return Step(self.trade, self.orders, blank, now)

    async def enter(self) -> None:
        """Send the entry, wait for its reply, and see its fill protected."""
        self.decide()
        await asyncio.wait(self._awaited)
        await self.run()

    def change(self, trade: Trade) -> None:
        """Store what is now wanted of the trade, and act on it at once."""
        self._store(trade)
        self.decide()

    async def run(self) -> None:
        """Read and decide until there is nothing to do. Raises ExchangeError where a read fails."""
        waits, error = 0, None
        self._cancelled.clear()
        self.decide()
        for _ in range(_MOST_STEPS):
            with suppress(TimeoutError):
                async with asyncio.timeout(self._parts.timing.blind):
                    while self._awaited:
                        await asyncio.wait([self._awaited.pop()])
            self._awaited.clear()
            if bug := self._bug:
                self._bug = None
                raise bug
            if self.trade.state.final and not self.trade.provisional:
                return
            reading = self._reading()
            self.seen = await reading.whole(self.decide)
            actions, error = self.decide(self.seen), reading.error
            exposed = self.trade.state is TradeState.CLOSING or not self.trade.stop_id
            urgent = error and exposed
            if not self._awaited:
                if waits == _MOST_WAITS or not (urgent or Read.AGAIN in actions):
                    break
                waits += 1
                await asyncio.sleep(self._parts.timing.pause)
        if error:
            raise error

    def decide(self, snapshot: Snapshot | None = None) -> list[Action]:
        now, snapshot = self._parts.now(), snapshot or self.view().seen
        trade, self.orders, actions = decide(self.trade, self.orders, snapshot, now)
        self._store(trade)
        for action in actions:
            self._act(action)
        if self.trade.state.final:
            for fault in list(self.faults):
                self._alert(Alert(fault, None))
        elif self._timer is None or self._timer.done():
            self._timer = self._own(self._guard())
        return actions

    def stop(self) -> list[asyncio.Task[None]]:
        for task in (tasks := list(self._tasks)):
            task.cancel()
        return tasks

    async def _guard(self) -> None:
        while not self.trade.state.final:
            await asyncio.sleep(self._parts.timing.blind / _TICKS_A_BLIND_WAIT)
            self.decide()

    def _store(self, trade: Trade) -> None:
        if trade != self.trade:
            self.just_ended = trade.state.final and (self.just_ended or not self.trade.state.final)
            self.trade = trade
            if not trade.stray:
                self._parts.store.save_trade(trade)

    def _reading(self) -> Reading:
        view = self.view()
        view.seen = replace(view.seen, asked=view.now)
        steady, due = self._parts.steady, self._parts.steady() + self._parts.timing.blind
        return Reading(self._parts.exchange, view, lambda: steady() >= due)

    def _act(self, action: Action) -> None:
        match action:
            case Alert():
                self._alert(action)
            case Order():
                self._awaited.append(self._own(self._send(action)))
            case Amend() | Cancel() if action not in self._cancelled:
                self._cancelled |= {action} if isinstance(action, Cancel) else set()
                self._awaited.append(self._own(self._alter(action)))
            case Read.STOPS:
                self._own(self._read_stops())

    async def _read_stops(self) -> None:
        self.decide(await self._reading().stops(hurried=True))

    async def _send(self, order: Order) -> None:
        reply: OrderStatus | ExchangeError | None
        try:
            reply = await self._request(order)
        except ExchangeError as error:
            reply = error
        self.orders = self.orders.answered(order, reply, self._parts.now())
        self.decide()

    async def _request(self, order: Order) -> OrderStatus | None:
        exchange, plan = self._parts.exchange, self.trade.plan
        if order.role is Role.ENTRY:
            return await self._enter(order)
        if order.role in (Role.STOP, Role.TARGET):
            leg = Exit.STOP if order.role is Role.STOP else Exit.TARGET
            await exchange.place(plan, leg, order.price, order.quantity, order.client_id)
            return None
        move = self.trade.partial_under_way if order.role is Role.PARTIAL else None
        # After a restart, a rule would ask again for one that the journal had missed.
        if move and move.cause is not AdjustmentCause.OPERATOR and not self._parts.store.save():
            raise Rejected(Reason.BUSY, "the journal cannot be written")
        await exchange.reduce(plan.symbol, plan.side, order.quantity, order.client_id)
        return None

    async def _enter(self, order: Order, again: bool = False) -> OrderStatus | None:
        """Send the entry: a second time only after the exchange has refused its timestamp."""
        await self._check_entry(ask=again)
        bracket = client_id(self.trade.id, Role.BRACKET)
        try:
            return await self._parts.exchange.enter(self.trade.plan, order.client_id, bracket)
        except Rejected as error:
            if again or error.why is not Reason.CLOCK:
                raise
        return await self._enter(order, again=True)

    async def _check_entry(self, ask: bool) -> None:
        """Raise Rejected if it must not go. Only a refused timestamp tells of a paused machine."""
        exchange, now, send_by = self._parts.exchange, self._parts.clock.now(), self.trade.send_by
        try:
            if send_by and (ask or await exchange.signing_time() > send_by):
                now = await exchange.server_time()
        except ExchangeError as error:
            raise Rejected(Reason.BUSY, f"not sent: {error}") from None
        if reason := self._parts.switch.reason():
            raise Rejected(Reason.BUSY, f"halted: {reason}")
        if send_by and now > send_by:
            late = f"it is {(now - send_by) / SECOND:,.0f} s too late"
            raise Rejected(Reason.BUSY, f"not sent: {late} for the price that it was sized at")

    async def _alter(self, action: Amend | Cancel) -> None:
        """Amend or cancel. The next reading shows whether it worked."""
        exchange = self._parts.exchange
        with suppress(ExchangeError):
            if isinstance(action, Amend):
                await exchange.amend(action.order, action.stop, action.quantity)
            elif isinstance(action.order, str):
                await exchange.cancel_order(self.symbol, action.order)
            else:
                await exchange.cancel(action.order)

    def _alert(self, alert: Alert) -> None:
        alerts, text = self._parts.alerts, alert.text
        if alert.halt:
            self._parts.switch.halt(alert.halt)
            text = f"{text} Entries are halted until `kestrel resume`."
        if alert.fault and text:
            self.faults.add(alert.fault)
            alerts.fault(f"{alert.fault}:{self.symbol}", text)
        elif text:
            alerts.event(text)
        elif alert.fault in self.faults:
            self.faults.remove(alert.fault)
            alerts.clear(f"{alert.fault}:{self.symbol}")

    def _own(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def done(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            self._bug = (not task.cancelled() and task.exception()) or self._bug

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(done)
        return task

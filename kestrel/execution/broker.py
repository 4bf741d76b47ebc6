"""The broker for a real exchange: which runner acts on a symbol, and when.

Each symbol is read by one task at a time, so that one symbol's trouble never delays another's.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from itertools import chain
from typing import Any

from kestrel.domain.command import Closing
from kestrel.domain.errors import ExchangeError
from kestrel.domain.text import amount
from kestrel.domain.times import HOUR, MINUTE, iso
from kestrel.domain.trade import ZERO, Account, Adjustment, Exit, Trade, TradeState
from kestrel.exchanges.ids import trade_id_of
from kestrel.exchanges.port import OrderStatus, Reason, Restricted, if_answered, together
from kestrel.execution.account import AccountReader, AccountView
from kestrel.execution.orders import MOST_FAILURES
from kestrel.execution.orphans import LOOK_BACK, Listed, Orphans
from kestrel.execution.protection import can_wait
from kestrel.execution.runner import BrokerParts, Runner
from kestrel.system.clock import backoff

_ACCOUNT = ""
_LATE_FILLS = 15 * MINUTE
"""How long a provisional end is asked after at each reconciliation. Afterwards it is hourly."""
_RESTRICTED_REST = 6 * HOUR
_FLATTEN_PASSES, _FLATTEN_SECONDS = 12, 60


class ExchangeBroker:
    def __init__(self, parts: BrokerParts) -> None:
        self._parts, self._alerts, store = parts, parts.alerts, parts.store
        self._reader, self._orphans = AccountReader(parts), Orphans(parts)
        trades = *store.live_trades(), *store.provisional_trades()
        self._runners = [Runner(parts, trade) for trade in trades]
        self._unsent: dict[str, Trade] = {}
        """By decision: the intents that have no runner yet."""
        self._ended: dict[str, Trade] = {}
        """Each symbol's last trade."""
        self._needs_cleanup: set[str] = set()
        self._dragging: set[str] = set()
        self._restricted: dict[str, int] = {}
        """Until when each symbol rests that the account may not trade."""
        self._leverage: dict[str, int] = {}
        self._failures: Counter[str] = Counter()
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._tasks: dict[str, asyncio.Task[Any]] = {}

    @property
    def idle(self) -> bool:
        """Whether the account has just been read, and nothing of Kestrel's is on it."""
        return self._reader.fresh() is not None and not (self._live() or self._needs_cleanup)

    @property
    def has_stray(self) -> bool:
        """Whether a position has Kestrel's ids, and is not in the journal to be counted."""
        return any(runner.trade.stray for runner in self._live())

    async def account(self) -> Account:
        view, own = await self._view(), [r for r in self._live() if not r.trade.stray]
        return view.account(own, self._parts.store.tally(), self._blocked())

    async def enter(self, trade: Trade) -> Trade:
        symbol = trade.plan.symbol
        self._unsent.setdefault(trade.decision_id, trade)
        await if_answered(self._view())
        async with self._locks[symbol]:
            try:
                for known in (*(runner.trade for runner in self._runners), self._ended.get(symbol)):
                    if known and known.decision_id == trade.decision_id:
                        return known
                if trade.state is not TradeState.INTENT:
                    return trade
                await self._prepare(trade)
                if self._unsent.get(trade.decision_id, trade).closing:
                    raise ExchangeError("a close came first")
            except ExchangeError as error:
                self._note_refusal(symbol, error)
                self._ended[symbol] = trade = trade.rejected(f"not sent: {error}")
                self._parts.store.save_trade(trade)
                return trade
            finally:
                self._unsent.pop(trade.decision_id, None)
            self._runners.append(runner := Runner(self._parts, trade, unsent=True))
            await self._work(symbol, runner.enter())
            if runner.trade.state is TradeState.REJECTED:
                self._note_refusal(symbol, runner.orders.entry.error)
            return runner.trade

    def protect(self) -> None:
        """Start the guards, which need no answer from the exchange, not even its time."""
        for runner in self._live():
            runner.decide()

    async def reconcile(self) -> None:
        """See to every symbol. It raises no ExchangeError, nor waits long for a slow one."""
        self.protect()
        for symbol, until in list(self._restricted.items()):
            if until <= self._parts.clock.now():
                del self._restricted[symbol]
                self._alerts.clear(f"restricted:{symbol}")
        if not self._parts.exchange.pause.left:
            self._start(_ACCOUNT)
        for symbol in sorted(self._due()):
            self._start(symbol)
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

    async def follow(self, symbol: str, listed: Listed | None = None) -> ExchangeError | None:
        """See to one symbol, and return what failed. `listed` is as for `Orphans.clean_up`."""

        async def run() -> None:
            for runner in self._live(symbol):
                await runner.run()
            for runner in filter(self._may_be_corrected, self._of(symbol)):
                await if_answered(runner.run())

        async with self._locks[symbol]:
            return await self._work(symbol, run(), listed)

    async def close(self, symbol: str, why: Exit, decision_id: str | None = None) -> None:
        asked_before = any(runner.trade.closing for runner in self._live(symbol))
        self.begin_closing(symbol, why, decision_id)
        if not asked_before:  # Otherwise each reconciliation is already trying.
            await self.follow(symbol)

    async def await_exits(self, symbols: Collection[str] | None = None) -> None:
        """An exit that drags on is waited for once, and holds up no later entry."""

        def awaited() -> set[str]:
            return {s for s in self._ending() - self._dragging if symbols is None or s in symbols}

        self._dragging &= self._ending()
        timing, first = self._parts.timing, awaited()
        pauses = backoff(timing.pause, timing.patience)
        try:
            async with asyncio.timeout(timing.exits):
                while awaited():
                    await self.reconcile()
                    await asyncio.sleep(next(pauses) if awaited() else 0)
        except TimeoutError:
            self._dragging |= awaited() & first

    def begin_closing(self, symbol: str, why: Exit, decision_id: str | None = None) -> None:
        """Store that the symbol's position is to be closed, and send the close if it can go."""
        for key, intent in self._unsent.items():
            if intent.plan.symbol == symbol and decision_id in (None, key):
                self._unsent[key] = intent.to_close(why)
        for runner in self._of(symbol):
            if decision_id in (None, runner.trade.decision_id):
                runner.change(runner.trade.to_close(why))

    def adjust(self, trade: Trade, move: Adjustment) -> None:
        for runner in self._live(trade.plan.symbol):
            if runner.trade.decision_id == trade.decision_id and runner.trade.allows(move):
                runner.change(runner.trade.moved(move))
                self._start(runner.symbol)

    async def flatten(self, symbol: str | None) -> list[Closing]:
        """Close Kestrel's position in one symbol or in all, whether the journal has it or not."""
        for name in {symbol} if symbol else {runner.symbol for runner in self._runners}:
            self.begin_closing(name, Exit.OPERATOR)
        known = {runner.symbol for runner in self._live(symbol)}

        async def close_the_rest() -> list[Closing | None]:
            for pause in self._pauses(MOST_FAILURES + 1):
                try:
                    held, listed = await self._orphans.held_symbols(symbol)
                    return await asyncio.gather(*(self._flatten(s, listed) for s in held - known))
                except ExchangeError as error:
                    problem = f"not settled: the exchange's lists cannot be read: {error}"
                    await asyncio.sleep(pause)
            return [Closing(symbol or "account", False, problem)]

        rest = [] if symbol in known else [close_the_rest()]
        closed, *others = await together(asyncio.gather(*map(self._flatten, known)), *rest)
        closings = sorted(filter(None, chain(closed, *others)), key=lambda each: each.symbol)
        if not (closings or symbol) and (await self._parts.exchange.balance()).margin:
            unlisted = "not settled: the exchange lists no position, but margin is in use"
            return [Closing("account", False, unlisted)]
        return closings

    async def aclose(self) -> None:
        """Stop working. What was under way is taken up again at the next start."""
        tasks = [*self._tasks.values(), *(t for runner in self._runners for t in runner.stop())]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _flatten(self, symbol: str, listed: Listed | None = None) -> Closing | None:
        """Close one symbol until the exchange shows it flat, or an operator has waited enough."""
        before: dict[Runner, Decimal] = {}
        began, outages = self._parts.now(), 0
        for pause in self._pauses(_FLATTEN_PASSES):
            for runner in self._live(symbol):
                before.setdefault(runner, runner.trade.exited_quantity)
            self._needs_cleanup.add(symbol)
            self.begin_closing(symbol, Exit.OPERATOR)
            error = await self.follow(symbol, listed)
            left = [r for r in self._live(symbol) if not _is_flat(r)]
            unsettled = left or (error and not before)
            if any(runner not in before for runner in left):
                listed = None
                continue  # It has only just been found.
            failed = (order for r in left for order in r.orders.closes if order.error)
            refusals = sum(not order.refused(Reason.BUSY) for order in failed)
            outages = outages + 1 if error else 0
            late = self._parts.now() - began > _FLATTEN_SECONDS
            if late or max(refusals, outages) > MOST_FAILURES or not unsettled:
                break
            await asyncio.sleep(pause)
        if unsettled:
            return Closing(symbol, False, _why_not_closed(left[0] if left else None, error))
        # An old journal's trade had ended before the one that was found began.
        meant = (r for r in before if r.orders.closes or not r.orders.totals.rival)
        if closed := sum((r.trade.quantity - before[r] for r in meant), ZERO):
            return Closing(symbol, True, f"closed {amount(closed)}")
        if symbol in self._orphans.foreign:
            return Closing(symbol, True, "left alone, as Kestrel did not open it", ours=False)
        return Closing(symbol, True, "its entry never filled") if before else None

    def _pauses(self, tries: int) -> Iterator[float]:
        """Pauses that grow to outlast OKX's 2-second window of requests."""
        pause = self._parts.timing.pause
        return backoff(2 * pause, 8 * pause, tries=tries)

    def _due(self) -> set[str]:
        """The symbols to see to. In a rate limit's pause, only those that may be unprotected."""
        pause = self._parts.exchange.pause
        poll = pause.may_poll()
        due = [runner for runner in self._live() if poll or not can_wait(runner.view())]
        due += filter(self._may_be_corrected, self._runners) if poll else ()
        return {runner.symbol for runner in due} | (set() if pause.left else self._needs_cleanup)

    def _may_be_corrected(self, runner: Runner) -> bool:
        """Whether it is time to ask again after a trade whose end is provisional."""
        trade, now = runner.trade, self._parts.clock.now()
        if not trade.state.final or (not trade.quantity and self._live(runner.symbol)):
            return False
        return now - (trade.closed or trade.decided) < _LATE_FILLS or now - runner.seen.time > HOUR

    async def _view(self) -> AccountView:
        self._parts.exchange.pause.check()
        # A reading that was already under way may have begun too long ago.
        for _ in range(2):
            view, live = self._reader.fresh(), {r.trade.decision_id for r in self._live()}
            # The margin of a trade that has ended since the reading is free again.
            if view is None or self._reader.overdue or view.counted - live:
                await self.reconcile()
                if reader := self._tasks.get(_ACCOUNT):
                    await asyncio.wait([reader])
        if (view := self._reader.fresh()) is None:
            raise ExchangeError(self._reader.problem)
        return view

    async def _prepare(self, trade: Trade) -> None:
        """Set the margin mode and leverage. Raises ExchangeError if the entry must not be sent."""
        plan = trade.plan
        if reason := self._parts.switch.reason():
            raise ExchangeError(f"halted: {reason}")
        if plan.symbol in self._restricted:
            raise ExchangeError(f"the exchange has refused the account an entry on {plan.symbol}")
        self._parts.exchange.pause.check()
        if self._reader.fresh() is None:
            raise ExchangeError(self._reader.problem)
        if self._live(plan.symbol) or plan.symbol in self._blocked():
            raise ExchangeError(f"{plan.symbol} already has a position or an order")
        if self._leverage.get(plan.symbol) != plan.leverage:
            await self._parts.exchange.prepare(plan.symbol, plan.leverage)
            self._leverage[plan.symbol] = plan.leverage

    def _note_refusal(self, symbol: str, error: ExchangeError | None) -> None:
        """Rest a symbol that the account may not trade, so that no rulings are spent on it."""
        self._leverage.pop(symbol, None)
        if isinstance(error, Restricted):
            self._restricted[symbol] = until = self._parts.clock.now() + _RESTRICTED_REST
            cause = f"until {iso(until)} or a restart. {str(error).rstrip('.')}. {error.advice}"
            self._alerts.fault(f"restricted:{symbol}", f"No entries on {symbol} {cause}.")

    async def _read_account(self) -> None:
        if (found := await self._reader.read([runner.trade for runner in self._live()])) is None:
            return
        view, orders = found
        odd = {order.symbol for order in orders if trade_id_of(order.client_id)}
        held = {symbol: (each.quantity, each.price) for symbol, each in view.positions.items()}
        odd |= {symbol for symbol, _ in held.items() ^ self._orphans.foreign.items()}
        for symbol in sorted(odd - self._needs_cleanup):
            if not self._live(symbol):
                self._needs_cleanup.add(symbol)
                self._start(symbol)
        # Whoever trades by hand may change the leverage too.
        overleveraged = (r.symbol for r in self._runners if "liquidation" in r.faults)
        for symbol in (*overleveraged, *self._orphans.foreign, *self._reader.foreign_orders):
            self._leverage.pop(symbol, None)

    async def _clean_up(self, symbol: str, listed: Listed | None = None) -> None:
        """Free a symbol with no live trade: an earlier stop-loss would close the next position."""
        self._retire(symbol)
        if symbol not in self._needs_cleanup or self._live(symbol):
            return
        last = [self._ended.get(symbol), *(runner.trade for runner in self._of(symbol))]
        ended = {trade.id for trade in last if trade and trade.state is TradeState.CLOSED}
        stray = await self._orphans.clean_up(symbol, ended, listed)
        self._needs_cleanup -= {symbol} - self._orphans.lagging
        if stray is None:
            return
        if given_up := next((r for r in self._of(symbol) if r.trade.id == stray.id), None):
            status = OrderStatus(False, stray.quantity, stray.entry_price)
            seen = replace(given_up.view().seen, asked=self._parts.now())
            given_up.decide(replace(seen, statuses={given_up.orders.entry.client_id: status}))
        else:
            self._runners.append(Runner(self._parts, stray))
        if listed is None:
            await self._live(symbol)[0].run()

    def _retire(self, symbol: str) -> None:
        for runner in self._of(symbol):
            trade = runner.trade
            if runner.just_ended:
                runner.just_ended, self._ended[symbol] = False, trade
                self._needs_cleanup.add(symbol)
            old = self._parts.clock.now() - (trade.closed or trade.decided) > LOOK_BACK
            if trade.state.final and (old or not trade.provisional):
                runner.stop()
                self._runners.remove(runner)

    async def _work(
        self, symbol: str, work: Awaitable[None], listed: Listed | None = None
    ) -> ExchangeError | None:
        """Do some work on a symbol and clean up after it. Returns what failed, and reports it."""
        try:
            await work
            await self._clean_up(symbol, listed)
        except ExchangeError as error:
            self._failures[symbol] += 1
            exposed = any(not runner.trade.stop_id for runner in self._live(symbol))
            if exposed or self._failures[symbol] >= MOST_FAILURES:
                self._alerts.fault(f"venue:{symbol}", f"{symbol} cannot be reconciled: {error}")
            return error
        finally:
            self._retire(symbol)
        del self._failures[symbol]
        self._alerts.clear(f"venue:{symbol}")
        return None

    def _start(self, key: str) -> None:
        """Begin on a symbol or the account. A crashed task stays until `reconcile` raises it."""
        task = self._tasks.get(key)
        if task is None or (task.done() and (task.cancelled() or not task.exception())):
            work = self._read_account() if key == _ACCOUNT else self.follow(key)
            self._tasks[key] = asyncio.create_task(work)

    def _of(self, symbol: str) -> list[Runner]:
        return [runner for runner in self._runners if runner.symbol == symbol]

    def _live(self, symbol: str | None = None) -> list[Runner]:
        live = (runner for runner in self._runners if not runner.trade.state.final)
        return [runner for runner in live if symbol in (None, runner.symbol)]

    def _ending(self) -> set[str]:
        leaving = (r for r in self._live() if r.trade.closing or _is_flat(r))
        ended = (runner for runner in self._runners if runner.just_ended)
        return {runner.symbol for runner in chain(leaving, ended)} | self._needs_cleanup

    def _blocked(self) -> set[str]:
        foreign = self._orphans.foreign.keys() | self._reader.foreign_orders
        ending = {r.symbol for r in self._runners if r.trade.stray or r.just_ended}
        return self._needs_cleanup | foreign | self._restricted.keys() | ending


def _is_flat(runner: Runner) -> bool:
    """Whether it only waits to be booked, and no later trade of Kestrel's has the symbol."""
    return runner.trade.state is TradeState.SETTLING and not runner.orders.totals.rival


def _why_not_closed(runner: Runner | None, error: ExchangeError | None) -> str:
    if runner is None:
        return f"not settled: {error}"
    if runner.trade.state.pending:
        return "not settled: an entry may still be on its way"
    if not runner.trade.held:
        return "not settled: its fills show it closed, but the exchange still lists it"
    refusal = next((order.error for order in reversed(runner.orders.closes) if order.error), None)
    cause = refusal or error or "the exchange does not show it closed yet"
    return f"{amount(runner.trade.held)} still open: {cause}"

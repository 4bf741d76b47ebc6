"""`kestrel doctor --order`: the smallest trade, through the daemon's own broker, step by step.

Each step is judged by a fresh reading of the exchange. Whatever fails, the position is closed. The
trade is in neither the journal nor the public log.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from kestrel.checks.doctor import Check, CheckStatus, checked
from kestrel.config.home import Home, lock_home
from kestrel.config.rule_files import load_rule_book
from kestrel.config.settings import load_settings
from kestrel.domain.errors import InputError, KestrelError
from kestrel.domain.market import Instrument, to_step
from kestrel.domain.setup import Side
from kestrel.domain.text import amount
from kestrel.domain.times import MINUTE
from kestrel.domain.trade import (
    ZERO,
    Adjustment,
    AdjustmentCause,
    Exit,
    OrderPlan,
    Trade,
    TradeState,
)
from kestrel.exchanges.port import Exchange, if_answered, together
from kestrel.execution import preflight
from kestrel.execution.binding import lock_account
from kestrel.execution.kill_switch import HaltSwitch
from kestrel.execution.preflight import BareBroker
from kestrel.journal.database import read_journal
from kestrel.journal.journal import Journal, JournalListener
from kestrel.journal.live_trades import read_live_trades
from kestrel.market.live import usable
from kestrel.market.universe import choose, unlisted
from kestrel.system.alerts import OnceAlerts
from kestrel.wiring.journal import memory_journal
from kestrel.wiring.trading import Trading, open_unchecked

STEP_SECONDS = 60.0
_STOP, _MOVED_STOP, _TARGET = Decimal("0.97"), Decimal("0.98"), Decimal("1.03")
_OVER_THE_MINIMUM = Decimal("1.1")
_BOOKS_AGREE = Decimal("0.001")
"""In USDT."""


@dataclass
class TrialOrder(JournalListener):
    mode: str
    plan: OrderPlan
    """Its prices are those of the moment at which it was shown."""
    terms: Instrument
    parts: Trading[BareBroker]
    exchange: Exchange
    journal: Journal
    told: list[str]

    async def steps(self) -> AsyncIterator[Check]:
        """Sends orders."""
        self._broker, self.clock, symbol = self.parts.broker, self.parts.clock, self.plan.symbol
        before, now = (await self.exchange.balance()).equity, self.clock.now()
        price = usable(symbol, await self.parts.source.quote(symbol)).ask
        plan = _plan(symbol, price, self.terms, self.plan.leverage, now)
        self._trade = Trade(f"doctor-{now}", now, replace(plan, quantity=self.plan.quantity))
        self.journal.listeners.append(self)
        self.journal.add_trade(self._trade)
        steps = {"entry": self._enter, "stop": self._protect}
        steps |= {"move": self._move, "partial": self._halve}
        try:
            for name, step in steps.items():
                yield (check := await checked(name, step()))
                if check.status is CheckStatus.FAILED:
                    break
        finally:
            flat = await checked("flat", self._flatten())
        yield flat
        if self._trade.state is TradeState.CLOSED:
            yield await checked("books", self._compare(before))
        for message in self.told:
            yield Check("alert", CheckStatus.WARNING, message)

    def on_trade(self, before: Trade, after: Trade) -> None:
        self._trade = after

    async def _enter(self) -> str:
        await self._broker.enter(self._trade)
        await self._until(lambda trade: not trade.state.pending, "no fill was reported")
        if (trade := self._trade).state is TradeState.REJECTED:
            raise KestrelError(trade.detail)
        return f"bought {amount(trade.quantity)} {trade.plan.symbol} at {amount(trade.entry_price)}"

    async def _protect(self) -> str:
        await self._until_shown("one stop-loss and one take-profit are not listed")
        plan = self._trade.plan
        return f"stop-loss at {amount(plan.stop)}, take-profit at {amount(plan.target)}"

    async def _move(self) -> str:
        stop = to_step(self._trade.plan.price * _MOVED_STOP, self.terms.tick, up=True)
        self._adjust(stop=stop)
        await self._until_shown("the stop-loss is not listed once, at its new price")
        return f"stop-loss moved to {amount(stop)}"

    async def _halve(self) -> str:
        half = self.plan.quantity / 2
        self._adjust(size=half, quantity=half)
        await self._until(lambda trade: not trade.partial_under_way, "it was not settled")
        if self._trade.held != half:
            raise KestrelError(f"half was not closed: {self._trade.moves[-1].text}")
        await self._until_shown("the stop-loss and take-profit were not resized")
        return f"closed {amount(half)}, and both exits fit what is left"

    async def _flatten(self) -> str:
        symbol = self.plan.symbol
        await self._broker.close(symbol, Exit.OPERATOR)
        advice = f"{symbol} may still be open: run `kestrel close {symbol}`, and check the exchange"
        await self._until(lambda trade: trade.state.final, advice)
        if self._trade.state is TradeState.REJECTED:
            return "nothing was opened"
        await self._until_shown(f"an order is left on {symbol}: cancel it by hand")
        return f"closed by {self._trade.exit}, with no order left"

    async def _compare(self, before: Decimal) -> str:
        trade, change = self._trade, (await self.exchange.balance()).equity - before
        booked = f"Kestrel books {trade.net:+.4f} USDT (fees {trade.fees:.4f})"
        if abs(change - trade.net) > _BOOKS_AGREE or trade.detail:
            raise KestrelError(
                f"{booked}, but equity changed by {change:+.4f}. A fee paid in another coin, "
                f"a transfer or another position would explain that. {trade.detail}".strip()
            )
        return f"{booked}, and equity changed by as much"

    def _adjust(self, **what: Any) -> None:
        asked = self.clock.now(), AdjustmentCause.OPERATOR, self._trade.plan.price
        self._broker.adjust(self._trade, Adjustment(*asked, **what))

    async def _as_booked(self) -> bool:
        """Whether the exchange shows the trade's size, with one stop and one target that fit."""
        trade, symbol = self._trade, self.plan.symbol
        positions, orders = await together(
            self.exchange.positions(), self.exchange.triggers(symbol)
        )
        size = positions[symbol].quantity if symbol in positions else ZERO
        if trade.state.final:
            return not (size or orders)
        shown = [o.stop for o in orders if o.stop], [o.target for o in orders if o.target]
        fit = all(order.quantity in (None, size) for order in orders)
        return size == trade.held and fit and shown == ([trade.stop], [trade.plan.target])

    async def _until_shown(self, complaint: str) -> None:
        """Wait until the exchange shows the trade as booked. Raises if the trade ends first."""
        state = self._trade.state
        async for _ in self._looks(complaint):
            if self._trade.state is not state:
                raise KestrelError(f"{complaint}: the position was closed ({self._trade.exit})")
            if await if_answered(self._as_booked()):
                return

    async def _until(self, holds: Callable[[Trade], bool], complaint: str) -> None:
        async for _ in self._looks(complaint):
            if holds(self._trade):
                return

    async def _looks(self, complaint: str) -> AsyncIterator[None]:
        deadline = time.monotonic() + STEP_SECONDS
        while time.monotonic() < deadline:
            await self._broker.reconcile()
            yield
            await asyncio.sleep(1)
        raise KestrelError(complaint)


@asynccontextmanager
async def prepare_trial(home: Home, symbol: str | None) -> AsyncIterator[TrialOrder]:
    """Sends nothing, and holds the home and the account. Raises InputError where it may not go."""
    settings, switch = load_settings(home), HaltSwitch(home.halt_file)
    if settings.mode == "paper":
        raise InputError("--order tries a real exchange: use it in a testnet or live home.")
    if reason := switch.reason():
        raise InputError(f"Entries are halted ({reason}): `kestrel resume` lifts that.")
    leverage = load_rule_book(home.rules).limits.leverage
    async with AsyncExitStack() as stack:
        stack.enter_context(lock_home(home, 0))
        with read_journal(home.journal) as database:
            preflight.raise_problems(preflight.mode_problems(settings, database.get_property, home))
            account, busy = database.get_property("account"), any(read_live_trades(database))
        alerts = OnceAlerts((told := list[str]()).append)
        journal = stack.enter_context(memory_journal((), alerts))
        opening = open_unchecked(settings, home, journal, switch, alerts)
        parts = await stack.enter_async_context(opening)
        exchange, source, clock = parts.exchange, parts.source, parts.clock
        assert exchange
        key_info = await preflight.read_key_info(exchange, settings)
        preflight.raise_problems(
            preflight.trading_problems(settings, account, key_info),
            preflight.permission_problems(settings, key_info),
        )
        stack.enter_context(lock_account(settings, key_info.account))
        if busy or await exchange.positions():
            raise InputError("--order compares the account's books, so it needs a flat account.")
        listings = await source.listings()
        await clock.sync()
        if symbol is None:
            activity = {} if settings.universe.symbols else await source.activity()
            symbol = next(iter(choose(settings.universe, listings, activity, clock.now())), "")
        if symbol not in listings:
            raise InputError(f"{unlisted(symbol, listings)}: name another with --symbol.")
        terms, price = listings[symbol].instrument, usable(symbol, await source.quote(symbol)).ask
        plan = _plan(symbol, price, terms, leverage, clock.now())
        yield TrialOrder(settings.mode, plan, terms, parts, exchange, journal, told)


def _plan(symbol: str, price: Decimal, terms: Instrument, leverage: int, now: int) -> OrderPlan:
    """Twice the smallest order, so that half of it can be closed."""
    half = terms.covering(max(terms.lot, terms.min_notional * _OVER_THE_MINIMUM / price))
    stop, target = (to_step(price * share, terms.tick, up=True) for share in (_STOP, _TARGET))
    return OrderPlan(symbol, Side.LONG, 2 * half, price, stop, target, leverage, now + 10 * MINUTE)

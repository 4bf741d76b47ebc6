"""The daemon's clock, market and broker, for paper, testnet or live trading.

Settings, a key or an account that must not trade raise InputError. An outage does not:
then each part raises ExchangeError until the exchange is back.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

from kestrel.config.home import Home
from kestrel.config.settings import Settings
from kestrel.domain.fills import PaperSettings
from kestrel.domain.ports import Alerts, KillSwitch, MarketSource
from kestrel.domain.times import parse_span
from kestrel.exchanges.clock import ExchangeClock
from kestrel.exchanges.connect import TIMEOUT, open_exchange, open_source, shared_client_state
from kestrel.exchanges.port import Exchange
from kestrel.execution.broker import ExchangeBroker
from kestrel.execution.live_paper import LivePaperBroker
from kestrel.execution.preflight import BareBroker, PreflightBroker, PreflightTiming
from kestrel.execution.runner import BrokerParts
from kestrel.journal.journal import Journal
from kestrel.market.live import LiveMarket
from kestrel.market.universe import AddNote, Universe
from kestrel.system.clock import end_task

B = TypeVar("B")


@dataclass(frozen=True, slots=True)
class Trading(Generic[B]):
    clock: ExchangeClock
    market: LiveMarket
    broker: B
    source: MarketSource
    universe: Universe
    exchange: Exchange | None
    """None on paper."""


@asynccontextmanager
async def open_trading(
    settings: Settings,
    home: Home,
    journal: Journal,
    switch: KillSwitch,
    alerts: Alerts,
    add_note: AddNote | None = None,
    timing: PreflightTiming | None = None,
) -> AsyncIterator[Trading[PreflightBroker]]:
    """The caller has locked and checked the home. `add_note` is given notices of delistings."""
    paper = settings.paper
    nominal = paper if settings.mode == "paper" and paper.fills == "next_open" else None
    async with AsyncExitStack() as stack:
        # The account's lock is let go last, once the broker has stopped.
        locks = stack.enter_context(ExitStack())
        opening = open_unchecked(settings, home, journal, switch, alerts, add_note, nominal)
        bare = await stack.enter_async_context(opening)
        clock, source, exchange = bare.clock, bare.source, bare.exchange
        parts = bare.broker, settings, home, journal, clock, source, exchange, alerts
        checked = PreflightBroker(*parts, timing or PreflightTiming(), locks)
        stack.push_async_callback(end_task, asyncio.create_task(checked.keep_checking()))
        await checked.first_check()
        yield Trading(clock, bare.market, checked, source, bare.universe, exchange)


@asynccontextmanager
async def open_unchecked(
    settings: Settings,
    home: Home,
    journal: Journal,
    switch: KillSwitch,
    alerts: Alerts,
    add_note: AddNote | None = None,
    nominal: PaperSettings | None = None,
    timeout: float = TIMEOUT,
) -> AsyncIterator[Trading[BareBroker]]:
    """The parts with no preflight, for a caller that makes sure of the account itself."""
    place, shared = (settings.exchange, settings.mode == "testnet"), shared_client_state(alerts)
    async with AsyncExitStack() as stack:
        enter, exchange = stack.enter_async_context, None
        if settings.mode != "paper":
            exchange = await enter(aclosing(open_exchange(*place, shared=shared)))
        source = await enter(aclosing(open_source(*place, shared=shared, timeout=timeout)))
        clock, step = ExchangeClock(source), parse_span(settings.exchange.timeframe)
        universe = Universe(settings.universe, source, alerts, add_note)
        market = await enter(aclosing(LiveMarket(source, clock, universe, step, alerts, nominal)))
        broker: BareBroker
        if exchange:
            broker = exchange_broker(exchange, clock, journal, switch, alerts)
            stack.push_async_callback(broker.aclose)
        else:
            broker = LivePaperBroker(settings.paper, clock, market, journal, switch, home)
        yield Trading(clock, market, broker, source, universe, exchange)


def exchange_broker(
    exchange: Exchange, clock: ExchangeClock, journal: Journal, switch: KillSwitch, alerts: Alerts
) -> ExchangeBroker:
    parts = BrokerParts(exchange, clock, journal, switch, alerts, synced=lambda: clock.synced)
    return ExchangeBroker(parts)

"""The daemon's clock, market and broker, for paper, testnet or live trading.

Settings, a key or an account that must not trade raise InputError. An outage does not:
then each part raises ExchangeError until the exchange is back.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, field

from kestrel.config.home import Home
from kestrel.config.settings import Settings
from kestrel.domain.ports import Alerts, KillSwitch, Market, MarketSource, Transfers
from kestrel.domain.times import parse_span
from kestrel.exchanges.clock import ExchangeClock
from kestrel.exchanges.connect import open_exchange, open_source, shared_client_state
from kestrel.exchanges.port import Exchange
from kestrel.execution.binding import AccountLock
from kestrel.execution.broker import ExchangeBroker
from kestrel.execution.live_paper import LivePaperBroker
from kestrel.execution.preflight import Preflight, PreflightBroker, PreflightTiming, check_home
from kestrel.execution.runner import BrokerParts
from kestrel.journal.journal import Journal
from kestrel.market.live import LiveMarket
from kestrel.market.universe import AddNote, Universe
from kestrel.system.clock import end_task


@dataclass(frozen=True, slots=True)
class Trading:
    clock: ExchangeClock
    market: Market
    broker: PreflightBroker
    source: MarketSource
    universe: Universe
    transfers: Transfers | None = field(default=None, kw_only=True)


@asynccontextmanager
async def open_trading(
    settings: Settings,
    home: Home,
    journal: Journal,
    switch: KillSwitch,
    alerts: Alerts,
    add_note: AddNote | None = None,
    timing: PreflightTiming | None = None,
) -> AsyncIterator[Trading]:
    """The caller holds the home's lock. `add_note` is given the exchange's delisting notices."""
    check_home(settings, home, journal.database)
    exchange_settings, paper, testnet = (
        settings.exchange,
        settings.mode == "paper",
        settings.mode == "testnet",
    )
    async with AsyncExitStack() as stack:
        shared = shared_client_state(alerts)
        exchange = None if paper else open_exchange(exchange_settings, testnet, shared=shared)
        if exchange:
            stack.push_async_callback(exchange.aclose)
        source = open_source(exchange_settings, testnet, shared=shared)
        stack.push_async_callback(source.aclose)
        clock, universe = (
            ExchangeClock(source),
            Universe(settings.universe, source, alerts, add_note),
        )
        nominal = settings.paper if paper and settings.paper.fills == "next_open" else None
        market = LiveMarket(
            source, clock, universe, parse_span(exchange_settings.timeframe), alerts, nominal
        )
        stack.push_async_callback(market.aclose)

        lock = stack.enter_context(closing(AccountLock()))
        parts = settings, journal, clock, source, exchange, alerts, timing or PreflightTiming()
        preflight = Preflight(*parts, home=home, lock=lock)
        stack.push_async_callback(end_task, asyncio.create_task(preflight.keep_checking()))
        await preflight.first_check()

        broker: ExchangeBroker | LivePaperBroker
        if exchange:
            broker = exchange_broker(exchange, clock, journal, switch, alerts)
            stack.push_async_callback(broker.aclose)
        else:
            broker = LivePaperBroker(settings.paper, clock, market, journal, switch, home=home)
        checked = PreflightBroker(broker, preflight)
        yield Trading(clock, market, checked, source, universe, transfers=exchange)


def exchange_broker(
    exchange: Exchange, clock: ExchangeClock, journal: Journal, switch: KillSwitch, alerts: Alerts
) -> ExchangeBroker:
    parts = BrokerParts(exchange, clock, journal, switch, alerts, synced=lambda: clock.synced)
    return ExchangeBroker(parts)

"""The daemon's clock, market and broker, for paper, testnet or live trading.

Settings, a key or an account that must not trade raise InputError. A venue that is down does not:
then each part raises VenueError until the venue is back.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from kestrel.domain.protocols import Alerts, Broker, KillSwitch, Market
from kestrel.domain.times import parse_span
from kestrel.execution.broker import VenueBroker
from kestrel.execution.paper import PaperBroker
from kestrel.execution.venues import open_source, open_venue
from kestrel.journal.journal import Journal
from kestrel.market.clock import VenueClock
from kestrel.market.live import LiveMarket
from kestrel.market.universe import AddNote, Universe
from kestrel.runtime.home import Home
from kestrel.runtime.settings import Settings
from kestrel.runtime.trading.admission import Admission, AdmittedBroker, Recheck
from kestrel.runtime.trading.guards import check_home
from kestrel.runtime.trading.paper_closes import AttentivePaperBroker


@dataclass(frozen=True, slots=True)
class Trading:
    clock: VenueClock
    market: Market
    broker: Broker


@asynccontextmanager
async def open_trading(
    settings: Settings,
    home: Home,
    journal: Journal,
    switch: KillSwitch,
    alerts: Alerts,
    add_note: AddNote | None = None,
    recheck: Recheck | None = None,
) -> AsyncIterator[Trading]:
    """The caller holds the home's lock. `add_note` is given the venue's delisting notices."""
    check_home(settings, home, journal.database)
    exchange, paper, testnet = (
        settings.exchange,
        settings.mode == "paper",
        settings.mode == "testnet",
    )
    async with AsyncExitStack() as stack:
        venue = None if paper else open_venue(exchange, testnet)
        if venue:
            stack.push_async_callback(venue.aclose)
        source = open_source(exchange, testnet)
        stack.push_async_callback(source.aclose)
        clock, universe = VenueClock(source), Universe(settings.universe, source, alerts, add_note)
        nominal = settings.paper if paper and settings.paper.fills == "next_open" else None
        market = LiveMarket(
            source, clock, universe, parse_span(exchange.timeframe), alerts, nominal
        )
        stack.push_async_callback(market.aclose)

        admission = Admission(settings, journal, clock, source, venue, alerts, recheck or Recheck())
        stack.push_async_callback(_end, asyncio.create_task(admission.keep_checking()))
        await admission.first_verdict()

        broker: Broker
        if venue:
            broker = VenueBroker(venue, clock, journal, switch, alerts)
            stack.push_async_callback(broker.aclose)
        else:
            simulated = PaperBroker(settings.paper, clock, market, journal, switch)
            broker = AttentivePaperBroker(simulated, home, journal, clock, market)
        yield Trading(clock, market, AdmittedBroker(broker, admission))


async def _end(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])

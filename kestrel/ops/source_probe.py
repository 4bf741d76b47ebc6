"""Reads each source of news and facts once, as the daemon would, and keeps nothing."""

import asyncio
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from kestrel.config.settings import Settings
from kestrel.context.sources.poller import Job, Poller
from kestrel.domain.errors import KestrelError
from kestrel.domain.ports import Clock, MarketSource
from kestrel.domain.times import DAY
from kestrel.journal.context import JournalContext
from kestrel.journal.database import Database
from kestrel.market.universe import Universe
from kestrel.wiring.alerts import OnceAlerts


@dataclass(frozen=True, slots=True)
class Probed:
    failures: Mapping[str, str | None]
    """By source. None for one that was read."""
    headlines: int


async def probe_sources(
    settings: Settings, root: Path, source: MarketSource, clock: Clock, symbol: str
) -> Probed:
    """The exchange's statistics are read for `symbol` alone."""
    alerts = OnceAlerts(lambda _: None)
    universe = Universe(settings.universe, source, alerts)
    universe.symbols = [symbol]
    with closing(Database(None)) as database:
        store = JournalContext(database)
        readings = Poller(settings.context, root, store, clock, source, universe, alerts).readings()
        failures = await asyncio.gather(*map(_failure, readings.values()))
        headlines = store.headlines(0, clock.now() + DAY)
        return Probed(dict(zip(readings, failures, strict=True)), len(headlines))


async def _failure(read: Job) -> str | None:
    try:
        await read()
    except KestrelError as error:
        return str(error)
    return None

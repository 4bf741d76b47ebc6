"""Tries the model and each source of news and facts once, and keeps nothing."""

import asyncio
import time
from contextlib import closing
from pathlib import Path

from kestrel.advisor.artefacts import Sample
from kestrel.advisor.audit.reference import probe
from kestrel.advisor.prompt import asked_readings, prompt_for
from kestrel.advisor.reply import read_sample
from kestrel.advisor.settings import AdvisorSettings
from kestrel.config.home import Home
from kestrel.config.settings import Settings
from kestrel.context.sources.poller import Job, Poller
from kestrel.domain.errors import KestrelError
from kestrel.domain.ports import Clock, MarketSource
from kestrel.domain.text import one_line
from kestrel.domain.times import DAY
from kestrel.journal.context import JournalContext
from kestrel.journal.database import Database
from kestrel.market.universe import Universe
from kestrel.rules.book import RuleBook
from kestrel.system.alerts import OnceAlerts
from kestrel.wiring.advisor import open_replay_advisor


async def probe_sources(
    settings: Settings, root: Path, source: MarketSource, clock: Clock, symbol: str
) -> tuple[dict[str, str | None], int]:
    """Read each source once. Returns why each failed, if it did, and how many headlines came.

    The exchange's statistics are read for `symbol` alone.
    """
    alerts = OnceAlerts()
    universe = Universe(settings.universe, source, alerts)
    universe.symbols = [symbol]
    with closing(Database(None)) as database:
        store = JournalContext(database)
        readings = Poller(settings.context, root, store, clock, source, universe, alerts).readings()
        failures = await asyncio.gather(*map(_failure, readings.values()))
        headlines = store.headlines(0, clock.now() + DAY)
        return dict(zip(readings, failures, strict=True)), len(headlines)


async def _failure(read: Job) -> str | None:
    try:
        await read()
    except KestrelError as error:
        return str(error)
    return None


async def probe_model(settings: AdvisorSettings, home: Home, book: RuleBook) -> str:
    """One real request, which is neither frozen nor booked. Raises KestrelError if it is no use."""
    async with open_replay_advisor(settings, home) as advisor:
        if advisor.sampler is None:
            return "the rubric, applied in code: no model is called"
        brief = probe(book.rubric)
        readings = asked_readings(book.rubric, brief)
        prompt = prompt_for(settings, brief, readings)
        start = time.monotonic()
        answer = await advisor.sampler.caller.call(settings, prompt, spare=False)
    if not isinstance(answer, Sample):
        raise KestrelError(f"{settings.model} was not reached: {answer.detail}")
    if isinstance(fault := read_sample(answer, readings, brief), str):
        raise KestrelError(
            f"{settings.model} answered, but its reply would cast no vote, as {one_line(fault)}. "
            "See the settings for its provider in docs/advisor.md"
        )
    served, took = one_line(answer.served_model or f"{settings.model}"), time.monotonic() - start
    return f"{served} gave a valid reply in {took:.1f} s, for {answer.usage.tokens:,} tokens"

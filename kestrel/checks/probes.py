"""Tries each model and each source of news and facts once, and keeps nothing."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kestrel.advisor.audit.cases import NEWS_CASES
from kestrel.advisor.audit.reference import shapes
from kestrel.advisor.extraction import read_report, reading_prompt
from kestrel.advisor.prompt import Prompt, write_prompt
from kestrel.advisor.reply import (
    InvalidReplyError,
    NoSampleError,
    json_object,
    parse_reply,
    usable_text,
)
from kestrel.advisor.settings import AdvisorSettings, ModelSettings, ReaderSettings
from kestrel.config.home import Home
from kestrel.config.settings import Settings
from kestrel.context.coins import CoinFinder
from kestrel.context.sources.poller import Job, Poller
from kestrel.domain.errors import KestrelError
from kestrel.domain.ports import Clock, MarketSource
from kestrel.domain.text import one_line
from kestrel.domain.times import DAY
from kestrel.journal.context import JournalContext
from kestrel.journal.database import Database
from kestrel.lessons.prompt import study_prompt
from kestrel.market.universe import Universe
from kestrel.rules.book import RuleBook
from kestrel.system.alerts import OnceAlerts
from kestrel.wiring.advisor import learner_model, open_replay_advisor, why_off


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


class _Probe(NamedTuple):
    what: str
    model: ModelSettings
    prompt: Prompt
    parse: Callable[[str], object]


async def probe_models(settings: Settings, home: Home, book: RuleBook) -> str:
    """Send one request of each shape that trading sends. Raises KestrelError if one is no use."""
    probes = list(_probes(settings.advisor, settings.reader, book))
    if not why_off(settings):
        ledger = {"B1": "Setup: long breakout", "F1": "It hit its stop"}
        for what, audits in (("a study", False), ("a study of lessons", True)):
            prompt = study_prompt(ledger, (), audits)
            probes.append(_Probe(what, learner_model(settings), prompt, json_object))
    return await _send(probes, settings.advisor, settings.reader, home)


async def probe_shadow(settings: AdvisorSettings, home: Home, book: RuleBook) -> str:
    reader = ReaderSettings()
    return await _send(list(_probes(settings, reader, book)), settings, reader, home)


def _probes(advisor: AdvisorSettings, reader: ReaderSettings, book: RuleBook) -> Iterator[_Probe]:
    for what, brief in shapes(book).items() if advisor.provider != "rubric" else ():
        parse = partial(parse_reply, readings=brief.asked, brief=brief)
        yield _Probe(what, advisor, write_prompt(advisor, brief), parse)
    if model := reader.beside(advisor):
        item = NEWS_CASES[0].headline
        read = partial(read_report, item=item, finder=CoinFinder(()))
        yield _Probe("a headline", model, reading_prompt(item.title), read)


async def _send(
    probes: list[_Probe], advisor: AdvisorSettings, reader: ReaderSettings, home: Home
) -> str:
    """The requests are neither frozen nor booked."""
    said = []
    async with open_replay_advisor(advisor, home, reader=reader) as opened:
        if opened.sampler is None:
            return "the rubric, applied in code: no model is called"
        for what, model, prompt, parse in probes:
            start = time.monotonic()
            try:
                answer = await opened.sampler.caller.call(model, prompt, spare=False)
                parse(usable_text(answer))
            except NoSampleError as error:
                raise KestrelError(f"{model.model} was not reached for {what}: {error}") from None
            except InvalidReplyError as error:
                raise KestrelError(
                    f"{model.model} answered, but its reply to {what} would cast no vote, as "
                    f"{one_line(str(error))}. See docs/reference/advisor.md"
                ) from None
            served, took = answer.served_model or model.model, time.monotonic() - start
            cost = f"in {took:.1f} s, for {answer.usage.tokens:,} tokens"
            said.append(one_line(f"{served} gave a valid reply to {what} {cost}"))
    return "\n".join(said)

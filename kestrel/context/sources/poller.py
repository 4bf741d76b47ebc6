"""Reads each source of the settings again and again, and stores what is new.

No cycle waits for it. A source that fails twice running is a fault under its own name.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from kestrel.context.coins import CoinFinder
from kestrel.context.files import read_calendar
from kestrel.context.news import FRESH_ALARM, MAX_TITLE, clean, make_headline
from kestrel.context.settings import ContextSettings, PolledFact
from kestrel.context.sources.fetch import Row, SourceError, SourceRequest, fetch
from kestrel.domain.errors import ExchangeError, KestrelError
from kestrel.domain.facts import FactValue, make_fact, next_second
from kestrel.domain.market import Series
from kestrel.domain.ports import Alerts, Clock, MarketSource
from kestrel.domain.ruling import OPEN_INTEREST
from kestrel.domain.text import some
from kestrel.domain.times import DAY, HOUR, MINUTE, parse_span
from kestrel.journal.context import JournalContext
from kestrel.market.universe import Universe
from kestrel.system.alerts import Failures

SOURCE = "exchange"
_FLOW_HOURS = 4
Job = Callable[[], Awaitable[None]]
_AT_ONCE = 4
_SECOND_TRY = 5.0
_DAILY = 12
_SILENT_FEED = 30 * DAY
_STATISTICS_LAG = 5 * MINUTE
"""After the hour. The exchange has published by then, and the hour's cycle is over."""


async def read_positioning(source: MarketSource, symbol: str, now: int) -> AsyncIterator[FactValue]:
    """Yield a symbol's positioning facts, as the exchange times them. Raises ExchangeError."""
    since = now - DAY - 4 * HOUR

    def fact(series: Series, name: str, value: float) -> FactValue:
        return make_fact(series.time.item(-1), name, value, symbol, SOURCE)

    levels = _until(await source.open_interest(symbol, since), now)
    if (change := _change(levels)) is not None:
        yield fact(levels, OPEN_INTEREST, change)
    for name, top in (("long_short", False), ("top_trader", True)):
        ratios = _until(await source.long_short_ratio(symbol, since, top), now)
        if len(ratios.time):
            yield fact(ratios, f"{name}_ratio", round(ratios.value.item(-1), 2))
        if (change := _change(ratios)) is not None:
            yield fact(ratios, f"{name}_change", change)
    # An hour's volume is stamped with its start, and is whole only at its end.
    buys, sells = (_until(side, now - HOUR) for side in await source.taker_volume(symbol, since))
    if len(buys.time):
        hours = buys.time > buys.time[-1] - _FLOW_HOURS * HOUR
        bought, sold = float(buys.value[hours].sum()), float(sells.value[hours].sum())
        if hours.sum() == _FLOW_HOURS and bought + sold > 0:
            flow = fact(buys, "taker_flow", round(100 * (bought - sold) / (bought + sold), 1))
            yield replace(flow, expires=flow.expires + HOUR)


def _until(series: Series, time: int) -> Series:
    known = series.time <= time
    return Series(series.time[known], series.value[known])


def _change(series: Series) -> float | None:
    """The series' change over the day before its last value."""
    before = series.value[series.time == series.time.max(initial=0) - DAY]
    return round(100 * (series.value.item(-1) / before.item() - 1), 1) if before.any() else None


class Poller:
    def __init__(
        self,
        settings: ContextSettings,
        root: Path,
        store: JournalContext,
        clock: Clock,
        source: MarketSource,
        universe: Universe,
        alerts: Alerts,
    ) -> None:
        self._settings, self._root, self._store, self._clock = settings, root, store, clock
        self._source, self._universe, self._alerts = source, universe, alerts
        self._fetching = asyncio.Semaphore(_AT_ONCE)
        self._last: dict[str, tuple[dict[str, str], list[Row]]] = {}
        self._positioned: dict[str, int] = {}

    def jobs(self) -> Iterator[tuple[str, Job]]:
        """The named polling loops, which run until cancelled."""
        for name, effect, read, slowness in self._sources():
            pause = slowness * self._settings.poll_seconds
            yield name, partial(self._keep_reading, name, effect, read, pause)

    def readings(self) -> dict[str, Job]:
        """One reader for each source, by name. A reader raises KestrelError if it fails."""
        return {name: read for name, _, read, _ in self._sources()}

    def _sources(self) -> Iterator[tuple[str, str, Job, int]]:
        """The name, what its failure costs, one reading, and how many pauses lie between two."""
        settings = self._settings
        for name, feed in settings.feeds.items():
            asked = ("Accept-Language", "language")
            headers = dict.fromkeys(asked, feed.language) if feed.language else {}
            read = partial(self._news, name, SourceRequest(feed.url, "news", headers=headers))
            yield f"context.news.{name}", "briefs lack its news", read, 1
        lapses = "its facts become unknown"
        for name, fact in settings.facts.items():
            yield f"context.facts.{name}", lapses, partial(self._number, name, fact), 1
        if url := settings.stablecoin_supply:
            yield "context.stablecoin_supply", lapses, partial(self._stablecoins, url), _DAILY
        if url := settings.fear_greed:
            yield "context.fear_greed", lapses, partial(self._fear_greed, url), _DAILY
        if settings.positioning:
            yield "context.positioning", lapses, self._positioning, 1
        if settings.events:
            path = self._root / settings.events.expanduser()
            yield "context.events", "briefs may miss an event", partial(self._events, path), 1

    async def _keep_reading(self, name: str, effect: str, read: Job, pause: float) -> None:
        # The first cycle brings the exchange's clock, and the coins that it lists.
        while not self._universe.listings:
            await asyncio.sleep(min(pause, 1))
        failures = Failures(self._alerts, name, limit=2)
        while True:
            try:
                await read()
            except KestrelError as error:
                failures.add(f"The source {name} fails, so {effect}: {error}.")
            else:
                failures.clear()
            await asyncio.sleep(min(pause, _SECOND_TRY) if failures.count == 1 else pause)

    async def _rows(self, key: str, request: SourceRequest) -> tuple[list[Row], int]:
        """Fetch a source's rows, or reuse the last if unchanged. Also returns the time seen."""
        conditions, rows = self._last.get(key, ({}, []))
        async with self._fetching:
            asked = replace(request, headers=request.headers | conditions)
            reply = await fetch(asked, self._settings.timeout_seconds)
        if reply.rows is not None:
            self._last[key] = _, rows = reply.conditions, reply.rows
        elif not conditions:
            raise SourceError("it answered HTTP 304 to a first request")
        return rows, next_second(self._clock.now())

    async def _news(self, name: str, request: SourceRequest) -> None:
        rows, now = await self._rows(f"news {name}", request)
        recent = {clean(t, MAX_TITLE): at for at, t in rows if at is None or now - at < FRESH_ALARM}
        if new := self._store.unseen(filter(None, recent), now):
            finder = CoinFinder(self._universe.listings, self._settings.names)
            self._store.add_headlines([make_headline(finder, t, name, recent[t], now) for t in new])
        if rows and all(at is not None and now - at > _SILENT_FEED for at, _ in rows):
            raise SourceError(f"all of its items are dated over {_SILENT_FEED // DAY} days ago")

    async def _number(self, key: str, fact: PolledFact) -> None:
        rows, now = await self._rows(f"fact {key}", SourceRequest(fact.url, "number", fact.path))
        name, life = fact.name or key, parse_span(fact.ttl)
        self._store.add_facts([make_fact(now, name, rows[0][1], fact.symbol, "polled", life)])

    async def _stablecoins(self, url: str) -> None:
        """Store the last finished day's supply and its weekly change. Today's is provisional."""
        name, source = "stablecoin_supply", "DefiLlama"
        rows, now = await self._rows(name, SourceRequest(url, name))
        days = {at + DAY: value for at, value in rows if at and at + DAY <= now and value > 0}
        day = max(days, default=0)
        facts = [make_fact(day, name, days[day], None, source)] if days else []
        if before := days.get(day - 7 * DAY):
            change = round(100 * (days[day] / before - 1), 2)
            facts.append(make_fact(day, "stablecoin_change", change, None, source))
        self._add_fresh(facts, now)

    async def _fear_greed(self, url: str) -> None:
        name = "fear_greed"
        rows, now = await self._rows(name, SourceRequest(url, name))
        newest = [(at, value) for at, value in rows if at and at <= now][-1:]
        self._add_fresh([make_fact(at, name, v, None, "alternative.me") for at, v in newest], now)

    def _add_fresh(self, facts: Sequence[FactValue], now: int) -> None:
        """Store the facts that have not expired, as seen now. Raises SourceError if all have."""
        fresh = [replace(fact, time=now) for fact in facts if now < fact.expires]
        if not fresh:
            raise SourceError("it has no value with a recent date")
        self._store.add_facts(fresh)

    async def _positioning(self) -> None:
        hour, failed = (self._clock.now() - _STATISTICS_LAG) // HOUR, dict[str, KestrelError]()
        symbols = list(self._universe.symbols)
        self._positioned = {s: hour for s in symbols if self._positioned.get(s) == hour}
        for symbol in (symbol for symbol in symbols if symbol not in self._positioned):
            facts: list[FactValue] = []
            try:
                async for fact in read_positioning(self._source, symbol, self._clock.now()):
                    facts.append(fact)
            except ExchangeError as error:
                failed[symbol] = error
            try:
                self._add_fresh(facts, next_second(self._clock.now()))
            except SourceError as error:
                failed.setdefault(symbol, error)
            if symbol not in failed:
                self._positioned[symbol] = hour
        if failed:
            raise SourceError(f"for {some(sorted(failed), 1)}, {failed[min(failed)]}")

    async def _events(self, path: Path) -> None:
        events = await asyncio.to_thread(lambda: {entry.event for entry in read_calendar(path)})
        now = next_second(self._clock.now())
        coming = {event for event in events if event.time >= now}
        self._store.set_calendar(coming, now)
        if not coming:
            raise SourceError(f"{path} has no event that is still to come")

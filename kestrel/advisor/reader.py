"""The reader: a model takes each headline once, and its answers are frozen by the text.

It stands before an advisor, which then rules on what was read. If it cannot be asked, there is no
ruling.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import islice
from math import ceil
from typing import NamedTuple, TypeVar

from kestrel.advisor.extraction import read_report, reading_prompt
from kestrel.advisor.llm.sampler import Lane, Sampler
from kestrel.advisor.model import gone_stale
from kestrel.advisor.prompt import Draw
from kestrel.advisor.reply import InvalidReplyError, NoSampleError, usable_text
from kestrel.advisor.settings import ReaderSettings
from kestrel.context.coins import CoinFinder
from kestrel.domain.context import Headline, Report
from kestrel.domain.ports import Advisor, Clock
from kestrel.domain.ruling import Advice, Question, Usage
from kestrel.rules.book import RuleBook
from kestrel.rules.readings import vetoed_in_code, with_reports

_REMEMBERED = 10_000
T = TypeVar("T")


async def all_ended(asks: Iterable[Awaitable[T]]) -> list[T]:
    """Raises the first error only once all have ended, so that what was paid for is frozen."""
    ends = await asyncio.gather(*asks, return_exceptions=True)
    if errors := [end for end in ends if isinstance(end, BaseException)]:
        raise errors[0]
    return [end for end in ends if not isinstance(end, BaseException)]


@lru_cache(maxsize=64)
def _finder(names: tuple[tuple[str, Sequence[str]], ...]) -> CoinFinder:
    return CoinFinder((), dict(names))


class Read(NamedTuple):
    report: Report
    usage: Usage


@dataclass(frozen=True, slots=True)
class Reader:
    settings: ReaderSettings
    sampler: Sampler
    first_sample: int = 0
    """A headline's samples are frozen under numbers from this on. An audit has its own."""

    async def read(
        self,
        items: Sequence[Headline],
        names: Mapping[str, Sequence[str]],
        lane: Lane = Lane.ENTRY,
        stale: Callable[[], bool] = lambda: False,
    ) -> list[Read]:
        """Read the headlines together. Raises NoSampleError."""
        draw = partial(self.sampler.draw, self.settings, lane=lane, stale=stale)
        return await all_ended(self._read(item, names, draw) for item in items)

    async def _read(self, item: Headline, names: Mapping[str, Sequence[str]], draw: Draw) -> Read:
        """The first valid sample, unless it is an alarm: that takes a quorum on each coin."""
        settings, prompt, usage = self.settings, reading_prompt(item.title), Usage()
        finder = _finder(tuple((coin, tuple(names.get(coin, ()))) for coin in item.coins))
        needed, reports = ceil(round(settings.quorum * settings.samples, 6)), list[Report]()
        for number in range(self.first_sample, self.first_sample + settings.samples):
            artefact = await draw(prompt, number)
            usage += artefact.usage
            try:
                report = read_report(usable_text(artefact.samples[0]), item, finder)
            except InvalidReplyError:
                continue
            reports.append(report)
            alarms = [coin for each in reports for coin in each.alarms]
            if not alarms:
                return Read(report, usage)
            if agreed := tuple(coin for coin in report.alarms if alarms.count(coin) >= needed):
                return Read(replace(report, coins=agreed), usage)
        calm = [report for report in reports if not report.alarms]
        return Read(calm[0] if len(calm) > settings.samples - needed else Report(), usage)


@dataclass(frozen=True, slots=True)
class ReadingAdvisor:
    reader: Reader
    advisor: Advisor[RuleBook]
    label: str
    clock: Clock | None = None
    _reports: dict[str, dict[tuple[str, ...], Report]] = field(default_factory=dict)
    """By the latest titles that were asked for, and by the coins that each was filed under."""

    async def rule(self, question: Question, book: RuleBook) -> Advice:
        setup, items, held = question.setup, question.headlines, question.held
        if not items or (not held and vetoed_in_code(book.rubric, setup, question.facts)):
            return await self.advisor.rule(question, book)

        stale = partial(gone_stale, setup, book, None if held else self.clock)
        try:
            lane = Lane.ALARM if held else Lane.ENTRY
            reports, usage = await self._read(question, lane, stale)
        except NoSampleError as error:
            detail, unread = f"the reader: {error}", (Report(),) * len(items)
            return Advice(self.label, cause=error.cause, detail=detail, reports=unread)
        if held:
            return Advice(self.label, reports=reports)
        advice = await self.advisor.rule(with_reports(question, reports), book)
        return replace(advice, reports=reports, usage=advice.usage + usage)

    async def _read(
        self, question: Question, lane: Lane, stale: Callable[[], bool]
    ) -> tuple[tuple[Report, ...], Usage]:
        """A headline's cost counts towards the first ruling that needs it."""
        items, memory, new = question.headlines, self._reports, set[Headline]()
        for item in items:
            if item.title not in memory:
                memory[item.title] = {}
                new.add(item)
        known, usage = {item: memory[item.title] for item in items}, Usage()
        for old in list(islice(memory, max(0, len(memory) - _REMEMBERED))):
            del memory[old]
        if unread := [item for item in known if item.coins not in known[item]]:
            read = await self.reader.read(unread, question.coin_names, lane, stale)
            for item, (report, cost) in zip(unread, read, strict=True):
                known[item][item.coins] = report
                usage += cost if item in new else Usage()
        return tuple(known[item][item.coins] for item in items), usage

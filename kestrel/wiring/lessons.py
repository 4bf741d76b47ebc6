"""Wires the learner to the journal: awaited between cycles in replay, a side task in the daemon."""

import asyncio
from collections.abc import Iterable
from functools import cache, partial
from typing import TYPE_CHECKING

from kestrel.advisor.settings import ModelSettings
from kestrel.config.settings import Settings
from kestrel.domain.errors import KestrelError
from kestrel.domain.facts import FactSource
from kestrel.domain.news import News
from kestrel.domain.ports import Alerts, Clock, Market, Notes
from kestrel.domain.result import DecisionResult
from kestrel.domain.times import DAY
from kestrel.journal.database import Database
from kestrel.journal.lessons import JournalLessons
from kestrel.journal.queries import rule_book
from kestrel.journal.results import results_after
from kestrel.lessons.overview import Entry, entries
from kestrel.system.backoff import backoff
from kestrel.wiring.advisor import OpenAdvisor

if TYPE_CHECKING:
    from kestrel.lessons.learner import Learner

# An explanation has more to say than a ruling.
_MIN_TOKENS = 2000
_PAGE = 50
_TOO_OLD = 7 * DAY
_REFUSALS_TO_ALERT = 5
_LONGEST_PAUSE = 3600.0


def why_off(settings: Settings) -> str | None:
    if settings.advisor.provider == "rubric":
        return "Lessons are off: the advisor is the rubric, which cannot read or write one."
    return None if settings.lessons.enabled else "Lessons are off: `lessons.enabled` is false."


def read_library(database: Database) -> list[Entry]:
    store = JournalLessons(database)
    return entries(store.lessons(), store.new_retirements(), store.audits())


class Learning:
    def __init__(self, learner: "Learner", store: JournalLessons, alerts: Alerts) -> None:
        self.library = learner.library
        self._learner, self._store, self._alerts = learner, store, alerts
        self._done, self._refusals = store.last_studied(), 0

    async def learn(self, decision_results: Iterable[DecisionResult]) -> None:
        """Study these in order. Raises NoSampleError where the model cannot be had."""
        for decision_result in decision_results:
            fresh = self._learner.clock.now() - decision_result.result.known < _TOO_OLD
            if fresh and (study := await self._learner.study(decision_result)):
                self._store.add_study(decision_result.number, study)
                self._count(study.errors)
            self._done = decision_result.number

    async def run(self, pause: float) -> None:
        """For ever. While the model is down or the budget spent, results wait for up to a week."""
        retries = backoff(2 * pause, _LONGEST_PAUSE)
        while True:
            try:
                while decision_results := results_after(self._store.database, self._done, _PAGE):
                    await self.learn(decision_results)
                    await asyncio.sleep(0)
            except KestrelError as error:
                self._alerts.fault("learner", f"The learner is waiting; trading is not. {error}")
                wait = next(retries)
            else:
                self._alerts.clear("learner")
                wait, retries = pause, backoff(2 * pause, _LONGEST_PAUSE)
            await asyncio.sleep(wait)

    def _count(self, errors: tuple[str, ...]) -> None:
        self._refusals = self._refusals + 1 if errors else 0
        if self._refusals >= _REFUSALS_TO_ALERT:
            message = f"The learner's replies keep being refused, the last for: {errors[0]}"
            self._alerts.fault("learner-replies", message)
        elif not errors:
            self._alerts.clear("learner-replies")


def learner_model(settings: Settings) -> ModelSettings:
    model = settings.lessons.learner
    if model is not None and "max_tokens" in model.model_fields_set:
        return model
    model = model or settings.advisor
    return model.model_copy(update={"max_tokens": max(model.max_tokens, _MIN_TOKENS)})


def open_learning(
    settings: Settings,
    advisor: OpenAdvisor,
    database: Database,
    clock: Clock,
    market: Market,
    notes: Notes,
    alerts: Alerts,
    facts: FactSource,
    news: News,
) -> Learning | None:
    """None where lessons are off."""
    if why_off(settings) or advisor.sampler is None:
        return None
    from kestrel.lessons.learner import Learner
    from kestrel.lessons.library import Library
    from kestrel.lessons.surroundings import Surroundings

    @cache
    def reads_market(rules_hash: str) -> bool:
        book = rule_book(database, rules_hash)
        return book is not None and bool(book.rubric.facts)

    model = learner_model(settings)
    store, draw = JournalLessons(database), partial(advisor.sampler.draw_spare, model=model)
    library, around = Library(store, settings.lessons), Surroundings(market, facts, news)
    learner = Learner(settings.lessons, library, draw, clock, market, notes, around, reads_market)
    return Learning(learner, store, alerts)

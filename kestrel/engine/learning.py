"""Feeds results to the learner: between cycles in a backtest, and beside them in the daemon."""

import asyncio
from collections.abc import Iterable
from typing import TYPE_CHECKING

from kestrel.domain.errors import KestrelError
from kestrel.domain.ports import Alerts
from kestrel.domain.result import DecisionResult
from kestrel.domain.times import DAY
from kestrel.journal.database import Database
from kestrel.journal.lessons import JournalLessons
from kestrel.journal.results import results_after
from kestrel.lessons.overview import LessonHistory, entries
from kestrel.system.alerts import Failures
from kestrel.system.clock import backoff

if TYPE_CHECKING:
    from kestrel.lessons.learner import Learner

_PAGE = 50
_TOO_OLD = 7 * DAY
_REFUSALS_TO_ALERT = 5
_LONGEST_PAUSE = 3600.0


class Learning:
    def __init__(self, learner: "Learner", store: JournalLessons, alerts: Alerts) -> None:
        self.library = learner.library
        self._learner, self._store, self._alerts = learner, store, alerts
        self._done = store.last_studied()
        self._refusals = Failures(alerts, "learner-replies", _REFUSALS_TO_ALERT)

    async def learn(self, decision_results: Iterable[DecisionResult]) -> None:
        """Study these in order. Raises NoSampleError where the model cannot be had."""
        for decision_result in decision_results:
            fresh = self._learner.world.clock.now() - decision_result.result.known < _TOO_OLD
            if fresh and (study := await self._learner.study(decision_result)):
                self._store.add_study(decision_result.number, study)
                if study.errors:
                    refused = "The learner's replies keep being refused, the last for:"
                    self._refusals.add(f"{refused} {study.errors[0]}")
                else:
                    self._refusals.clear()
            self._done = decision_result.number

    async def run(self, pause: float) -> None:
        """Study results until cancelled. With no model to ask, they wait up to a week."""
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


def read_library(database: Database) -> list[LessonHistory]:
    store = JournalLessons(database)
    return entries(store.lessons(), store.new_retirements(), store.audits())

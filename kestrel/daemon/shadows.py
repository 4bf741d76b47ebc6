"""Asks the shadow advisors after each cycle, in the background. No cycle waits for one."""

import asyncio
from collections.abc import Mapping

from loguru import logger

from kestrel.config.home import Home
from kestrel.config.settings import Settings
from kestrel.daemon.loop import Loop
from kestrel.domain.ruling import Advice, Cause, Question
from kestrel.domain.shadow import ShadowAnswer
from kestrel.domain.text import one_line
from kestrel.engine.shadows import ShadowQuestions
from kestrel.journal.shadows import keep_answer
from kestrel.rules.book import RuleBook
from kestrel.wiring.advisor import OpenAdvisor, daily_budget
from kestrel.wiring.shadows import open_shadows

PATIENCE_SECONDS = 3600.0
"""How long a setup waits for a shadow, so that those of one that hangs do not pile up."""


class ShadowRunner:
    def __init__(self, settings: Settings, home: Home, loop: Loop) -> None:
        self._settings, self._home, self._loop = settings, home, loop
        self._database = loop.session.journal.database
        self._questions = ShadowQuestions(loop.session.engine)
        self._troubles: dict[str, Cause | None] = {}
        loop.session.journal.listeners.append(self._questions)

    async def run(self) -> None:
        """For ever. A question that is open when the daemon stops is not asked again."""
        async with (
            open_shadows(
                self._settings,
                self._home,
                lambda name, shadow: daily_budget(shadow, self._database, name),
            ) as shadows,
            asyncio.TaskGroup() as asking,
        ):
            while True:
                await self._start_asking(shadows, asking)
                await asyncio.sleep(self._loop.timing.housekeeping)

    async def _start_asking(
        self, shadows: Mapping[str, OpenAdvisor], asking: asyncio.TaskGroup
    ) -> None:
        loop, book = self._loop, self._loop.book()
        next_close = loop.cycles.last_close + loop.session.engine.market.timeframe
        for question in await self._questions.take(next_close, book):
            for name, shadow in shadows.items():
                asking.create_task(self._ask(name, shadow, question, book))

    async def _ask(
        self, name: str, shadow: OpenAdvisor, question: Question, book: RuleBook
    ) -> None:
        # Guarded, or a bug in one answer would cancel all the others.
        with self._loop.supervisor.guard(f"the shadow {name}"):
            try:
                async with asyncio.timeout(PATIENCE_SECONDS):
                    advice = await shadow.rule(question, book)
            except TimeoutError:
                label = self._settings.shadows[name].shown_as
                advice = Advice(label, cause=Cause.STALE, detail="its turn did not come in an hour")
            answer = ShadowAnswer.of(name, question.setup.id, advice)
            keep_answer(self._database, question.setup.time, answer)
            self._log_change(answer)

    def _log_change(self, answer: ShadowAnswer) -> None:
        trouble = None if answer.answered else answer.cause
        if trouble is self._troubles.get(answer.shadow):
            return
        self._troubles[answer.shadow] = trouble
        if trouble is None:
            logger.info("The shadow {} answers again.", answer.shadow)
        else:
            logger.warning(
                "No answer from the shadow {}: {}", answer.shadow, one_line(answer.detail)
            )

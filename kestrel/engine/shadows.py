"""Asks the shadow advisors about every setup that the rubric in code does not veto.

They are asked after the cycle, or after a backtest's trading. One that fails delays nothing.
"""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from loguru import logger

from kestrel.advisor.budget import Budget
from kestrel.advisor.settings import ShadowSettings
from kestrel.domain.decision import Decision
from kestrel.domain.ports import Advisor
from kestrel.domain.ruling import Advice, Cause, Question
from kestrel.domain.setup import Setup
from kestrel.engine.cycle import Engine
from kestrel.engine.session import TradingSession
from kestrel.journal.database import Database
from kestrel.journal.journal import JournalListener
from kestrel.journal.results import keep_answer
from kestrel.rules.book import RuleBook
from kestrel.rules.readings import vetoed_in_code
from kestrel.scanner.plan import unsound
from kestrel.scanner.scan import rank
from kestrel.system.alerts import FaultGuard

PATIENCE_SECONDS = 3600.0
"""How long a setup waits for a shadow, so that those of one that hangs do not pile up."""
_MOST_FAILURES = 20
_LONGEST_SILENCE = 60.0
"""A shadow that has only failed for that many setups, or seconds, is called no more."""
_FEWEST_FAILURES = 3
"""One time-out can take the whole of that silence."""


class ShadowAdvisor(NamedTuple):
    name: str
    settings: ShadowSettings
    advisor: Advisor[RuleBook]
    budget: Budget


class ShadowQuestions(JournalListener):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._setups: list[Setup] = []

    def on_decision(self, decision: Decision, seq: int | None) -> None:
        # An operator's approval is a second decision on a setup that was already asked about.
        if decision.approves is None and not unsound(decision.setup):
            self._setups.append(decision.setup)

    async def take(self, before: int, book: RuleBook) -> list[Question]:
        """Each setup once, with the brief that the live advisor had or would have had."""
        due = {setup.id: setup for setup in self._setups if setup.time < before}
        self._setups = [setup for setup in self._setups if setup.time >= before]
        questions = []
        for _, group in groupby(sorted(due.values(), key=_order), _batch):
            setups, contenders = list(group), dict[str, Setup]()
            for setup in setups:
                contenders.setdefault(setup.symbol, setup)
            for setup in setups:
                question = await self._engine.question(setup, contenders.values())
                if not vetoed_in_code(book.rubric, setup, question.facts):
                    questions.append(question)
        return questions


def _batch(setup: Setup) -> tuple[int, bool]:
    """The scanner's setups of a close are ruled on together, and so are its signals."""
    return setup.time, setup.strategy is not None


def _order(setup: Setup) -> tuple[object, ...]:
    return _batch(setup), rank(setup), setup.id


class ShadowRunner:
    """Asks the daemon's shadows in the background."""

    def __init__(self, session: TradingSession, guard: FaultGuard) -> None:
        self._database, self._guard = session.journal.database, guard
        self._questions = ShadowQuestions(session.engine)
        self._troubles: dict[str, Cause | None] = {}
        session.journal.listeners.append(self._questions)

    async def run(
        self,
        shadows: Sequence[ShadowAdvisor],
        next_close: Callable[[], int],
        book: Callable[[], RuleBook],
        pause: float,
    ) -> None:
        """Ask the shadows until cancelled. A question left open by a restart is dropped."""
        async with asyncio.TaskGroup() as asking:
            while True:
                for question in await self._questions.take(next_close(), in_force := book()):
                    for shadow in shadows:
                        asking.create_task(self._ask(shadow, question, in_force))
                await asyncio.sleep(pause)

    async def _ask(self, shadow: ShadowAdvisor, question: Question, book: RuleBook) -> None:
        # Guarded, or a bug in one answer would cancel all the others.
        with self._guard(f"the shadow {shadow.name}"):
            try:
                async with asyncio.timeout(PATIENCE_SECONDS):
                    advice = await shadow.advisor.rule(question, book)
            except TimeoutError:
                late = "its turn did not come in an hour"
                advice = Advice(shadow.settings.shown_as, cause=Cause.STALE, detail=late)
            answer = keep_answer(self._database, shadow.name, question.setup, advice)
            trouble = None if answer.answered else answer.cause
            if trouble is self._troubles.get(shadow.name):
                return
            self._troubles[shadow.name] = trouble
            if trouble is None:
                logger.info("The shadow {} answers again.", shadow.name)
            else:
                logger.warning("No answer from the shadow {}: {}", shadow.name, answer.detail)


async def ask_recorded(
    shadow: ShadowAdvisor, questions: Iterable[Question], book: RuleBook, database: Database
) -> None:
    """Ask one shadow a backtest's questions. One that keeps failing is called no more."""
    left, failures, heard = iter(questions), 0, time.monotonic()
    given_up: Advice | None = None

    async def work() -> None:
        nonlocal failures, heard, given_up
        for question in left:
            advice = given_up or await shadow.advisor.rule(question, book)
            keep_answer(database, shadow.name, question.setup, advice)
            if advice.cause is not Cause.UNREACHABLE:
                failures, heard = 0, time.monotonic()
                continue
            failures += 1
            silent = time.monotonic() - heard >= _LONGEST_SILENCE
            if failures >= (_FEWEST_FAILURES if silent else _MOST_FAILURES):
                given_up = advice

    at_once = -(-shadow.settings.concurrency // shadow.settings.samples)
    await asyncio.gather(*(work() for _ in range(at_once)))

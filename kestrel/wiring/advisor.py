"""Builds the advisor, its shadows and its learner from the settings.

All of a home's processes share the daily budget. HTTP is imported only where a model is used.
"""

import os
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from kestrel.advisor.alerts import AdviceAlerts
from kestrel.advisor.artefacts import Artefacts
from kestrel.advisor.budget import Budget, RunSpending
from kestrel.advisor.rubric import RubricAdvisor
from kestrel.advisor.settings import (
    AdvisorSettings,
    BudgetSettings,
    ModelSettings,
    ReaderSettings,
    ShadowSettings,
)
from kestrel.config.home import Home
from kestrel.config.settings import Settings
from kestrel.domain.errors import InputError
from kestrel.domain.ports import Advisor, Alerts, Clock, World
from kestrel.domain.ruling import Advice, Question, Usage
from kestrel.domain.times import DAY
from kestrel.engine.learning import Learning
from kestrel.engine.shadows import ShadowAdvisor
from kestrel.journal.advisor_state import DailySpending, keep_served_names, served_names
from kestrel.journal.database import Database
from kestrel.journal.lessons import JournalLessons
from kestrel.lessons.library import Library
from kestrel.rules.book import RuleBook
from kestrel.system.clock import wall_time

Sampled = TypeVar("Sampled", AdvisorSettings, ShadowSettings, ReaderSettings)

# An explanation has more to say than a ruling.
_MIN_TOKENS = 2000

_LEARNERS_SHARE = Decimal("0.8")
"""Of a day's budget. Replay keeps nothing back: it cannot go on without its study."""
if TYPE_CHECKING:
    from kestrel.advisor.llm.sampler import Sampler
    from kestrel.advisor.reader import Reader


def daily_budget(
    settings: AdvisorSettings, database: Database, shadow: str | None = None
) -> Budget:
    """The daily budget. It follows the real day, as the bill does, not the engine's clock."""
    spending = DailySpending(database, shadow)
    return Budget(settings.budget, spending, lambda: wall_time() // DAY, _LEARNERS_SHARE)


def run_budget(max_calls: int) -> Budget:
    return Budget(BudgetSettings(calls=max_calls, tokens=sys.maxsize), RunSpending(), lambda: 0)


@dataclass(frozen=True, slots=True)
class OpenAdvisor:
    advisor: Advisor[RuleBook]
    sampler: "Sampler | None" = None
    """None where neither the advisor nor a reader is a model."""
    reader: "Reader | None" = None
    advice_alerts: AdviceAlerts | None = None

    async def rule(self, question: Question, book: RuleBook) -> Advice:
        advice = await self.advisor.rule(question, book)
        # That the reader answers on a held coin does not show that the advisor would.
        if self.advice_alerts and (advice.cause or not question.held):
            self.advice_alerts.see(advice)
        return advice

    @property
    def spent(self) -> Usage:
        """What was paid for since it was opened. Frozen samples cost nothing."""
        return self.sampler.caller.budget.spent if self.sampler else Usage()


@asynccontextmanager
async def open_daily_advisor(
    settings: AdvisorSettings,
    home: Home,
    database: Database,
    clock: Clock | None,
    alerts: Alerts,
    reader: ReaderSettings | None = None,
) -> AsyncIterator[OpenAdvisor]:
    """Open the daemon's advisor. `clock` says when a setup is stale."""
    model = f"{settings.provider}:{settings.model}"
    advice_alerts = AdviceAlerts(
        alerts, served_names(database, model), partial(keep_served_names, database, model)
    )
    budget = daily_budget(settings, database)
    async with open_budgeted(settings, home.artefacts, budget, clock, reader=reader) as advisor:
        yield replace(advisor, advice_alerts=advice_alerts)


def open_replay_advisor(
    settings: AdvisorSettings,
    home: Home,
    max_calls: int = 5000,
    stable: bool = False,
    frozen_only: bool = False,
    reader: ReaderSettings | None = None,
    every_brief: bool = True,
) -> AbstractAsyncContextManager[OpenAdvisor]:
    """Open an advisor with one budget for the run. Calls under way at its end are kept."""
    given = sampled(settings, stable), home.artefacts, run_budget(max_calls)
    opening = partial(open_budgeted, *given, reader=reader, every_brief=every_brief)
    return opening(stable=stable, frozen_only=frozen_only, patient=True)


@asynccontextmanager
async def open_budgeted(
    settings: AdvisorSettings,
    artefacts: Path,
    budget: Budget,
    clock: Clock | None = None,
    *,
    reader: ReaderSettings | None = None,
    stable: bool = False,
    frozen_only: bool = False,
    patient: bool = False,
    every_brief: bool = True,
) -> AsyncIterator[OpenAdvisor]:
    """Open an advisor behind its reader. They share the budget, and one server's slots."""
    rubric = RubricAdvisor(settings.language, every_brief)
    if (reader := (reader or ReaderSettings()).beside(settings)) is None:
        yield OpenAdvisor(rubric)
        return
    from kestrel.advisor.llm.provider import Provider
    from kestrel.advisor.llm.sampler import Caller, Sampler
    from kestrel.advisor.model import ModelAdvisor
    from kestrel.advisor.reader import Reader, ReadingAdvisor

    # The price list is slow to load, which no call should wait for.
    _ = settings.prices, reader.prices
    async with aclosing(Provider()) as provider:
        sampler = Sampler(Caller(provider, budget, stable), Artefacts(artefacts), frozen_only)
        advisor: Advisor[RuleBook] = rubric
        if settings.provider != "rubric":
            advisor = ModelAdvisor(settings, sampler, clock, rubric)
        reads = Reader(sampled(reader, stable), sampler)
        try:
            yield OpenAdvisor(
                ReadingAdvisor(reads, advisor, settings.shown_as, clock), sampler, reads
            )
        except BaseException as error:
            # Whoever presses Ctrl-C does not want to wait for a model.
            patient &= isinstance(error, Exception)
            raise
        finally:
            await sampler.finish(wait=patient)


def stable_by_environment() -> bool:
    """STABLE_PROMPT_TIME, which turns `replay --stable` on, and which `run` refuses."""
    text = os.environ.get("STABLE_PROMPT_TIME", "").strip().lower()
    if text not in ("", "0", "false", "no", "off", "1", "true", "yes", "on"):
        raise InputError(f"STABLE_PROMPT_TIME is {text!r}: set it to 1, or unset it")
    return text in ("1", "true", "yes", "on")


@asynccontextmanager
async def open_shadows(
    settings: Settings,
    home: Home,
    budget_of: Callable[[str, ShadowSettings], Budget],
    stable: bool = False,
    frozen_only: bool = False,
) -> AsyncIterator[list[ShadowAdvisor]]:
    """Each has its own connections, budget and frozen answers, even on the live advisor's model."""
    async with AsyncExitStack() as stack:
        shadows = []
        for name, given in sorted(settings.shadows.items()):
            own, budget = sampled(given, stable), budget_of(name, given)
            folder = home.artefacts / "shadows" / name
            opening = open_budgeted(own, folder, budget, stable=stable, frozen_only=frozen_only)
            advisor = await stack.enter_async_context(opening)
            shadows.append(ShadowAdvisor(name, own, advisor, budget))
        yield shadows


def sampled(settings: Sampled, stable: bool) -> Sampled:
    """A stable backtest draws one sample for each ruling and each headline."""
    return settings.model_copy(update={"samples": 1}) if stable else settings


def why_off(settings: Settings) -> str | None:
    if settings.advisor.provider == "rubric":
        return "Lessons are off: the advisor is the rubric, which cannot read or write one."
    return None if settings.lessons.enabled else "Lessons are off: `lessons.enabled` is false."


def learner_model(settings: Settings) -> ModelSettings:
    longer = {"max_tokens": max(settings.advisor.max_tokens, _MIN_TOKENS)}
    return settings.lessons.learner or settings.advisor.model_copy(update=longer)


def open_learning(
    settings: Settings, advisor: OpenAdvisor, database: Database, world: World
) -> Learning | None:
    """None where lessons are off."""
    if why_off(settings) or advisor.sampler is None:
        return None
    from kestrel.advisor.llm.sampler import Lane
    from kestrel.lessons.learner import Learner

    store = JournalLessons(database)
    learner = Learner(
        settings=settings.lessons,
        library=Library(store, settings.lessons),
        draw=partial(advisor.sampler.draw, learner_model(settings), lane=Lane.STUDY),
        world=world,
    )
    return Learning(learner, store, world.alerts)

"""Builds the advisor that the settings name, with its alerts and the daily budget, which all of
a home's processes share through the journal. HTTP is imported only where a model is used.
"""

import os
import sys
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kestrel.advisor.alerts import AdviceAlerts
from kestrel.advisor.artefacts import Artefacts
from kestrel.advisor.audit.reference import REFERENCE_BRIEFS
from kestrel.advisor.budget import Budget, RunSpending, exceeded, worst_case
from kestrel.advisor.prompt import write_prompt
from kestrel.advisor.quorum import first_draw
from kestrel.advisor.rubric import RubricAdvisor
from kestrel.advisor.settings import AdvisorSettings, BudgetSettings
from kestrel.config.home import Home
from kestrel.domain.errors import InputError
from kestrel.domain.ports import Advisor, Alerts, Clock
from kestrel.domain.ruling import Advice, Question, Usage
from kestrel.domain.times import DAY
from kestrel.journal.advisor_state import DailySpending, keep_served_names, served_names
from kestrel.journal.database import Database
from kestrel.rules.book import RuleBook
from kestrel.system.clock import wall_time

_LEARNERS_SHARE = Decimal("0.8")
"""Of a day's budget. Replay keeps nothing back: it cannot go on without its study."""
if TYPE_CHECKING:
    from kestrel.advisor.llm.sampler import Sampler


def daily_budget(
    settings: AdvisorSettings, database: Database, shadow: str | None = None
) -> Budget:
    """Its day is the real one, whatever the engine's clock says, because the bill's is."""
    spending = DailySpending(database, shadow)
    return Budget(settings.budget, spending, lambda: wall_time() // DAY, _LEARNERS_SHARE)


def run_budget(max_calls: int) -> Budget:
    return Budget(BudgetSettings(calls=max_calls, tokens=sys.maxsize), RunSpending(), lambda: 0)


def spent_today(database: Database) -> Usage:
    return DailySpending(database).spent(wall_time() // DAY)


def budget_figures(settings: AdvisorSettings, database: Database) -> dict[str, Any]:
    """Today's spending by every process of the home. Money is None where no prices are set.

    It is `exhausted` where another ruling might not fit.
    """
    spent, limits, brief = spent_today(database), settings.budget, REFERENCE_BRIEFS[0].brief
    call = worst_case(settings, write_prompt(brief, {}, settings.language))
    one_more = sum([call] * first_draw(settings.samples), Usage())
    return {
        "calls": spent.calls,
        "calls_limit": limits.calls,
        "tokens": spent.tokens,
        "tokens_limit": limits.tokens,
        "cost": None if settings.input_price is None else float(spent.cost),
        "cost_limit": None if limits.cost is None else float(limits.cost),
        "exhausted": settings.provider != "rubric" and bool(exceeded(limits, spent + one_more)),
    }


@dataclass(frozen=True, slots=True)
class OpenAdvisor:
    advisor: Advisor[RuleBook]
    sampler: "Sampler | None" = None
    """For the learner. The rubric has none."""
    advice_alerts: AdviceAlerts | None = None

    async def rule(self, question: Question, book: RuleBook) -> Advice:
        advice = await self.advisor.rule(question, book)
        if self.advice_alerts:
            self.advice_alerts.see(advice)
        return advice

    @property
    def spent(self) -> Usage:
        """What was paid for since it was opened. Frozen samples cost nothing."""
        return self.sampler.caller.budget.spent if self.sampler else Usage()


@asynccontextmanager
async def open_daily_advisor(
    settings: AdvisorSettings, home: Home, database: Database, clock: Clock | None, alerts: Alerts
) -> AsyncIterator[OpenAdvisor]:
    """For the daemon. `clock` says when a setup is stale."""
    model = f"{settings.provider}:{settings.model}"
    advice_alerts = AdviceAlerts(
        alerts, served_names(database, model), partial(keep_served_names, database, model)
    )
    async with open_budgeted(settings, home, daily_budget(settings, database), clock) as advisor:
        yield replace(advisor, advice_alerts=advice_alerts)


def open_replay_advisor(
    settings: AdvisorSettings,
    home: Home,
    max_calls: int = 5000,
    stable: bool = False,
    frozen_only: bool = False,
) -> AbstractAsyncContextManager[OpenAdvisor]:
    """With a budget for the whole run. Calls under way at its end are finished and kept."""
    if stable:
        settings = settings.model_copy(update={"samples": 1})
    return open_budgeted(
        settings, home, run_budget(max_calls), stable=stable, frozen_only=frozen_only, patient=True
    )


@asynccontextmanager
async def open_budgeted(
    settings: AdvisorSettings,
    home: Home,
    budget: Budget,
    clock: Clock | None = None,
    *,
    stable: bool = False,
    frozen_only: bool = False,
    patient: bool = False,
    artefacts: Path | None = None,
) -> AsyncIterator[OpenAdvisor]:
    if settings.provider == "rubric":
        yield OpenAdvisor(RubricAdvisor(settings.language))
        return
    from kestrel.advisor.llm.caller import Caller
    from kestrel.advisor.llm.provider import Provider
    from kestrel.advisor.llm.sampler import Sampler
    from kestrel.advisor.model import ModelAdvisor

    async with aclosing(Provider()) as provider:
        caller = Caller(provider, budget, stable)
        sampler = Sampler(settings, caller, Artefacts(artefacts or home.artefacts), frozen_only)
        try:
            yield OpenAdvisor(ModelAdvisor(settings, sampler, clock), sampler)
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

"""Builds the advisor that the settings name, with its budget and its alerts, and holds live mode to
its audit. HTTP is imported only where a model is used.
"""

import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kestrel.advisor.artefacts import Artefacts, Sample
from kestrel.advisor.audit.record import load_audit, subject
from kestrel.advisor.audit.reference import CASES
from kestrel.advisor.budget import Budget, RunLedger, exceeded, worst_case
from kestrel.advisor.prompt import asked_readings, write_prompt
from kestrel.advisor.quorum import first_draw
from kestrel.advisor.reply import read_sample
from kestrel.advisor.rubric_advisor import RubricAdvisor
from kestrel.advisor.settings import AdvisorSettings, BudgetSettings
from kestrel.advisor.watch import Watch
from kestrel.domain.errors import InputError, JournalError, KestrelError
from kestrel.domain.protocols import Advisor, Alerts, Clock
from kestrel.domain.ruling import Advice, Question, Usage
from kestrel.domain.text import one_line
from kestrel.domain.times import DAY, iso
from kestrel.journal.advisor_state import (
    DailyLedger,
    keep_served_names,
    record_waiver,
    served_names,
)
from kestrel.journal.database import Database
from kestrel.rules.book import RuleBook
from kestrel.runtime.home import Home
from kestrel.runtime.wall import wall_time

if TYPE_CHECKING:
    from kestrel.advisor.sampler import Sampler

_WAIVED = "its audit is waived"
_LEARNERS_SHARE = Decimal("0.8")
"""Of a day's budget. Replay keeps nothing back: it cannot go on without its study."""


@dataclass(frozen=True, slots=True)
class OpenAdvisor:
    advisor: Advisor[RuleBook]
    sampler: "Sampler | None" = None
    """For the learner. The rubric has none."""
    watch: Watch | None = None

    async def rule(self, question: Question, book: RuleBook) -> Advice:
        advice = await self.advisor.rule(question, book)
        if self.watch:
            self.watch.see(question, advice)
        return advice

    @property
    def spent(self) -> Usage:
        """What was paid for since it was opened. Frozen samples cost nothing."""
        return self.sampler.caller.budget.spent if self.sampler else Usage()


@asynccontextmanager
async def open_daily_advisor(
    settings: AdvisorSettings, home: Home, database: Database, clock: Clock | None, alerts: Alerts
) -> AsyncIterator[OpenAdvisor]:
    """For the daemon and the demo. `clock` says when a setup is stale."""
    model = f"{settings.provider}:{settings.model}"
    watch = Watch(
        alerts, served_names(database, model), partial(keep_served_names, database, model)
    )
    async with open_budgeted(settings, home, daily_budget(settings, database), clock) as advisor:
        yield replace(advisor, watch=watch)


def open_replay_advisor(
    settings: AdvisorSettings,
    home: Home,
    max_calls: int = 5000,
    stable: bool = False,
    frozen_only: bool = False,
) -> AbstractAsyncContextManager[OpenAdvisor]:
    """With a budget for the whole run. Calls under way at its end are finished and kept."""
    budget = Budget(BudgetSettings(calls=max_calls, tokens=sys.maxsize), RunLedger(), lambda: 0)
    if stable:
        settings = settings.model_copy(update={"samples": 1})
    return open_budgeted(
        settings, home, budget, stable=stable, frozen_only=frozen_only, patient=True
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
) -> AsyncIterator[OpenAdvisor]:
    if settings.provider == "rubric":
        yield OpenAdvisor(RubricAdvisor(settings.language))
        return
    from kestrel.advisor.calling import Caller
    from kestrel.advisor.model_advisor import ModelAdvisor
    from kestrel.advisor.provider import Provider
    from kestrel.advisor.sampler import Sampler

    async with aclosing(Provider()) as provider:
        caller = Caller(provider, budget, stable)
        sampler = Sampler(settings, caller, Artefacts(home.artefacts), frozen_only)
        try:
            yield OpenAdvisor(ModelAdvisor(settings, sampler, clock), sampler)
        except BaseException as error:
            # Whoever presses Ctrl-C does not want to wait for a model.
            patient &= isinstance(error, Exception)
            raise
        finally:
            await sampler.finish(wait=patient)


def daily_budget(settings: AdvisorSettings, database: Database) -> Budget:
    """Its day is the real one, whatever the engine's clock says, because the bill's is."""
    ledger = DailyLedger(database)
    return Budget(settings.budget, ledger, lambda: wall_time() // DAY, _LEARNERS_SHARE)


def spent_today(database: Database) -> Usage:
    return DailyLedger(database).spent(wall_time() // DAY)


def budget_figures(settings: AdvisorSettings, database: Database) -> dict[str, Any]:
    """Today's spending by every process of the home. Money is None where no prices are set.

    It is `exhausted` where another ruling might not fit.
    """
    spent, limits, brief = spent_today(database), settings.budget, CASES[0].brief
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


async def probe_model(settings: AdvisorSettings, home: Home, book: RuleBook) -> str:
    """One real request, which is neither frozen nor booked. Raises KestrelError if it is no use."""
    async with open_replay_advisor(settings, home) as advisor:
        if advisor.sampler is None:
            return "the rubric, applied in code: no model is called"
        brief = CASES[0].brief
        readings = asked_readings(book.rubric, brief)
        prompt = write_prompt(brief, readings, settings.language, settings.evidence_enum)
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


def audits_folder(home: Home) -> Path:
    return home.state / "audits"


def require_audit(settings: AdvisorSettings, home: Home, book: RuleBook) -> str:
    """Why this advisor and rubric may trade live, or InputError."""
    audit = load_audit(audits_folder(home), subject(settings, book.rubric))
    if audit and not audit.failed:
        return f"passed its audit on {iso(audit.time)}"
    if settings.audit_waiver:
        return f"{_WAIVED}: {one_line(settings.audit_waiver)}"
    state = f"failed its audit ({', '.join(audit.failed)})" if audit else "has had no full audit"
    raise InputError(
        f"Live mode needs a passed audit, and this advisor, with this prompt and rubric, {state}. "
        "Run `kestrel advisor audit`, or give your reason for going without in "
        "`advisor.audit_waiver`."
    )


def audit_gate(
    settings: AdvisorSettings, home: Home, database: Database, alerts: Alerts
) -> Callable[[RuleBook], None]:
    """Live mode's `admit`. A waiver counts only once it is in the journal."""

    def admit(book: RuleBook) -> None:
        if require_audit(settings, home, book).startswith(_WAIVED):
            reason = f"{settings.audit_waiver}"
            try:
                record_waiver(database, wall_time(), book.hash, reason)
            except JournalError as error:
                raise InputError(f"The audit's waiver could not be recorded: {error}") from None
            alerts.event(f"Trading live without a passed advisor audit: {one_line(reason)}")

    return admit

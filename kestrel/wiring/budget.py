"""A home's daily budget for models, which all of its processes share through the journal."""

from decimal import Decimal
from typing import Any

from kestrel.advisor.audit.reference import REFERENCE_BRIEFS
from kestrel.advisor.budget import Budget, exceeded, worst_case
from kestrel.advisor.prompt import write_prompt
from kestrel.advisor.quorum import first_draw
from kestrel.advisor.settings import AdvisorSettings
from kestrel.domain.ruling import Usage
from kestrel.domain.times import DAY
from kestrel.journal.advisor_state import DailySpending
from kestrel.journal.database import Database
from kestrel.system.clock import wall_time

_LEARNERS_SHARE = Decimal("0.8")
"""Of a day's budget. Replay keeps nothing back: it cannot go on without its study."""


def daily_budget(settings: AdvisorSettings, database: Database) -> Budget:
    """Its day is the real one, whatever the engine's clock says, because the bill's is."""
    spending = DailySpending(database)
    return Budget(settings.budget, spending, lambda: wall_time() // DAY, _LEARNERS_SHARE)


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

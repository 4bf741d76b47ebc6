"""Runs an advisor's audit in a home: on the day's budget, and into state/audits."""

from collections.abc import Callable

from kestrel.advisor.audit.record import Audit, begin_audit, save_audit, subject
from kestrel.advisor.audit.run import ModelAudit, audit_rubric, most_it_costs
from kestrel.advisor.budget import exceeded
from kestrel.advisor.llm.sampler import NoSampleError
from kestrel.advisor.model import ModelAdvisor
from kestrel.advisor.rubric import LABEL
from kestrel.advisor.settings import AdvisorSettings
from kestrel.config.home import Home
from kestrel.domain.errors import InputError, KestrelError
from kestrel.journal.database import Database
from kestrel.rules.book import RuleBook
from kestrel.system.clock import wall_time
from kestrel.wiring.advisor import daily_budget, open_budgeted, spent_today
from kestrel.wiring.journal import write_journal


async def run_audit(
    settings: AdvisorSettings,
    home: Home,
    book: RuleBook,
    samples: int,
    progress: Callable[[str], None],
) -> Audit:
    home.prepare()
    if settings.provider == "rubric":
        audit = Audit(
            subject(settings, book), LABEL, wall_time(), samples, await audit_rubric(book)
        )
    else:
        with write_journal(home) as database:
            audit = await _audit_model(settings, home, book, database, samples, progress)
    save_audit(home.audits, audit)
    return audit


async def _audit_model(
    settings: AdvisorSettings,
    home: Home,
    book: RuleBook,
    database: Database,
    samples: int,
    progress: Callable[[str], None],
) -> Audit:
    if limit := exceeded(
        settings.budget, spent_today(database) + most_it_costs(settings, book, samples)
    ):
        raise InputError(
            f"The audit might not fit in what is left of today's budget of {limit}, which a "
            "running daemon shares. Raise `advisor.budget`, or wait until 00:00 UTC."
        )
    audited = subject(settings, book)
    as_of = begin_audit(home.audits, audited, wall_time())
    async with open_budgeted(settings, home, daily_budget(settings, database)) as opened:
        assert isinstance(opened.advisor, ModelAdvisor)
        audit = ModelAudit(opened.advisor, book, as_of, progress)
        try:
            gates = await audit.run(samples)
        except NoSampleError as error:
            raise KestrelError(
                f"The audit stopped without a result: {error}. "
                "Run it again within a day, and it carries on from here."
            ) from None
    served = tuple(sorted(audit.served))
    return Audit(audited, f"{settings.model}", wall_time(), samples, gates, served, opened.spent)

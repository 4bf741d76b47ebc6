"""Runs an advisor's audit in a home, and holds live mode to a passed audit or a recorded waiver."""

from collections.abc import Callable
from dataclasses import replace

from kestrel.advisor.audit.record import Audit, begin_audit, load_audit, save_audit, subject
from kestrel.advisor.audit.run import ModelAudit, audit_reader, audit_rubric, most_it_costs
from kestrel.advisor.budget import exceeded
from kestrel.advisor.model import ModelAdvisor
from kestrel.advisor.reply import NoSampleError
from kestrel.advisor.rubric import LABEL
from kestrel.config.home import Home
from kestrel.config.settings import Settings
from kestrel.domain.errors import InputError, JournalError, KestrelError
from kestrel.domain.ports import Alerts
from kestrel.domain.text import one_line
from kestrel.domain.times import iso
from kestrel.journal.advisor_state import record_waiver, spent_today
from kestrel.journal.database import Database
from kestrel.rules.book import RuleBook
from kestrel.system.clock import wall_time
from kestrel.wiring.advisor import daily_budget, open_budgeted
from kestrel.wiring.journal import write_journal


async def run_audit(
    settings: Settings, home: Home, book: RuleBook, samples: int, progress: Callable[[str], None]
) -> Audit:
    home.prepare()
    advisor, wanted = settings.advisor, subject(settings.advisor, settings.news_reader, book)
    if settings.news_reader is None:
        gates = (*await audit_rubric(book), await audit_reader(None))
        return save_audit(home.audits, Audit(wanted, LABEL, wall_time(), samples, gates))
    with write_journal(home) as database:
        most = most_it_costs(advisor, settings.news_reader, book, samples)
        if limit := exceeded(advisor.budget, spent_today(database) + most):
            raise InputError(
                f"The audit might not fit in what is left of today's budget of {limit}, which a "
                "running daemon shares. Raise `advisor.budget`, or wait until 00:00 UTC."
            )
        as_of = begin_audit(home.audits, wanted, wall_time())
        budget = daily_budget(advisor, database)
        async with open_budgeted(advisor, home.artefacts, budget, reader=settings.reader) as opened:
            assert opened.reader
            asked = ModelAudit(ModelAdvisor(advisor, opened.reader.sampler), book, as_of, progress)
            try:
                ruled = audit_rubric(book) if advisor.provider == "rubric" else asked.run(samples)
                gates = await ruled
                progress("reader")
                gates += (await audit_reader(replace(opened.reader, first_sample=as_of)),)
            except NoSampleError as error:
                raise KestrelError(
                    f"The audit stopped without a result: {error}. "
                    "Run it again within a day, and it carries on from here."
                ) from None
    model, served = advisor.model or LABEL, tuple(sorted(asked.served))
    audit = Audit(wanted, model, wall_time(), samples, gates, served, opened.spent)
    return save_audit(home.audits, audit)


def require_audit(settings: Settings, home: Home, book: RuleBook) -> str:
    """Why this advisor and rubric may trade live, or InputError."""
    if audit := _passed_or_waived(settings, home, book):
        return f"passed its audit on {iso(audit.time)}"
    return one_line(f"its audit is waived: {settings.advisor.audit_waiver}")


def _passed_or_waived(settings: Settings, home: Home, book: RuleBook) -> Audit | None:
    """The audit that was passed, None where a waiver stands in for one, or InputError."""
    audit = load_audit(home.audits, subject(settings.advisor, settings.news_reader, book))
    if audit and not audit.failed:
        return audit
    if settings.advisor.audit_waiver:
        return None
    state = f"failed its audit ({', '.join(audit.failed)})" if audit else "has had no full audit"
    raise InputError(
        f"Live mode needs a passed audit, and this advisor, with this prompt and rubric, {state}. "
        "Run `kestrel advisor audit`, or give your reason for going without in "
        "`advisor.audit_waiver`."
    )


def audit_gate(
    settings: Settings, home: Home, database: Database, alerts: Alerts
) -> Callable[[RuleBook], None]:
    """Live mode's `admit`. A waiver counts only once it is in the journal."""

    def admit(book: RuleBook) -> None:
        if _passed_or_waived(settings, home, book) is None:
            reason = f"{settings.advisor.audit_waiver}"
            try:
                record_waiver(database, wall_time(), book.hash, reason)
            except JournalError as error:
                raise InputError(f"The audit's waiver could not be recorded: {error}") from None
            alerts.event(f"Trading live without a passed advisor audit: {one_line(reason)}")

    return admit

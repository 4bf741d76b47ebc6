"""Holds live mode to a passed audit of its advisor, or to a waiver that is on record."""

from collections.abc import Callable

from kestrel.advisor.audit.record import Audit, load_audit, subject
from kestrel.advisor.settings import AdvisorSettings
from kestrel.config.home import Home
from kestrel.domain.errors import InputError, JournalError
from kestrel.domain.ports import Alerts
from kestrel.domain.text import one_line
from kestrel.domain.times import iso
from kestrel.journal.advisor_state import record_waiver
from kestrel.journal.database import Database
from kestrel.rules.book import RuleBook
from kestrel.system.clock import wall_time


def require_audit(settings: AdvisorSettings, home: Home, book: RuleBook) -> str:
    """Why this advisor and rubric may trade live, or InputError."""
    if audit := _passed_or_waived(settings, home, book):
        return f"passed its audit on {iso(audit.time)}"
    return one_line(f"its audit is waived: {settings.audit_waiver}")


def _passed_or_waived(settings: AdvisorSettings, home: Home, book: RuleBook) -> Audit | None:
    """The audit that was passed, None where a waiver stands in for one, or InputError."""
    audit = load_audit(home.audits, subject(settings, book))
    if audit and not audit.failed:
        return audit
    if settings.audit_waiver:
        return None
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
        if _passed_or_waived(settings, home, book) is None:
            reason = f"{settings.audit_waiver}"
            try:
                record_waiver(database, wall_time(), book.hash, reason)
            except JournalError as error:
                raise InputError(f"The audit's waiver could not be recorded: {error}") from None
            alerts.event(f"Trading live without a passed advisor audit: {one_line(reason)}")

    return admit

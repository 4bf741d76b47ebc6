"""Opens a home's journal for writing: as its owner, or beside a daemon that may be running."""

from contextlib import closing, suppress

from kestrel.config.home import Home, HomeInUseError, lock_home
from kestrel.domain.ports import Alerts
from kestrel.journal.database import Access, Database, OutdatedJournalError
from kestrel.journal.journal import Journal
from kestrel.publiclog.keys import load_signer


def home_journal(home: Home, database: Database, mode: str, alerts: Alerts) -> Journal:
    """The journal that signs and writes the home's public log. The caller holds the home's lock."""
    sign = load_signer(home.signing_key, home.public_key)
    return Journal(database, home.public_log, mode, sign, alerts)


def write_journal(home: Home) -> "closing[Database]":
    """Open it for a command. It is migrated first, unless a daemon is running on it."""
    home.prepare()
    try:
        return closing(Database(home.journal, access=Access.WRITER))
    except OutdatedJournalError:
        with suppress(HomeInUseError), lock_home(home, 0):
            return closing(Database(home.journal))
        raise

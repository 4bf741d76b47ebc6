"""Opens a home's journal for a command that writes to it, with or without a daemon running."""

from contextlib import closing, suppress

from kestrel.config.home import Home, HomeInUseError, lock_home
from kestrel.journal.database import Access, Database


def write_journal(home: Home) -> "closing[Database]":
    """An older release's is migrated first, unless a daemon is running on it."""
    home.prepare()
    database = Database(home.journal, access=Access.WRITER)
    if database.outdated:
        with suppress(HomeInUseError), lock_home(home, 0):
            database.close()
            database = Database(home.journal)
    return closing(database)

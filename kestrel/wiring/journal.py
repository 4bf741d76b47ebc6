"""Opens a home's journal for writing: as its owner, or beside a daemon that may be running."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress

from kestrel.config.home import Home, HomeInUseError, lock_home
from kestrel.domain.ports import Alerts
from kestrel.domain.trade import Trade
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


@contextmanager
def memory_journal(trades: Iterable[Trade], alerts: Alerts) -> Iterator[Journal]:
    """A journal of these trades alone that stores nothing, for a broker without the home's."""
    with closing(Database(None)) as database:
        journal = Journal(database, None, "", None, alerts)
        for trade in trades:
            journal.add_trade(trade)
        yield journal

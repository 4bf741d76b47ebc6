"""Wires the feed and the export to a home. They read its public log, `feed` block and rules."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kestrel.config.home import Home
from kestrel.publiclog.settings import FeedSettings
from kestrel.rules.book import RuleBook
from kestrel.system.clock import wall_time
from kestrel.web.feed.index import LogIndex
from kestrel.web.feed.server import serving
from kestrel.web.feed.terms import CurrentTerms, Terms
from kestrel.web.server import listen_near


def open_index(
    home: Home,
    warn: Callable[[str], None],
    log: Path | None = None,
    now: Callable[[], int] = wall_time,
) -> LogIndex:
    log = log or home.public_log
    return LogIndex(log, CurrentTerms(home, log, warn), now, warn)


@contextmanager
def demo_page(home: Home, port: int, book: RuleBook, warn: Callable[[str], None]) -> Iterator[str]:
    """Serves the home's log on loopback with no delay, on another port if `port` is taken."""
    terms = Terms((FeedSettings(),), book)
    listener = listen_near(terms.feed.host, port)
    with serving(LogIndex(home.public_log, lambda: terms, wall_time, warn), listener) as address:
        yield address

"""Opens a home's public log for publishing, and serves the feed while a block runs."""

import socket
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from threading import Event

from kestrel.config.home import Home
from kestrel.publiclog.settings import FeedSettings
from kestrel.rules.book import RuleBook
from kestrel.system.clock import wall_time
from kestrel.system.network import listen_near
from kestrel.web.feed.app import MOST_FOLLOWERS, feed_app
from kestrel.web.feed.index import LogIndex
from kestrel.web.feed.terms import CurrentTerms, Terms
from kestrel.web.server import serve


@contextmanager
def serving(
    index: LogIndex, listener: socket.socket, most_followers: int = MOST_FOLLOWERS
) -> Iterator[str]:
    """Gives the feed's address. The index and the socket are closed at the end."""
    ending = Event()
    app = feed_app(index, ending, most_followers)
    with listener, closing(index):
        index.refresh()
        with serve(app, listener, 2 * MOST_FOLLOWERS) as address:
            try:
                yield address
            finally:
                ending.set()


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

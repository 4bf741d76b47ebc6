"""Serves the feed for as long as a block runs."""

import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from threading import Event

from kestrel.web.feed.app import MOST_FOLLOWERS, feed_app
from kestrel.web.feed.index import LogIndex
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

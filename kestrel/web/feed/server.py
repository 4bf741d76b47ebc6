"""Serves the feed from a thread of its own, so that the caller keeps its signals and its loop."""

import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from threading import Event, Thread

import uvicorn

from kestrel.domain.errors import InputError
from kestrel.web.feed.app import MOST_FOLLOWERS, feed_app
from kestrel.web.feed.index import LogIndex


def listen(host: str, port: int) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            host, port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP
        )[0]
        bound = socket.create_server(address[:2], family=family, backlog=512)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise InputError(
            f"cannot listen on {host}:{port}: {cause}. Set another feed.host or feed.port"
        ) from None
    # asyncio turns off Nagle's delay, 40 ms a reply, only on sockets that say they are TCP.
    return socket.socket(family, kind, protocol, bound.detach())


@contextmanager
def serving(
    index: LogIndex, listener: socket.socket, most_followers: int = MOST_FOLLOWERS
) -> Iterator[str]:
    """Gives the feed's address. The index and the socket are closed at the end."""
    ending = Event()
    config = uvicorn.Config(
        feed_app(index, ending, most_followers),
        loop="asyncio",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        server_header=False,
        limit_concurrency=2 * MOST_FOLLOWERS,
        timeout_graceful_shutdown=3,
    )
    server = uvicorn.Server(config)
    host, port = listener.getsockname()[:2]
    thread = Thread(target=server.run, args=([listener],), name="feed", daemon=True)
    with listener, closing(index):
        index.refresh()
        thread.start()
        try:
            yield f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
        finally:
            ending.set()
            server.should_exit = True
            thread.join()

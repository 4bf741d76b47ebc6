"""Serves an app from a thread of its own, so that the caller keeps its signals and its loop."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Thread

import uvicorn
from starlette.types import ASGIApp

from kestrel.domain.errors import InputError


def listen(host: str, port: int, settings: str = "feed.host or feed.port") -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            host, port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP
        )[0]
        bound = socket.create_server(address[:2], family=family, backlog=512)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise InputError(
            f"cannot listen on {host}:{port}: {cause}. Set another {settings}"
        ) from None
    # asyncio turns off Nagle's delay, 40 ms a reply, only on sockets that say they are TCP.
    return socket.socket(family, kind, protocol, bound.detach())


def listen_near(host: str, port: int) -> socket.socket:
    """On a free port, if `port` is taken."""
    try:
        return listen(host, port)
    except InputError:
        return listen(host, 0)


@contextmanager
def serve(app: ASGIApp, listener: socket.socket, most_connections: int) -> Iterator[str]:
    """Gives the app's address."""
    config = uvicorn.Config(
        app,
        loop="asyncio",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        server_header=False,
        limit_concurrency=most_connections,
        timeout_graceful_shutdown=3,
    )
    server = uvicorn.Server(config)
    host, port = listener.getsockname()[:2]
    thread = Thread(target=server.run, args=([listener],), name="web", daemon=True)
    thread.start()
    try:
        yield f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
    finally:
        server.should_exit = True
        thread.join()

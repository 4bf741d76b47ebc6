"""The one HTTP stack. An app is served from a thread of its own, so the caller keeps its loop."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Thread

import uvicorn
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

_PATIENCE_SECONDS = 10
"""For a request's head, and again for its body."""


class _Impatient(H11Protocol):
    """Closes a connection that sends no request. Uvicorn would keep it for ever."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.loop.call_later(_PATIENCE_SECONDS, lambda: None if self.cycle else transport.close())


async def bounded_body(request: Request, most: int) -> bytes:
    """Raises HTTPException for a body of over `most` bytes, or one that is cut short."""
    body, too_long = b"", HTTPException(413, f"A body may have {most:,} bytes at most.")
    if float(request.headers.get("Content-Length", 0)) > most:
        raise too_long
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            async for chunk in request.stream():
                if len(body := body + chunk) > most:
                    raise too_long
    except (ClientDisconnect, TimeoutError):
        raise HTTPException(400, "The body was cut short, so nothing was done.") from None
    return body


@contextmanager
def serve(app: ASGIApp, listener: socket.socket, most_connections: int) -> Iterator[str]:
    """Serve the app while the block runs. Gives its address, and closes the socket at the end."""
    config = uvicorn.Config(
        app,
        loop="asyncio",
        http=_Impatient,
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
        listener.close()

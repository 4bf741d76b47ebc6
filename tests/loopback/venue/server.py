"""HTTP by hand, since a well-behaved server cannot hang up half-way through a reply."""

import asyncio
import contextlib
from dataclasses import dataclass
from http import HTTPStatus

from tests.loopback.venue.wire import Reply, Request


@dataclass
class Delivery:
    """With no reply, the connection drops. A `delay` of None lasts until the client gives up."""

    reply: Reply | None
    delay: float | None = 0
    cut: bool = False


class Server:
    def __init__(self, answer):
        self._answer, self._talks = answer, {}

    async def start(self, listener):
        self._server = await asyncio.start_server(self._talk, sock=listener)

    async def stop(self):
        self._server.close()
        await asyncio.sleep(0)
        for writer in self._talks.values():
            writer.transport.abort()
        await asyncio.gather(*self._talks)

    async def _talk(self, reader, writer):
        self._talks[asyncio.current_task()] = writer
        try:
            with contextlib.suppress(EOFError, ConnectionError, asyncio.CancelledError):
                while await self._serve(reader, writer):
                    pass
        finally:
            writer.close()
            del self._talks[asyncio.current_task()]

    async def _serve(self, reader, writer):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        pairs = (line.partition(":") for line in lines)
        headers = {name.lower(): value.strip() for name, _, value in pairs}
        body = await reader.readexactly(int(headers.get("content-length", 0)))
        method, target, _ = first.split()
        try:
            request = Request(method, target, headers, body.decode())
        except (ValueError, TypeError):
            writer.write(_bytes(Reply(400, b"the body is not well formed"), cut=False))
            return False
        delivery = self._answer(request)
        if delivery.delay != 0:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(delivery.delay):
                    await reader.read()
                return False
        if delivery.reply is None:
            return False
        writer.write(_bytes(delivery.reply, delivery.cut))
        return not delivery.cut and headers.get("connection") != "close"


def _bytes(reply, cut):
    kind = "text/html" if reply.body.startswith(b"<") else "application/json"
    headers = {"Content-Type": kind, "Content-Length": len(reply.body), **reply.headers}
    lines = [f"HTTP/1.1 {reply.status} {HTTPStatus(reply.status).phrase}"]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    body = reply.body[: len(reply.body) // 2] if cut else reply.body
    return "\r\n".join([*lines, "", ""]).encode() + body

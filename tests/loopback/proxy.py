"""An HTTP and SOCKS 5 proxy that takes every connection to one port of loopback."""

import asyncio
import re
from contextlib import asynccontextmanager, suppress


@asynccontextmanager
async def proxy_to(port):
    """Yields its own port, and the list of the hosts that it was asked for."""

    async def serve(reader, writer):
        with suppress(OSError, asyncio.IncompleteReadError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            socks = (first := await reader.readexactly(1)) == b"\x05"
            if socks:
                hosts.append(await _socks_greeting(reader, writer))
            await asyncio.gather(
                pipe(reader, far_writer, b"" if socks else first), pipe(far_reader, writer)
            )

    async def pipe(reader, writer, start=b""):
        try:
            while data := start + await reader.read(1 << 16):
                if line := re.match(rb"([A-Z]+ )http://([^/:]+)[^/]*", data):
                    hosts.append(line[2].decode())
                    data = line[1] + data[line.end() :]
                writer.write(data)
                start = b""
        finally:
            writer.close()

    hosts = []
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield server.sockets[0].getsockname()[1], hosts


async def _socks_greeting(reader, writer):
    await reader.readexactly((await reader.readexactly(1))[0])
    writer.write(b"\x05\x00")
    *_, length = await reader.readexactly(5)
    host = (await reader.readexactly(length + 2))[:-2]
    writer.write(b"\x05\x00\x00\x01" + bytes(6))
    return host.decode()

"""Fetches and parses one address in a process of its own, which is killed when its time is up.

A thread could not be stopped, and would share the daemon's memory and interpreter lock. No error
quotes the address, which may hold a token.
"""

import asyncio
import json
import os
import resource
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from kestrel.context.sources.replies import Row, UnreadableError, rows_of
from kestrel.domain.errors import KestrelError

MAX_BYTES = 10_000_000
_MAX_MEMORY = 1 << 30
_MOST_REDIRECTS = 5
_PASSED_ON = ("_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR", "PYTHONPATH", "LD_LIBRARY_PATH")
_START = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from kestrel.context.sources.fetch import main; main()"
)
_VALIDATORS = {"etag": "If-None-Match", "last-modified": "If-Modified-Since"}


class SourceError(KestrelError):
    pass


@dataclass(frozen=True, slots=True)
class Request:
    url: str
    kind: str
    """news, number, stablecoin_supply or fear_greed."""
    path: str = ""
    headers: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Reply:
    rows: list[Row] | None
    """None where nothing has changed."""
    conditions: dict[str, str] = field(default_factory=dict)
    """Headers that ask for the next reply only if it differs."""


async def fetch(request: Request, seconds: float) -> Reply:
    """Raises SourceError. The process is given none of the daemon's secrets."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-c", _START, str(Path(__file__).parents[3])),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        env={name: text for name, text in os.environ.items() if name.upper().endswith(_PASSED_ON)},
    )
    try:
        async with asyncio.timeout(seconds):
            output, _ = await process.communicate(json.dumps([asdict(request), seconds]).encode())
    except TimeoutError:
        raise SourceError(f"it gave no whole answer within {seconds:g} s") from None
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    if process.returncode:
        raise SourceError("its reply could not be parsed")
    answer = json.loads(output)
    if isinstance(answer, str):
        raise SourceError(answer)
    return Reply(**answer)


def main() -> None:
    import signal

    request, seconds = json.load(sys.stdin)
    # So that it ends even if the daemon is killed.
    signal.alarm(int(seconds) + 2)
    # systemd's filter of system calls may refuse both.
    with suppress(OSError, ValueError):
        os.nice(5)
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY, _MAX_MEMORY))
    try:
        json.dump(asdict(_read(Request(**request), seconds)), sys.stdout)
    except UnreadableError as error:
        json.dump(str(error), sys.stdout)


def _read(request: Request, seconds: float) -> Reply:
    import httpx

    headers = {"User-Agent": "Kestrel", "Accept-Encoding": "gzip"} | request.headers
    try:
        with httpx.Client(headers=headers, timeout=seconds) as client:
            reply = client.send(client.build_request("GET", request.url), stream=True)
            # httpx would read all of a redirect's body, however long.
            for _ in range(_MOST_REDIRECTS):
                onward = reply.next_request
                if onward is None or onward.url.scheme not in ("https", reply.url.scheme):
                    break
                reply.close()
                reply = client.send(onward, stream=True)
            if reply.status_code == httpx.codes.NOT_MODIFIED:
                return Reply(None)
            if reply.status_code != httpx.codes.OK:
                raise UnreadableError(f"it answered HTTP {reply.status_code}")
            if "," in reply.headers.get("content-encoding", ""):
                raise UnreadableError("its reply is compressed more than once")
            body = bytearray()
            for chunk in reply.iter_bytes():
                body += chunk
                if len(body) > MAX_BYTES:
                    raise UnreadableError(f"its reply is over {MAX_BYTES // 1_000_000} MB")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise UnreadableError(f"it gave no answer ({type(error).__name__})") from None
    given = {ask: reply.headers.get(name, "") for name, ask in _VALIDATORS.items()}
    conditions = {ask: text for ask, text in given.items() if text and text.isascii()}
    content_type = reply.headers.get("content-type", "")
    return Reply(rows_of(request.kind, bytes(body), content_type, request.path), conditions)

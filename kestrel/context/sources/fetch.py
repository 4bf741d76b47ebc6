"""Fetches and parses one address in a process of its own, which is killed when its time is up.

A thread could not be stopped, and would share the daemon's memory and interpreter lock. No error
quotes the address, which may hold a token.
"""

import asyncio
import calendar
import html
import io
import json
import os
import re
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from kestrel.domain.errors import KestrelError

Row = tuple[int | None, Any]
"""When it says that it is from, if it says, and a title or a number."""
MOST_ITEMS = 200
_LONGEST_TITLE = 1200
_MOST_DAYS = 5000
MAX_BYTES = 10_000_000
_MAX_MEMORY = 1 << 30
_MOST_REDIRECTS = 5
_PASSED_ON = ("_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR", "PYTHONPATH", "LD_LIBRARY_PATH")
_START = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from kestrel.context.sources.fetch import main; main()"
)
_VALIDATORS = {"etag": "If-None-Match", "last-modified": "If-Modified-Since"}


class UnreadableError(Exception):
    """Says what is wrong with a reply, and quotes none of it."""


def rows_of(kind: str, body: bytes, content_type: str, path: str) -> list[Row]:
    try:
        if kind == "news":
            return _news(body, content_type)
        reply = json.loads(body)
        if kind == "number":
            return [(None, _number(_follow(reply, path)))]
        days = _stablecoins(reply) if kind == "stablecoin_supply" else _fear_greed(reply)
        return list(sorted(days)[-_MOST_DAYS:])
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError):
        raise UnreadableError("its reply is not JSON") from None
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        raise UnreadableError("its reply has an unexpected shape") from None


def _news(body: bytes, content_type: str) -> list[Row]:
    is_json = body.lstrip().startswith((b"{", b"["))
    items = _announcements(json.loads(body)) if is_json else _feed(body, content_type)
    rows = [(time, title[:_LONGEST_TITLE]) for time, title in items if title.strip()]
    return sorted(rows, key=lambda row: -(row[0] or 2**62))[:MOST_ITEMS]


def _feed(body: bytes, content_type: str) -> Iterator[Row]:
    import feedparser

    # Given bytes, it would first try them as a file's name.
    feed = feedparser.parse(
        io.BytesIO(body),
        response_headers={"content-type": content_type},
        resolve_relative_uris=False,
    )
    if not feed.get("version"):
        raise UnreadableError("its reply is no RSS or Atom feed, and no list of announcements")
    for entry in feed.entries:
        text = entry.get("title_detail") or entry.get("summary_detail") or {}
        title = text.get("value", "")[: 8 * _LONGEST_TITLE]
        if text.get("type") != "text/plain":
            title = html.unescape(re.sub(r"<[^<>]*>", "", title))
        date = entry.get("published_parsed") or entry.get("updated_parsed")
        yield calendar.timegm(date) * 1000 if date else None, title


def _announcements(reply: Any) -> Iterator[Row]:
    """Read Bybit's, OKX's or Binance's list. Bybit's `dateTimestamp` is the least reliable date."""
    if "retCode" in reply:
        items = reply["result"]["list"]
    elif isinstance(reply["data"], list):
        items = reply["data"][0]["details"]
    else:
        items = [item for catalog in reply["data"]["catalogs"] for item in catalog["articles"]]
    for item in items:
        dates = map(item.get, ("publishTime", "pTime", "releaseDate", "dateTimestamp"))
        yield next((int(date) for date in dates if date), None), str(item["title"] or "")


def _stablecoins(reply: Any) -> Iterator[tuple[int, float]]:
    for day in reply:
        if in_dollars := day.get("totalCirculatingUSD"):
            yield int(day["date"]) * 1000, sum(map(_number, in_dollars.values()))


def _fear_greed(reply: Any) -> Iterator[tuple[int, float]]:
    for day in reply["data"]:
        if not 0 <= (value := _number(day["value"])) <= 100:
            raise UnreadableError("its index is not between 0 and 100")
        yield int(day["timestamp"]) * 1000, value


def _follow(reply: Any, path: str) -> Any:
    for key in filter(None, path.split(".")):
        try:
            reply = reply[int(key) if isinstance(reply, list) else key]
        except (LookupError, TypeError, ValueError):
            raise UnreadableError(f"its reply has no {key!r} where `path` looks for it") from None
    return reply


def _number(value: Any) -> float:
    try:
        return float(str(value))
    except ValueError:
        raise UnreadableError("its reply has no number where one should be") from None


class SourceError(KestrelError):
    pass


@dataclass(frozen=True, slots=True)
class SourceRequest:
    url: str
    kind: str
    """news, number, stablecoin_supply or fear_greed."""
    path: str = ""
    headers: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class SourceReply:
    rows: list[Row] | None
    """None where nothing has changed."""
    conditions: dict[str, str] = field(default_factory=dict)
    """Headers that ask for the next reply only if it differs."""


async def fetch(request: SourceRequest, seconds: float) -> SourceReply:
    """Read a source in a process that gets none of the daemon's secrets. Raises SourceError."""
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
    return SourceReply(**answer)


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
        json.dump(asdict(_read(SourceRequest(**request), seconds)), sys.stdout)
    except UnreadableError as error:
        json.dump(str(error), sys.stdout)


def _read(request: SourceRequest, seconds: float) -> SourceReply:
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
                return SourceReply(None)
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
    return SourceReply(rows_of(request.kind, bytes(body), content_type, request.path), conditions)

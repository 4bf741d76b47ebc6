"""Opens a public log, its key and its stamps, from a file or over HTTP, however saved."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urljoin, urlsplit

from kestrel.domain.errors import InputError
from kestrel.domain.text import one_line
from kestrel.publiclog.chain import MAX_LINE
from kestrel.system.network import require_usable_proxies
from kestrel.system.text import decode

if TYPE_CHECKING:
    import httpx

LOG_NAME, KEY_NAME, STAMPS_NAME = "decisions.jsonl", "decisions.pub", "decisions.stamps"

Opened = tuple[Iterator[str], str | None]
"""A log's lines, and the key that was found beside it."""

_CHUNK = 1 << 16
# Windows PowerShell saves what it downloads as UTF-16. Latin-1 lets damage reach the checks.
_ENCODINGS = ("utf_8", "utf_16", "latin_1")


def open_log(source: str | Path, with_key: bool) -> AbstractContextManager[Opened]:
    if _is_address(source):
        return _download(str(source), with_key)
    return _open_file(_log_file(source), with_key)


def open_stamps(source: str | Path) -> AbstractContextManager[Iterator[str]]:
    """The lines of the stamps beside a log: none, where it has no such file."""
    return _open_beside(source, STAMPS_NAME)


def read_held_notice(source: str | Path, digest: str) -> str:
    """What the site says of a record that it has withdrawn behind a longer delay, if anything."""
    with suppress(InputError), _open_beside(source, held_name(digest)) as lines:
        return next(lines, "")
    return ""


def held_name(digest: str) -> str:
    """Where a withdrawn record's notice is. Only one who has seen the record can ask for it."""
    return f"held/{digest}.json"


@contextmanager
def _open_beside(source: str | Path, name: str) -> Iterator[Iterator[str]]:
    if _is_address(source):
        with _client(str(source)) as client:
            url = urljoin(_log_address(str(source)), name)
            with client.stream("GET", url) as reply:
                # Some static hosts answer 403 for a file that is not there.
                absent = reply.status_code in (403, 404)
                chunks = iter(()) if absent else reply.raise_for_status().iter_bytes(_CHUNK)
                yield _text_lines(chunks, url)
        return
    log = _log_file(source)
    places = (log.parent / name.replace("decisions", log.stem), log.parent / name)
    if path := next((path for path in places if path.exists()), None):
        with _open_file(path, with_key=False) as (lines, _):
            yield lines
    else:
        yield iter(())


def read_key(key: str | Path) -> str:
    """A public key in hex, from that text itself or from a file that holds it."""
    if isinstance(key, str) and re.fullmatch(r"[0-9a-fA-F]{64}", key.strip()):
        return key.strip().lower()
    try:
        with Path(key).expanduser().open("rb") as file:
            return _key_in(file.read(_CHUNK), key)
    except OSError as error:
        raise InputError(
            f"the key {str(key)!r} is neither 64 hex digits nor a readable file: {error.strerror}"
        ) from None


def _is_address(source: str | Path) -> bool:
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def _log_file(source: str | Path) -> Path:
    path = Path(source).expanduser()
    if not path.is_dir():
        return path
    return path / LOG_NAME if (path / LOG_NAME).exists() else path / "logs" / LOG_NAME


@contextmanager
def _open_file(path: Path, with_key: bool) -> Iterator[Opened]:
    keys = (path.with_suffix(".pub"), path.with_name(KEY_NAME)) if with_key else ()
    key = next((read_key(beside) for beside in keys if beside.exists()), None)
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            yield _text_lines(iter(lambda: file.read(_CHUNK), b""), path), key
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"cannot read {path}: {getattr(error, 'strerror', None) or error}. "
            f"Give the path of a {LOG_NAME}, or a feed's address with its http:// or https://"
        ) from None


@contextmanager
def _download(address: str, with_key: bool) -> Iterator[Opened]:
    with _client(address) as client:
        url, key = _log_address(address), None
        if with_key:
            with client.stream("GET", urljoin(url, KEY_NAME)) as reply:
                if reply.status_code != 404:
                    start = next(reply.raise_for_status().iter_bytes(_CHUNK), b"")
                    key = _key_in(start, reply.url)
        with client.stream("GET", url) as reply:
            yield _text_lines(reply.raise_for_status().iter_bytes(_CHUNK), url), key


@contextmanager
def _client(address: str) -> Iterator["httpx.Client"]:
    import httpx

    require_usable_proxies()
    try:
        with httpx.Client(follow_redirects=True, timeout=30) as client:
            yield client
    except httpx.HTTPStatusError as error:
        reply = error.response
        fix = "try again later" if reply.is_server_error else "give a feed's front page"
        raise InputError(f"{error.request.url} answered {reply.status_code}: {fix}") from None
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise InputError(f"cannot read {address}: {one_line(str(error) or repr(error))}") from None


def _log_address(address: str) -> str:
    """Any page of a feed leads to its log."""
    parts = urlsplit(address)
    path = parts.path
    if not path.endswith(".jsonl"):
        page = r"/(d/[0-9]+(\.[a-z.]+)?|(list/)?[^/]*\.(html|atom|json))?$"
        path = f"{re.sub(page, '', path)}/{LOG_NAME}"
    return parts._replace(path=path, query="", fragment="").geturl()


def _key_in(content: bytes, origin: object) -> str:
    text = decode(content, origin, _ENCODINGS).text.strip().lower()
    if not re.fullmatch(r"[0-9a-f]{64}", text):
        raise InputError(f"{origin} is not a public key, which is 64 hex digits: pin one by --key")
    return text


def _text_lines(chunks: Iterator[bytes], origin: object) -> Iterator[str]:
    """Lines of bounded length. A byte that cannot be decoded spoils only its own record."""
    stream = io.BufferedReader(_Chunks(chunks), _CHUNK)
    start = stream.peek()
    if re.match(rb'(?i)\s*(<!doctype|<html|<\?xml|\{"total":|\[\s*\{)', start):
        raise InputError(
            f"{origin} is a web page or a JSON list, not a log with one record a line: "
            f"save the feed's {LOG_NAME} instead"
        )
    encoding = decode(start[:4], origin, _ENCODINGS).encoding
    text = io.TextIOWrapper(
        stream, "utf-16" if encoding == "utf_16" else "utf-8-sig", errors="surrogateescape"
    )
    try:
        yield from iter(lambda: text.readline(MAX_LINE), "")
    except UnicodeError:
        raise InputError(f"{origin} is broken {text.encoding}: save it again as UTF-8") from None


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._left = chunks, b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._left or next(self._chunks, b"")
        size = min(len(chunk), len(buffer))
        buffer[:size], self._left = chunk[:size], chunk[size:]
        return size

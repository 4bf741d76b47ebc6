"""Opens a public log and its key, from a file or over HTTP, however the copy was saved."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit

from kestrel.domain.errors import InputError
from kestrel.domain.text import one_line
from kestrel.publiclog.chain import MAX_LINE
from kestrel.system.text import decode

LOG_NAME, KEY_NAME = "decisions.jsonl", "decisions.pub"

Opened = tuple[Iterator[str], str | None]
"""A log's lines, and the key that was found beside it."""

_CHUNK = 1 << 16
# Windows PowerShell saves what it downloads as UTF-16. Latin-1 lets damage reach the checks.
_ENCODINGS = ("utf_8", "utf_16", "latin_1")


def open_log(source: str | Path, with_key: bool) -> AbstractContextManager[Opened]:
    if isinstance(source, str) and source.lower().startswith(("http://", "https://")):
        return _download(source, with_key)
    return _open_file(Path(source).expanduser(), with_key)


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


@contextmanager
def _open_file(path: Path, with_key: bool) -> Iterator[Opened]:
    if path.is_dir():
        path = path / LOG_NAME if (path / LOG_NAME).exists() else path / "logs" / LOG_NAME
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
    import httpx

    try:
        url, key = _log_address(address), None
        with httpx.Client(follow_redirects=True, timeout=30) as client:
            if with_key:
                with client.stream("GET", urljoin(url, KEY_NAME)) as reply:
                    if reply.status_code != httpx.codes.NOT_FOUND:
                        start = next(reply.raise_for_status().iter_bytes(_CHUNK), b"")
                        key = _key_in(start, reply.url)
            with client.stream("GET", url) as reply:
                yield _text_lines(reply.raise_for_status().iter_bytes(_CHUNK), url), key
    except httpx.HTTPStatusError as error:
        raise InputError(
            f"{error.request.url} answered {error.response.status_code}: "
            "give the address of a feed's front page"
        ) from None
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise InputError(f"cannot read {address}: {one_line(str(error) or repr(error))}") from None


def _log_address(address: str) -> str:
    """Any page of a feed leads to its log."""
    parts = urlsplit(address)
    path = parts.path
    if not path.endswith(".jsonl"):
        page = r"/(d/[0-9]+(\.html)?|(list/)?[^/]*\.(html|atom|json))?$"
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

"""Opens a public log, its key and its stamps, from a file or over HTTP, however saved."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit

from kestrel.domain.errors import InputError
from kestrel.domain.text import one_line
from kestrel.publiclog.chain import MAX_LINE
from kestrel.system.network import require_usable_proxies
from kestrel.system.text import decode

LOG_NAME, KEY_NAME, STAMPS_NAME = "decisions.jsonl", "decisions.pub", "decisions.stamps"

_Stream = io.BufferedReader | gzip.GzipFile

_CHUNK = 1 << 16
# Windows PowerShell saves what it downloads as UTF-16. Latin-1 lets damage reach the checks.
_ENCODINGS = ("utf_8", "utf_16", "latin_1")


@contextmanager
def open_lines(source: str | Path, name: str = LOG_NAME) -> Iterator[Iterator[str]]:
    """The lines of the log, or of a file beside it: none, where there is no such file."""
    place = _locate(source, name)
    with _open(place, required=name == LOG_NAME) as stream:
        yield _text_lines(stream, place) if stream else iter(())


def key_beside(source: str | Path) -> str | None:
    place = _locate(source, KEY_NAME)
    with _open(place, required=False) as stream:
        return _key_in(stream.read(_CHUNK), place) if stream else None


def first_line(source: str | Path, name: str) -> str:
    """Of a file beside the log. Empty where it cannot be read."""
    with suppress(InputError), open_lines(source, name) as lines:
        return next((line for line in lines if line.strip()), "")
    return ""


def held_name(digest: str) -> str:
    """Where a withdrawn record's notice is. Only one who has seen the record can ask for it."""
    return f"held/{digest}.json"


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


def _locate(source: str | Path, name: str) -> str | Path:
    """The address or the path of the log, or of a file beside it."""
    if isinstance(source, str) and source.lower().startswith(("http://", "https://")):
        address = _log_address(source)
        return address if name == LOG_NAME else urljoin(address, name)
    log = Path(source).expanduser()
    if log.is_dir():
        log = log / LOG_NAME if (log / LOG_NAME).exists() else log / "logs" / LOG_NAME
    if name == LOG_NAME:
        return log
    renamed = log.parent / name.replace("decisions", log.stem)
    return renamed if renamed.exists() else log.parent / name


def _log_address(address: str) -> str:
    """Any page of a feed leads to its log."""
    try:
        parts = urlsplit(address)
    except ValueError as error:
        raise InputError(f"cannot read {one_line(address)}: {error}") from None
    path = parts.path
    if not path.endswith(".jsonl"):
        page = r"/(d/[0-9]+(\.[a-z.]+)?|(list/)?[^/]*\.(html|atom|json))?$"
        path = f"{re.sub(page, '', path)}/{LOG_NAME}"
    return parts._replace(path=path, query="", fragment="").geturl()


def _open(place: str | Path, required: bool) -> AbstractContextManager[_Stream | None]:
    if isinstance(place, str):
        return _download(place, required)
    return _open_file(place) if required or place.exists() else nullcontext()


@contextmanager
def _open_file(path: Path) -> Iterator[_Stream]:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            yield file
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"cannot read {path}: {getattr(error, 'strerror', None) or error}. "
            f"Give the path of a {LOG_NAME}, or a feed's address with its http:// or https://"
        ) from None


@contextmanager
def _download(url: str, required: bool) -> Iterator[_Stream | None]:
    import httpx

    require_usable_proxies()
    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=30) as reply:
            if reply.is_success:
                yield io.BufferedReader(_Chunks(reply.iter_bytes(_CHUNK)), _CHUNK)
            # Some static hosts answer 403 for a file that is not there.
            elif reply.status_code in (403, 404) and not required:
                yield None
            else:
                fix = "try again later" if reply.is_server_error else "give a feed's front page"
                raise InputError(f"{reply.url} answered {reply.status_code}: {fix}")
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise InputError(f"cannot read {url}: {one_line(str(error) or repr(error))}") from None


def _key_in(content: bytes, origin: object) -> str:
    text = decode(content, origin, _ENCODINGS).text.strip().lower()
    if not re.fullmatch(r"[0-9a-f]{64}", text):
        raise InputError(f"{origin} is not a public key, which is 64 hex digits: pin one by --key")
    return text


def _text_lines(stream: _Stream, origin: object) -> Iterator[str]:
    """Lines of bounded length. A byte that cannot be decoded spoils only its own record."""
    start = stream.peek(_CHUNK)
    if re.match(rb'(?i)\s*(<!doctype|<html|<\?xml|\{"total":|\[\s*\{)', start):
        raise InputError(
            f"{origin} is a web page or a JSON list, not a log with one record a line: "
            f"save the feed's {LOG_NAME} instead"
        )
    wide = decode(start[:4], origin, _ENCODINGS).encoding == "utf_16"
    with io.TextIOWrapper(stream, "utf-16" if wide else "utf-8-sig", "surrogateescape") as text:
        try:
            yield from iter(lambda: text.readline(MAX_LINE), "")
        except UnicodeError:
            cause = f"{origin} is broken {text.encoding}"
            raise InputError(f"{cause}: save it again as UTF-8") from None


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

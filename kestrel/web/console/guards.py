"""Who may use the console: its token, its sessions, and the Host and the Origin of a request.

The token is 192 random bits in state/console.token, which only its owner can read.
"""

import math
import re
import secrets
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from threading import Lock

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from kestrel.config.home import Home
from kestrel.domain.errors import InputError
from kestrel.domain.text import counted
from kestrel.domain.times import HOUR, SECOND
from kestrel.system.files import write_whole

_SHORTEST = 32
SESSION_LIFE = 12 * HOUR
FREE_GUESSES = 3
_LONGEST_WAIT = 60 * SECOND
_MOST_SESSIONS = 20
# Any port, as an SSH tunnel may end on another.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?")


def ensure_token(home: Home, renew: bool = False) -> str:
    """Makes one where there is none."""
    home.prepare()
    if renew or not home.console_token.exists():
        token = f"{secrets.token_urlsafe(24)}\n".encode()
        write_whole(home.console_token, token, 0o600, shared=True, overwrite=renew)
    return read_token(home)


def read_token(home: Home) -> str:
    path, fix = home.console_token, "`kestrel console --new-token` makes another"
    try:
        token, mode = path.read_text("utf-8-sig", "replace").strip(), path.stat().st_mode
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}): {fix}") from None
    if mode & 0o077:
        raise InputError(f"{path} is open to other users: {fix}")
    if len(token) < _SHORTEST or not (token.isascii() and token.isprintable()):
        raise InputError(f"{path} must hold a line of {_SHORTEST} ASCII characters or more: {fix}")
    return token


def same(given: str, right: str) -> bool:
    """Compare two secrets in constant time."""
    return secrets.compare_digest(given.encode(errors="replace"), right.encode())


def check_host(headers: Headers, hosts: Collection[str]) -> None:
    """A site whose name has been pointed at 127.0.0.1 still sends that name."""
    host = headers.get("Host", "").lower()
    if not (_LOOPBACK.fullmatch(host) or host in hosts):
        raise HTTPException(
            403, "The console does not answer to this name. A proxy's belongs in console.hosts."
        )


def check_origin(headers: Headers, hosts: Collection[str], changes: bool) -> None:
    """A request that `changes` something must say that it comes from the console's own page."""
    host, origin = headers.get("Host", "").lower(), headers.get("Origin")
    own = {f"https://{name}" for name in hosts}
    if _LOOPBACK.fullmatch(host):
        own.add(f"http://{host}")
    # Another site may link here, but may not fetch or embed anything.
    foreign = headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    embedded = foreign and headers.get("Sec-Fetch-Dest") != "document"
    if embedded or ((changes or origin) and origin not in own):
        raise HTTPException(
            403,
            "This request did not come from the console's own page, so nothing was done. "
            "Behind a proxy, use HTTPS and put its name in console.hosts.",
        )


@dataclass(frozen=True, slots=True)
class Session:
    token: str = field(repr=False)
    began: int
    key: str = field(default_factory=secrets.token_urlsafe, repr=False)
    """Its cookie."""
    area: str = field(default_factory=lambda: secrets.token_urlsafe(12), repr=False)
    """Its pages are under /s/AREA/, and its cookie is for that path alone. A browser sends a
    host's cookies to every port, but no other server can learn the path."""
    form_key: str = field(default_factory=secrets.token_urlsafe, repr=False)
    """Every form carries it, and no other site can read it."""

    @property
    def root(self) -> str:
        return f"/s/{self.area}/"


class Sessions:
    """Who is signed in. It is kept in memory, so a restart signs everyone out."""

    def __init__(self, token: Callable[[], str], now: Callable[[], int]) -> None:
        self._token, self._now, self._lock = token, now, Lock()
        self._sessions: dict[str, Session] = {}
        self._wrong = self._last_wrong = 0

    def sign_in(self, given: str) -> Session:
        """Wrong guesses are counted together, as on loopback all come from one address."""
        with self._lock:
            now, token, over = self._now(), self._token(), self._wrong - FREE_GUESSES
            wait = min(SECOND * 2 ** min(over, 10), _LONGEST_WAIT) if over >= 0 else 0
            if 0 <= now - self._last_wrong < wait:
                seconds = math.ceil((self._last_wrong + wait - now) / SECOND)
                message = f"Too many wrong tokens. Try again in {counted(seconds, 'second')}."
                raise HTTPException(429, message, {"Retry-After": str(seconds)})
            if not same(given.strip(), token):
                self._wrong, self._last_wrong = self._wrong + 1, now
                raise HTTPException(401, "That is not the token.")
            self._wrong, session = 0, Session(token, now)
            self._sessions[session.key] = session
            if len(self._sessions) > _MOST_SESSIONS:
                del self._sessions[next(iter(self._sessions))]
            return session

    def find(self, key: str) -> Session | None:
        session = self._sessions.get(key)
        young = session and abs(self._now() - session.began) < SESSION_LIFE
        return session if session and young and session.token == self._token() else None

    def sign_out(self, session: Session) -> None:
        with self._lock:
            self._sessions.pop(session.key, None)

"""How a command or a note reaches a running daemon, and its answer comes back: files in state/.

They take no lock. So a sender that freezes holds nothing that trading needs, and a locked journal
keeps no close from the daemon. Only one side can remove a file, so none is both taken and expired.
"""

import asyncio
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from kestrel.config.home import Home
from kestrel.domain.command import TAKEN_WITHIN, Command, CommandState
from kestrel.domain.context import Note
from kestrel.domain.errors import KestrelError
from kestrel.domain.times import HOUR, SECOND
from kestrel.journal.tables import adapter
from kestrel.system.clock import wall_time
from kestrel.system.files import drafted

Answer = tuple[CommandState, str]

CHECK = "Check `kestrel status`."
TOO_LATE: Answer = (
    CommandState.EXPIRED,
    "The daemon did not take it up in time. Nothing was done, and nothing will be.",
)

_LOOK_SECONDS, _ANSWERED_WITHIN = 0.05, 70.0
_WAITING, _WITHDRAWN, _ANSWER = ".waiting", ".withdrawn", ".answer"


@dataclass(frozen=True, slots=True)
class Request:
    asked: Command | Note
    given: int
    """By the machine's clock."""


@dataclass(frozen=True, slots=True)
class Taken:
    request: Request
    path: Path

    @property
    def late(self) -> bool:
        withdrawn = self.path.suffix == _WITHDRAWN
        return withdrawn or abs(wall_time() - self.request.given) > TAKEN_WITHIN

    def answer(self, answer: Answer) -> None:
        _write(self.path.with_suffix(_ANSWER), adapter(Answer).dump_json(answer))


def post(home: Home, request: Request) -> Path:
    """Raises KestrelError."""
    path = home.state / f"command-{time.time_ns()}-{secrets.token_hex(4)}{_WAITING}"
    try:
        _write(path, adapter(Request).dump_json(request))
    except OSError as error:
        raise KestrelError(
            f"{home.state} cannot be written to ({error.strerror}), so nothing was done."
        ) from None
    return path


async def ask_daemon(home: Home, asked: Command | Note) -> Answer:
    path, began = post(home, Request(asked, wall_time())), time.monotonic()
    while not (reply := path.with_suffix(_ANSWER)).exists():
        if (waited := time.monotonic() - began) > TAKEN_WITHIN / SECOND:
            with suppress(FileNotFoundError):
                path.rename(path.with_suffix(_WITHDRAWN))
                return TOO_LATE
        if waited > _ANSWERED_WITHIN:
            return CommandState.UNFINISHED, f"No answer came. {CHECK}"
        await asyncio.sleep(_LOOK_SECONDS)
    answer: Answer = adapter(Answer).validate_json(reply.read_bytes())
    reply.unlink(missing_ok=True)
    return answer


def take(home: Home) -> Iterator[Taken]:
    """Oldest first, and each once. It drops a damaged file, and answers that nobody has read."""
    for path in sorted(home.state.glob("command-*")):
        with suppress(FileNotFoundError, ValidationError):
            if path.suffix in (_WAITING, _WITHDRAWN):
                content = path.read_bytes()
                path.unlink()
                yield Taken(adapter(Request).validate_json(content), path)
            elif path.suffix == _ANSWER and wall_time() - path.stat().st_mtime * SECOND > HOUR:
                path.unlink()


def _write(path: Path, content: bytes) -> None:
    """With no wait for the disk: neither is of any use after a power cut."""
    with drafted(path) as draft:
        draft.write_bytes(content)

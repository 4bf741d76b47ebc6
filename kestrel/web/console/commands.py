"""A command's way through the console: it is asked for, confirmed once and soon, then answered."""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from threading import Lock, Thread

from starlette.exceptions import HTTPException

from kestrel.config.home import Home
from kestrel.domain.command import CommandState
from kestrel.domain.errors import InputError, KestrelError
from kestrel.domain.times import MINUTE
from kestrel.web.console.effects import Proposal, propose
from kestrel.web.console.guards import Session

CONFIRMED_WITHIN = 2 * MINUTE

_MOST_KEPT = 100
_TOO_LATE = "It was not confirmed within two minutes. Nothing was done, and nothing will be."
_FORGOTTEN = (
    "The console has no such command, perhaps as it has restarted. If you confirmed it, it may "
    "have been carried out: see the positions and the latest commands under Now."
)


@dataclass(slots=True)
class CommandRequest:
    proposal: Proposal
    session: Session
    asked: int
    id: str = field(default_factory=secrets.token_urlsafe)
    state: CommandState = CommandState.WAITING
    answer: str = ""


class CommandRequests:
    def __init__(self, home: Home, now: Callable[[], int]) -> None:
        self._home, self._now, self._lock = home, now, Lock()
        self._requests: dict[str, CommandRequest] = {}

    def ask(self, session: Session, form: Mapping[str, str]) -> CommandRequest:
        """Does nothing yet. Raises InputError."""
        request = CommandRequest(propose(self._home, form), session, self._now())
        with self._lock:
            self._requests[request.id] = request
            if len(self._requests) > _MOST_KEPT:
                del self._requests[next(iter(self._requests))]
        return request

    def find(self, session: Session, request_id: str) -> CommandRequest:
        with self._lock:
            request = self._requests.get(request_id)
            if request is None:
                raise HTTPException(404, _FORGOTTEN)
            # Any session may read an answer, and only the one that asked may confirm.
            if request.state is CommandState.WAITING and request.session is not session:
                raise HTTPException(404, "It was asked for before you signed in, and is not done.")
            late = abs(self._now() - request.asked) > CONFIRMED_WITHIN
            if late and request.state is CommandState.WAITING:
                request.state, request.answer = CommandState.EXPIRED, _TOO_LATE
        return request

    def confirm(self, session: Session, request_id: str) -> None:
        """A second confirmation does nothing."""
        request = self.find(session, request_id)
        with self._lock:
            if request.state is CommandState.WAITING:
                request.state = CommandState.RUNNING
                Thread(target=_answer, args=(request,), name="command", daemon=True).start()


def _answer(request: CommandRequest) -> None:
    state, answer = CommandState.UNFINISHED, "The console failed. Check `kestrel status`."
    try:
        state, answer = request.proposal.carry_out()
    except InputError as error:
        state, answer = CommandState.REFUSED, str(error)
    except (KestrelError, OSError) as error:
        answer = str(error)
    finally:
        request.answer = answer
        request.state = state

"""A command's way through the console: it is asked for, confirmed once and soon, then answered."""

import asyncio
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from threading import Lock, Thread

from starlette.exceptions import HTTPException

from kestrel.commands.context import operators_note, preview_note
from kestrel.commands.files import Answer
from kestrel.commands.give import give_command, give_note
from kestrel.config.home import Home
from kestrel.domain.command import Command, CommandKind, CommandState
from kestrel.domain.context import Note
from kestrel.domain.errors import InputError, KestrelError
from kestrel.domain.fields import read_price, read_symbol
from kestrel.domain.text import shortened
from kestrel.domain.times import MINUTE, iso
from kestrel.web.console.guards import Session
from kestrel.web.feed.query import whole_number

SOURCE = "console"
CONFIRMED_WITHIN = 2 * MINUTE

_MOST_KEPT, _LONGEST_REASON = 100, 200
_TOO_LATE = "It was not confirmed within two minutes. Nothing was done, and nothing will be."
_WORDING = {
    CommandKind.HALT: (
        "Halt entries?",
        "No position is opened until you resume. Open ones keep their stop-loss and take-profit.",
    ),
    CommandKind.RESUME: (
        "Resume entries?",
        "This lifts your own halt. One that a limit or a fault has set stays.",
    ),
    CommandKind.FLATTEN: (
        "Flatten the account?",
        "This halts entries, and closes all of Kestrel's positions at market.",
    ),
    CommandKind.CLOSE: ("Close {symbol}?", "The whole position is closed at market."),
    CommandKind.TIGHTEN: (
        "Tighten the stop-loss of {symbol} to {price}?",
        "It cannot be loosened again.",
    ),
    CommandKind.APPROVE: (
        "Approve No. {seq}?",
        "It goes on at the present price, through every rule and limit. The public log will say "
        "that you approved it.",
    ),
    CommandKind.REFUSE: ("Refuse No. {seq}?", "It cannot be approved afterwards."),
}


@dataclass(slots=True)
class CommandRequest:
    kind: str
    question: str
    effects: list[str]
    carry_out: Callable[[], Answer]
    symbol: str = ""
    seq: int = 0
    id: str = field(default_factory=secrets.token_urlsafe)
    session: Session | None = None
    asked: int = 0
    state: CommandState = CommandState.WAITING
    answer: str = ""


class CommandRequests:
    def __init__(self, home: Home, now: Callable[[], int]) -> None:
        self._home, self._now, self._lock = home, now, Lock()
        self._requests: dict[str, CommandRequest] = {}

    def ask(self, session: Session, form: Mapping[str, str]) -> CommandRequest:
        """Does nothing yet. Raises InputError."""
        request = (_note if form.get("kind") == "note" else _command)(self._home, form)
        request.session, request.asked = session, self._now()
        with self._lock:
            self._requests[request.id] = request
            if len(self._requests) > _MOST_KEPT:
                del self._requests[next(iter(self._requests))]
        return request

    def find(self, session: Session, request_id: str) -> CommandRequest:
        with self._lock:
            request = self._requests.get(request_id)
            if request is None or request.session is not session:
                raise HTTPException(404, "There is no such command, so nothing was done.")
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
        state, answer = request.carry_out()
    except InputError as error:
        state, answer = CommandState.REFUSED, str(error)
    except (KestrelError, OSError) as error:
        answer = str(error)
    finally:
        request.answer = answer
        request.state = state


def _command(home: Home, form: Mapping[str, str]) -> CommandRequest:
    kind = next((kind for kind in _WORDING if kind == form.get("kind")), None)
    if kind is None:
        raise InputError(f"The console has no command {shortened(form.get('kind', ''), 40)!r}.")
    symbol, seq, price, reason = "", 0, None, ""
    if kind in (CommandKind.CLOSE, CommandKind.TIGHTEN):
        symbol = read_symbol(form.get("symbol", ""))
    if kind is CommandKind.TIGHTEN:
        price = read_price(form.get("price", "").strip())
    if kind in (CommandKind.APPROVE, CommandKind.REFUSE):
        seq = whole_number("A decision's number", form.get("seq", ""))
    if kind in (CommandKind.HALT, CommandKind.FLATTEN):
        reason = form.get("reason", "").strip() or "halted from the console"
        if len(reason) > _LONGEST_REASON:
            raise InputError(f"A reason may have {_LONGEST_REASON} characters at most.")
    question, effect = _WORDING[kind]
    question = question.format(
        symbol=symbol, seq=seq, price=f"{price:f}" if price else "break-even"
    )
    command = Command(kind, SOURCE, symbol, price, seq=seq, reason=reason)
    return CommandRequest(kind, question, [effect], partial(_give, home, command), symbol, seq)


def _give(home: Home, command: Command) -> Answer:
    answered = asyncio.run(give_command(home, command))
    return answered.state, answered.answer


def _note(home: Home, form: Mapping[str, str]) -> CommandRequest:
    symbol, expires = form.get("symbol", "").strip(), form.get("expires", "").strip() or "24h"
    text, kind = form.get("text", ""), form.get("about")
    note = operators_note(home, text, symbol or None, "operator", expires, kind)
    shown, warnings = preview_note(home, note)
    effects = [f"“{note.text}”", f"It holds until {iso(note.expires)}."]
    effects.append(f"The model will see: {shown}")
    if note.alarming:
        effects.append(f"A PROCEED on {note.symbol or 'any coin'} is then escalated, not traded.")
    elif note.kind != "news":
        effects.append(f"It escalates nothing: for that, name the coin of the {note.kind}.")
    question = f"Add this note on {note.symbol or 'the market'}?"
    return CommandRequest("note", question, effects + warnings, partial(_add, home, note))


def _add(home: Home, note: Note) -> Answer:
    return asyncio.run(give_note(home, note))

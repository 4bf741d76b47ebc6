"""The console's routes. All pass the same guards, and only the sign-in needs no session."""

import re
import socket
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NoReturn
from urllib.parse import parse_qsl, quote

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from kestrel.config.home import Home
from kestrel.domain.errors import InputError, KestrelError
from kestrel.domain.times import SECOND
from kestrel.reports.trades import FILL_COLUMNS, read_fills, read_trades, trades_csv
from kestrel.system.clock import wall_time
from kestrel.web.console import pages
from kestrel.web.console.commands import CommandRequests
from kestrel.web.console.guards import (
    SESSION_LIFE,
    Sessions,
    check_host,
    check_origin,
    read_token,
    same,
)
from kestrel.web.console.pages import Visit
from kestrel.web.console.scorecard import ScorecardWorker
from kestrel.web.console.site import assets, policy, render, templates
from kestrel.web.server import bounded_body, serve

LARGEST_FORM = 32 * 1024

_SIGN_IN, _COOKIE = "/sign-in", "kestrel_console"
_AREA = "/s/{area}"
_MOST_CONNECTIONS = 100
_RETRY = (401, 429)
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    # With `no-referrer`, a browser would send its forms with no Origin.
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}

Answer = Callable[[Visit], Response | str]


@contextmanager
def serving(console: "Console", listener: socket.socket) -> Iterator[str]:
    """Gives the console's address."""
    with closing(console.scorecard), serve(console.app, listener, _MOST_CONNECTIONS) as at:
        yield at


class Console:
    def __init__(
        self,
        home: Home,
        hosts: Collection[str] = (),
        demo: bool = False,
        now: Callable[[], int] = wall_time,
        replay: Path | None = None,
    ) -> None:
        """A `demo` has no daemon and a clock of its own, and carries out no command.

        With `replay`, it shows the backtest in that folder, and has no route to a command.
        """
        self._home, self._hosts, self._demo, self._replay = home, hosts, demo, replay
        self._sessions = Sessions(lambda: read_token(home), now)
        self._requests = CommandRequests(home, now)
        self.scorecard = ScorecardWorker(home)
        templates()  # Compiled now, or the first visitor would wait for it.
        reading: dict[str, Answer] = {
            "/": partial(pages.backtest, replay) if replay else pages.now,
            "/decisions": pages.decisions,
            "/decisions/{seq}": pages.decision,
            "/setups/{id:path}": pages.setup,
            "/trades": pages.trades,
            "/lessons": pages.lessons,
            "/static/{name}": _asset,
        }
        changing: dict[str, Answer] = {"/sign-out": self._sign_out}
        if not replay:
            reading |= {
                "/trades.csv": lambda _: _csv("trades", trades_csv(read_trades(home))),
                "/fills.csv": lambda _: _csv("fills", trades_csv(read_fills(home), FILL_COLUMNS)),
                "/scorecard": partial(pages.scorecard, self.scorecard),
                "/rules": pages.rules,
                "/commands/{id}": self._command,
            }
            changing |= {"/commands": self._ask, "/commands/{id}": self._confirm}
        routes = [self._route(_AREA + path, answer, "GET") for path, answer in reading.items()]
        routes += [self._route(_AREA + path, answer, "POST") for path, answer in changing.items()]
        routes += [self._route(f"{area}/{{_:path}}", _no_page, *_METHODS) for area in (_AREA, "")]
        self.app = Starlette(routes=routes)

    def _route(self, path: str, answer: Answer, *methods: str) -> Route:
        async def endpoint(request: Request) -> Response:
            changes, form = request.method not in ("GET", "HEAD"), dict[str, str]()
            try:
                check_host(request.headers, self._hosts)
                check_origin(request.headers, self._hosts, changes)
                body = await bounded_body(request, LARGEST_FORM) if changes else b""
                form = dict(parse_qsl(body.decode(errors="replace")))
                response = await run_in_threadpool(self._admit, request, form, changes, answer)
            except HTTPException as error:
                wanted = form.get("next", "" if changes else _place(request))
                retry = error.status_code in _RETRY
                page = render("sign_in.html", message=error.detail, open=retry, next=wanted)
                response = HTMLResponse(page, error.status_code, error.headers)
            response.headers.update(_HEADERS | {"Content-Security-Policy": policy()})
            return response

        return Route(path, endpoint, methods=methods)

    def _admit(
        self, request: Request, form: dict[str, str], changes: bool, answer: Answer
    ) -> Response:
        try:
            if request.method == "POST" and request.scope["path"] == _SIGN_IN:
                return self._sign_in(request, form)
            session = self._sessions.find(request.cookies.get(_COOKIE, ""))
        except InputError:
            message = "The token's file is unusable. `kestrel console --new-token` makes another."
            raise HTTPException(503, message) from None
        if session is None:
            raise HTTPException(401, "You are signed out, so nothing was done." if changes else "")
        visit = Visit(self._home, self._demo, self._replay, request, session, form)
        try:
            if changes and not same(form.get("form_key", ""), session.form_key):
                raise HTTPException(403, "This form is from an earlier visit. Nothing was done.")
            with closing(visit):
                answered = answer(visit)
            return HTMLResponse(answered) if isinstance(answered, str) else answered
        except HTTPException as error:
            status, message = error.status_code, error.detail
        except (KestrelError, OSError) as error:
            status, message = 400 if isinstance(error, InputError) else 503, str(error)
        page = visit.render("problem.html", code=status, message=message, typed=form.get("text"))
        return HTMLResponse(page, status)

    def _sign_in(self, request: Request, form: dict[str, str]) -> Response:
        session = self._sessions.sign_in(form.get("token", ""))
        response = _see(session.root + form.get("next", ""))
        response.set_cookie(
            _COOKIE,
            session.key,
            SESSION_LIFE // SECOND,
            path=session.root,
            secure=request.headers["Origin"].startswith("https:"),
            httponly=True,
            samesite="strict",
        )
        return response

    def _sign_out(self, visit: Visit) -> Response:
        self._sessions.sign_out(visit.session)
        (response := _see("/")).delete_cookie(_COOKIE, visit.session.root)
        return response

    def _ask(self, visit: Visit) -> Response:
        return _see(f"commands/{self._requests.ask(visit.session, visit.form).id}")

    def _command(self, visit: Visit) -> str:
        request = self._requests.find(visit.session, visit.request.path_params["id"])
        return pages.command(visit, request)

    def _confirm(self, visit: Visit) -> Response:
        if self._demo:
            raise InputError("The demo has no daemon, so it carries out no command.")
        self._requests.confirm(visit.session, request_id := visit.request.path_params["id"])
        return _see(request_id)


def _asset(visit: Visit) -> Response:
    content, kind = assets().get(visit.request.path_params["name"]) or _no_page(visit)
    return Response(content, media_type=kind)


def _no_page(visit: Visit) -> NoReturn:
    raise HTTPException(404, "There is no such page.")


def _csv(name: str, content: bytes) -> Response:
    saved_as = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    return Response(content, 200, saved_as, "text/csv")


def _see(path: str) -> Response:
    return RedirectResponse(path, 303)


def _place(request: Request) -> str:
    """The page that was asked for, without the area of any session."""
    path = re.sub(r"^/(s/[^/]*/|sign-in$)?", "", request.scope["path"])
    return quote(path) + (f"?{request.url.query}" if request.url.query else "")

"""Serves the feed. Every route is read-only, and answers from the index of what may be shown."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from threading import Event

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from kestrel.config.home import Home
from kestrel.domain.errors import InputError, JournalError
from kestrel.domain.fields import whole_number
from kestrel.publiclog.settings import FeedSettings
from kestrel.rules.book import RuleBook
from kestrel.system.clock import wall_time
from kestrel.system.network import listen_near
from kestrel.web.feed.index import LogIndex
from kestrel.web.feed.language import LANGUAGES, N_, preferred
from kestrel.web.feed.query import LARGEST_PAGE, Query, read_query
from kestrel.web.feed.site import ASSETS, POLICY, Site
from kestrel.web.feed.terms import CurrentTerms, PausedError, Terms
from kestrel.web.server import serve

MOST_FOLLOWERS, _MOST_CONNECTIONS = 400, 800

_POLL_SECONDS = 0.25
_POLLS_A_HEARTBEAT = 60
_NOT_SHOWN = N_("There is no such decision, or it is not public yet.")
_COOKIE, _YEAR_SECONDS = "kestrel_lang", 365 * 86_400
_REDRAW = "Page-Language"
"""Sent by an open page, which keeps its language whatever has been chosen in another tab since."""
_HEADERS = {
    "Content-Security-Policy": POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Access-Control-Allow-Origin": "*",
    "Cache-Control": "no-cache",
    "Vary": f"Accept-Language, Cookie, {_REDRAW}",
}


@contextmanager
def serving(index: LogIndex, listener: socket.socket) -> Iterator[str]:
    """Gives the feed's address. The index and the socket are closed at the end."""
    ending = Event()
    with listener, closing(index):
        index.refresh()
        with serve(feed_app(index, ending), listener, _MOST_CONNECTIONS) as address:
            try:
                yield address
            finally:
                ending.set()


def open_index(
    home: Home,
    warn: Callable[[str], None],
    log: Path | None = None,
    now: Callable[[], int] = wall_time,
) -> LogIndex:
    log = log or home.public_log
    return LogIndex(log, CurrentTerms(home, log, warn), now, warn)


@contextmanager
def demo_page(home: Home, port: int, book: RuleBook, warn: Callable[[str], None]) -> Iterator[str]:
    """Serves the home's log on loopback with no delay, on another port if `port` is taken."""
    terms = Terms((FeedSettings(),), book)
    listener = listen_near(terms.feed.host, port)
    with serving(LogIndex(home.public_log, lambda: terms, wall_time, warn), listener) as address:
        yield address


def feed_app(index: LogIndex, ending: Event) -> Starlette:
    """The public feed's app. Its event streams end once `ending` is set."""
    feed = _Feed(index, ending)
    routes = {
        "/": feed.page,
        "/index.html": feed.page,
        "/d/{seq}.html": feed.decision,
        "/d/{seq}": feed.decision,
        "/decisions.json": feed.json,
        "/decisions.jsonl": feed.log,
        "/decisions.pub": feed.key,
        "/decisions.stamps": feed.stamps,
        "/held/{digest}.json": feed.held,
        "/feed.atom": feed.atom,
        "/events": feed.events,
        "/static/{name}": feed.asset,
        "/{_:path}": feed.missing,
    }
    return Starlette(routes=[feed.route(path, answer) for path, answer in routes.items()])


class _Following(StreamingResponse):
    """Holds a follower's place from the moment of admission, however the stream ends."""

    def __init__(self, events: AsyncIterator[bytes], followers: set["_Following"]) -> None:
        super().__init__(events, 200, {"X-Accel-Buffering": "no"}, "text/event-stream")
        self._followers = followers
        followers.add(self)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._followers.discard(self)


class _Feed:
    def __init__(self, index: LogIndex, ending: Event) -> None:
        self._index, self._ending = index, ending
        self._sites = {language: Site(index, language=language) for language in LANGUAGES}
        self._followers: set[_Following] = set()
        self._polled = 0.0

    def route(self, path: str, answer: Callable[[Request], Response]) -> Route:
        # Asynchronous, so that Starlette keeps every use of the index on one thread.
        async def endpoint(request: Request) -> Response:
            try:
                response = self._answer(request, answer)
            except (OSError, JournalError):
                response = Response("The log cannot be read just now.\n", 503, None, "text/plain")
            response.headers.update(_HEADERS)
            chosen = _REDRAW not in request.headers and _chosen(request)
            if chosen and isinstance(response, HTMLResponse):
                response.set_cookie(_COOKIE, chosen, _YEAR_SECONDS, httponly=True)
            return response

        return Route(path, endpoint)

    def page(self, request: Request) -> Response:
        return HTMLResponse(self._site(request).page(_query(request, strict=False)))

    def decision(self, request: Request) -> Response:
        seq = whole_number("A decision's number", request.path_params["seq"])
        if not 1 <= seq <= len(self._index):
            raise HTTPException(404, _NOT_SHOWN)
        return HTMLResponse(self._site(request).decision(seq))

    def json(self, request: Request) -> Response:
        return Response(self._site(request).json(_query(request)), media_type="application/json")

    def atom(self, request: Request) -> Response:
        atom = self._site(request).atom(_query(request, strict=False))
        return Response(atom, media_type="application/atom+xml; charset=utf-8")

    def log(self, request: Request) -> Response:
        after = whole_number("after", request.query_params.get("after", "0"))
        size, chunks = self._index.content(after)
        headers = {} if size is None else {"Content-Length": str(size)}
        body = () if request.method == "HEAD" else chunks
        return StreamingResponse(body, headers=headers, media_type="text/plain")

    def stamps(self, request: Request) -> Response:
        shown = self._index.stamped_to
        if not self._index.stamps.count(shown):
            raise HTTPException(404, N_("No time stamp is public."))
        body = () if request.method == "HEAD" else self._index.stamps.content(shown)
        return StreamingResponse(body, media_type="text/plain")

    def held(self, request: Request) -> Response:
        if notice := self._index.held_notice(request.path_params["digest"]):
            return Response(notice, media_type="application/json")
        raise HTTPException(404, _NOT_SHOWN)

    def key(self, request: Request) -> Response:
        key = self._index.public_key()
        if key is None:
            raise HTTPException(404, N_("This log has no public key."))
        return Response(f"{key}\n", media_type="text/plain")

    def asset(self, request: Request) -> Response:
        if request.path_params["name"] not in ASSETS:
            self._index.refresh()
            raise HTTPException(404, N_("There is no such file."))
        path, kind = ASSETS[request.path_params["name"]]
        return Response(path.read_bytes(), media_type=kind)

    def missing(self, request: Request) -> Response:
        raise HTTPException(404, N_("There is no such page."))

    def events(self, request: Request) -> Response:
        query = _query(request)
        after = len(self._index) if query.after is None else query.after
        if resumed := request.headers.get("Last-Event-ID"):
            after = whole_number("Last-Event-ID", resumed)
        if len(self._followers) >= MOST_FOLLOWERS:
            raise HTTPException(503, N_("Too many are following live. Try feed.atom instead."))
        if request.method == "HEAD":
            return Response(media_type="text/event-stream")
        return _Following(self._follow(query, after, self._index.revision), self._followers)

    async def _follow(self, query: Query, after: int, revision: int) -> AsyncIterator[bytes]:
        """Ends when what was shown may no longer stand, which tells a page to load again."""
        index, idle = self._index, 0
        try:
            yield b"retry: 3000\n\n"
            while not self._ending.is_set():
                self._poll()
                if index.revision != revision:
                    return
                if len(index) > after:
                    wanted = Query(query.filters, after=after, limit=LARGEST_PAGE)
                    seqs, _, more = index.select(wanted)
                    after = seqs[-1] if more else len(index)
                    yield b"".join(b"id: %d\ndata: %b\n\n" % (n, index.line(n)) for n in seqs)
                    await asyncio.sleep(0)
                    continue
                await asyncio.sleep(_POLL_SECONDS)
                idle += 1
                if idle % _POLLS_A_HEARTBEAT == 0:
                    yield b": still here\n\n"
        except (OSError, JournalError, PausedError):
            return  # The follower connects again, from the last id that it saw.

    def _poll(self) -> None:
        """One look at the files serves all followers. One that fails is made again by the next."""
        if time.monotonic() - self._polled > _POLL_SECONDS / 5:
            self._index.refresh()
            self._polled = time.monotonic()

    def _site(self, request: Request) -> Site:
        asked = request.headers.get(_REDRAW) or _chosen(request)
        language = asked or request.cookies.get(_COOKIE, "")
        browsers = preferred(request.headers.get("Accept-Language", ""))
        return self._sites.get(language) or self._sites[browsers]

    def _answer(self, request: Request, answer: Callable[[Request], Response]) -> Response:
        try:
            # The page that says so needs its style sheet while the feed is paused.
            if answer != self.asset:
                self._index.refresh()
            return answer(request)
        except PausedError:
            if _wants_page(request):
                return HTMLResponse(self._site(request).paused(_root(request)), 503)
            return JSONResponse({"error": "The feed is paused: its delay cannot be read."}, 503)
        except InputError as error:
            return self._problem(
                request, 400, N_("Something in this address is wrong."), str(error)
            )
        except HTTPException as error:
            return self._problem(request, error.status_code, error.detail)

    def _problem(self, request: Request, status: int, message: str, detail: str = "") -> Response:
        if not _wants_page(request):
            return JSONResponse({"error": detail or message}, status)
        heading = N_("Nothing here") if status == 404 else N_("That did not work")
        page = self._site(request).problem(heading, message, detail, _root(request))
        return HTMLResponse(page, status)


def _wants_page(request: Request) -> bool:
    return "text/html" in request.headers.get("Accept", "")


def _root(request: Request) -> str:
    return "../" * (str(request.scope["path"]).count("/") - 1) or "./"


def _chosen(request: Request) -> str | None:
    language = request.query_params.get("lang")
    return language if language in LANGUAGES else None


def _query(request: Request, strict: bool = True) -> Query:
    return read_query(request.query_params.multi_items(), strict)

"""The feed's routes. All are read-only, and all answer from the index of what may be shown."""

import asyncio
from collections.abc import AsyncIterator, Callable
from threading import Event

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from kestrel.domain.errors import InputError, JournalError
from kestrel.web.feed.index import LogIndex
from kestrel.web.feed.query import LARGEST_PAGE, Query, read_query, whole_number
from kestrel.web.feed.site import ASSETS, POLICY, Site

MOST_FOLLOWERS = 400

_POLL_SECONDS = 0.25
_POLLS_A_HEARTBEAT = 60
_NOT_SHOWN = "There is no such decision, or it is not public yet."
_HEADERS = {
    "Content-Security-Policy": POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Access-Control-Allow-Origin": "*",
    "Cache-Control": "no-cache",
}


def feed_app(index: LogIndex, closing: Event, most_followers: int = MOST_FOLLOWERS) -> Starlette:
    """Event streams end once `closing` is set."""
    feed = _Feed(Site(index), closing, most_followers)
    routes = {
        "/": feed.page,
        "/index.html": feed.page,
        "/d/{seq}.html": feed.decision,
        "/d/{seq}": feed.decision,
        "/decisions.json": feed.json,
        "/decisions.jsonl": feed.log,
        "/decisions.pub": feed.key,
        "/feed.atom": feed.atom,
        "/events": feed.events,
        "/static/{name}": feed.asset,
    }
    return Starlette(routes=[*map(feed.route, routes, routes.values()), feed.route("/{_:path}")])


class _Feed:
    def __init__(self, site: Site, closing: Event, most_followers: int) -> None:
        self._site, self._index, self._closing = site, site.index, closing
        self._followers, self._most_followers = 0, most_followers

    def route(self, path: str, answer: Callable[[Request], Response] | None = None) -> Route:
        # Asynchronous, so that Starlette keeps every use of the index on one thread.
        async def endpoint(request: Request) -> Response:
            try:
                response = self._answer(request, answer)
            except (OSError, JournalError):
                response = Response("The log cannot be read just now.\n", 503, None, "text/plain")
            response.headers.update(_HEADERS)
            return response

        return Route(path, endpoint)

    def page(self, request: Request) -> Response:
        return HTMLResponse(self._site.page(_query(request, strict=False)))

    def decision(self, request: Request) -> Response:
        seq = whole_number("A decision's number", request.path_params["seq"])
        if not 1 <= seq <= len(self._index):
            raise HTTPException(404, _NOT_SHOWN)
        return HTMLResponse(self._site.decision(seq))

    def json(self, request: Request) -> Response:
        return Response(self._site.json(_query(request)), media_type="application/json")

    def atom(self, request: Request) -> Response:
        atom = self._site.atom(_query(request, strict=False), str(request.base_url))
        return Response(atom, media_type="application/atom+xml; charset=utf-8")

    def log(self, request: Request) -> Response:
        after = whole_number("after", request.query_params.get("after", "0"))
        size, chunks = self._index.content(after)
        headers = {"Content-Length": str(size)}
        body = () if request.method == "HEAD" else chunks
        return StreamingResponse(body, headers=headers, media_type="text/plain")

    def key(self, request: Request) -> Response:
        key = self._index.public_key()
        if key is None:
            raise HTTPException(404, "This log has no public key.")
        return Response(f"{key}\n", media_type="text/plain")

    def asset(self, request: Request) -> Response:
        if request.path_params["name"] not in ASSETS:
            raise HTTPException(404, "There is no such file.")
        path, kind = ASSETS[request.path_params["name"]]
        return Response(path.read_bytes(), media_type=kind)

    def events(self, request: Request) -> Response:
        query = _query(request)
        after = len(self._index) if query.after is None else query.after
        if resumed := request.headers.get("Last-Event-ID"):
            after = whole_number("Last-Event-ID", resumed)
        if self._followers >= self._most_followers:
            raise HTTPException(503, "Too many are following live. Try feed.atom instead.")
        body = () if request.method == "HEAD" else self._follow(query, after)
        return StreamingResponse(body, 200, {"X-Accel-Buffering": "no"}, "text/event-stream")

    async def _follow(self, query: Query, after: int) -> AsyncIterator[bytes]:
        index, idle = self._index, 0
        self._followers += 1
        try:
            yield b"retry: 3000\n\n"
            while not self._closing.is_set():
                index.refresh()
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
        except (OSError, JournalError):
            return  # The follower connects again, from the last id that it saw.
        finally:
            self._followers -= 1

    def _answer(self, request: Request, answer: Callable[[Request], Response] | None) -> Response:
        self._index.refresh()
        try:
            if answer is None:
                raise HTTPException(404, "There is no such page.")
            return answer(request)
        except InputError as error:
            return self._problem(request, 400, str(error))
        except HTTPException as error:
            return self._problem(request, error.status_code, error.detail)

    def _problem(self, request: Request, status: int, message: str) -> Response:
        if "text/html" not in request.headers.get("Accept", ""):
            return JSONResponse({"error": message}, status)
        root = "../" * (request.scope["path"].count("/") - 1) or "./"
        heading = "Nothing here" if status == 404 else "That did not work"
        return HTMLResponse(self._site.problem(heading, message, root), status)


def _query(request: Request, strict: bool = True) -> Query:
    return read_query(request.query_params.multi_items(), strict)

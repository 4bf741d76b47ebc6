"""The webhook's and the gate's routes. A POST that holds the secret is stored, then answered.

It is served from a thread of its own, so that a flood leaves room for the order path.
"""

import asyncio
import hmac
import time
from collections.abc import Callable, Coroutine
from contextlib import ExitStack
from functools import partial
from http import HTTPStatus
from typing import Any

from loguru import logger
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from kestrel.config.settings import WebhookSettings
from kestrel.domain.errors import JournalError
from kestrel.domain.ports import Alerts
from kestrel.domain.signal import SignalRefusal, SignalRefusedError
from kestrel.signals.gate import Gatekeeper, refusal
from kestrel.signals.messages import MAX_MESSAGE_BYTES, read_body, read_signal
from kestrel.system.network import listen
from kestrel.system.redaction import hide
from kestrel.web.server import bounded_body, serve

MOST_AT_ONCE = 600
_WARNING_SECONDS = 3600
# A sender that hears of an error may try again, which for these would change nothing.
_AS_GOOD_AS_TAKEN = (None, SignalRefusal.REPEAT, SignalRefusal.RESIZE)
_STATUS: dict[SignalRefusal | None, HTTPStatus] = {
    SignalRefusal.NOT_STORED: HTTPStatus.SERVICE_UNAVAILABLE,
    SignalRefusal.MALFORMED: HTTPStatus.BAD_REQUEST,
    SignalRefusal.OVER_RATE: HTTPStatus.TOO_MANY_REQUESTS,
}
_Work = Callable[[dict[str, str]], Coroutine[Any, Any, dict[str, Any]]]


class Webhook:
    def __init__(self, settings: WebhookSettings, gate: Gatekeeper, alerts: Alerts) -> None:
        """Raises InputError for a missing or short secret."""
        self._secret = settings.required_secret()
        self._address, self._gate = (settings.host, settings.port or 0), gate
        self._alerts, self._quiet_until = alerts, dict[str | None, float]()

    async def run(self) -> None:
        gate, self._events = self._gate, asyncio.get_running_loop()
        asks = {"/ruling": gate.ruling, "/result": gate.result, "/gate": gate.state}
        routes = [Route(path, self._signal, methods=["POST"]) for path in ("/signal", "/signal/")]
        routes += [Route(path, partial(self._ask, asks[path]), methods=["POST"]) for path in asks]
        app = Starlette(routes=routes, exception_handlers={HTTPException: _problem})
        stack = ExitStack()
        try:
            listener = listen(*self._address, "webhook.host or webhook.port")
            address = stack.enter_context(serve(app, listener, MOST_AT_ONCE))
            logger.info("Signals: POST to {}signal", address)
            await asyncio.Event().wait()
        finally:
            await asyncio.to_thread(stack.close)

    async def _signal(self, request: Request) -> JSONResponse:
        body = await self._body(request)
        try:
            stored = self._gate.intake.receive(lambda: read_signal(self._read(body)), "webhook")
            receipt = await asyncio.wrap_future(stored)
        except JournalError:
            told = "it was not stored: send it again. A position that it ends is closed anyway"
            raise HTTPException(503, told) from None
        said = {"status": receipt.status, "reason": receipt.reason, "detail": receipt.detail}
        return _reply({"number": receipt.number, **said}, receipt.reason not in _AS_GOOD_AS_TAKEN)

    async def _ask(self, work: _Work, request: Request) -> JSONResponse:
        """The gate works on the daemon's loop, which has the journal."""
        try:
            asked = work(self._read(await self._body(request)))
            said = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(asked, self._events))
        except (SignalRefusedError, JournalError) as error:
            said = refusal(error)
        return _reply(said, said["status"] == "refused")

    async def _body(self, request: Request) -> bytes:
        body = await bounded_body(request, MAX_MESSAGE_BYTES)
        if not self._has_secret(body):
            self._warn(body)
            raise HTTPException(401, "`secret` in the body is missing or wrong")
        return body

    def _warn(self, body: bytes) -> None:
        """One that names a listed strategy is likely the operator's own, and so is alerted."""
        named = next((s for s in self._gate.intake.strategies() if s.encode() in body), None)
        if time.monotonic() >= self._quiet_until.get(named, 0):
            self._quiet_until[named] = time.monotonic() + _WARNING_SECONDS
            if named:
                told = f"A message of {named} was not followed: its `secret` is missing or wrong."
                self._events.call_soon_threadsafe(self._alerts.event, told)
            else:
                logger.warning("The webhook refused a request whose secret is missing or wrong.")

    def _has_secret(self, body: bytes) -> bool:
        """A broken message is kept if it holds the secret, as TradingView shows nobody a reply."""
        secret = self._secret.encode()
        try:
            given = str(read_body(body).get("secret")).encode(errors="replace")
        except SignalRefusedError:
            return secret in body
        return hmac.compare_digest(given, secret)

    def _read(self, body: bytes) -> dict[str, str]:
        """The fields without the secret, wherever that was pasted."""
        fields = read_body(body).items()
        return {key: hide(str(text), [self._secret], "***") for key, text in fields}


def _reply(said: dict[str, Any], refused: bool) -> JSONResponse:
    status = _STATUS.get(said.get("reason"), HTTPStatus.UNPROCESSABLE_ENTITY)
    return JSONResponse(said, status if refused else HTTPStatus.OK)


def _problem(request: Request, error: Exception) -> JSONResponse:
    assert isinstance(error, HTTPException)
    detail = "POST to /signal or /ruling" if error.status_code in (404, 405) else error.detail
    return JSONResponse({"detail": detail}, error.status_code)

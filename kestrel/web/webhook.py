"""The webhook: a POST that holds the secret is stored as a signal, and then answered.

It is served from a thread of its own, so that a flood leaves room for the order path.
"""

import asyncio
import hmac
import time
from contextlib import ExitStack
from functools import partial
from http import HTTPStatus

from loguru import logger
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from kestrel.config.settings import WebhookSettings
from kestrel.domain.errors import JournalError
from kestrel.domain.signal import OutsideSignal, SignalRefusal, SignalRefusedError
from kestrel.signals.intake import Intake
from kestrel.signals.messages import MAX_MESSAGE_BYTES, read_body, read_signal
from kestrel.system.network import LOOPBACK, listen
from kestrel.system.redaction import hide
from kestrel.web.server import bounded_body, serve

MOST_AT_ONCE = 600
_WARNING_SECONDS = 60
# A sender that hears of an error may try again, which for these would change nothing.
_STATUS = {
    None: HTTPStatus.OK,
    SignalRefusal.REPEAT: HTTPStatus.OK,
    SignalRefusal.RESIZE: HTTPStatus.OK,
    SignalRefusal.MALFORMED: HTTPStatus.BAD_REQUEST,
    SignalRefusal.OVER_RATE: HTTPStatus.TOO_MANY_REQUESTS,
}


class Webhook:
    def __init__(self, settings: WebhookSettings, intake: Intake) -> None:
        """Raises InputError for a missing or short secret."""
        self._secret = settings.required_secret()
        self._port, self._intake = settings.port or 0, intake
        self._next_warning = 0.0

    async def run(self) -> None:
        routes = [Route(path, self._signal, methods=["POST"]) for path in ("/signal", "/signal/")]
        app = Starlette(routes=routes, exception_handlers={HTTPException: _problem})
        stack = ExitStack()
        try:
            listener = listen(LOOPBACK, self._port, "webhook.port")
            address = stack.enter_context(serve(app, listener, MOST_AT_ONCE))
            logger.info("Signals: POST to {}signal", address)
            await asyncio.Event().wait()
        finally:
            await asyncio.to_thread(stack.close)

    async def _signal(self, request: Request) -> JSONResponse:
        body = await bounded_body(request, MAX_MESSAGE_BYTES)
        if not self._has_secret(body):
            if time.monotonic() >= self._next_warning:
                self._next_warning = time.monotonic() + _WARNING_SECONDS
                logger.warning("The webhook refused a request whose secret is missing or wrong.")
            raise HTTPException(401, "`secret` in the body is missing or wrong")
        try:
            stored = self._intake.receive(partial(self._read, body), "webhook")
            receipt = await asyncio.wrap_future(stored)
        except JournalError:
            told = "it was not stored: send it again. A position that it ends is closed anyway"
            raise HTTPException(503, told) from None
        said = {"status": receipt.status, "reason": receipt.reason, "detail": receipt.detail}
        status = _STATUS.get(receipt.reason, HTTPStatus.UNPROCESSABLE_ENTITY)
        return JSONResponse({"number": receipt.number, **said}, status)

    def _has_secret(self, body: bytes) -> bool:
        """A broken message is kept if it holds the secret, as TradingView shows nobody a reply."""
        secret = self._secret.encode()
        try:
            given = str(read_body(body).get("secret")).encode(errors="replace")
        except SignalRefusedError:
            return secret in body
        return hmac.compare_digest(given, secret)

    def _read(self, body: bytes) -> OutsideSignal:
        """The signal without the secret, wherever that was pasted."""
        fields = read_body(body).items()
        return read_signal({key: hide(str(text), [self._secret], "***") for key, text in fields})


def _problem(request: Request, error: Exception) -> JSONResponse:
    assert isinstance(error, HTTPException)
    detail = "POST to /signal" if error.status_code in (404, 405) else error.detail
    return JSONResponse({"detail": detail}, error.status_code)

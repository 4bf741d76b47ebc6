"""The webhook: a POST that holds the secret is stored as a signal, and then answered.

It has its own threads and journal connection, and takes requests at a fixed pace, so that a flood
waits in the kernel's queue and leaves the processor and the journal's lock to the order path.
"""

import asyncio
import hmac
import json
import threading
import time
from contextlib import closing, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from loguru import logger

from kestrel.config.daemon_settings import WebhookSettings
from kestrel.config.home import Home
from kestrel.daemon.signals import MOST_A_SECOND, Receive
from kestrel.domain.errors import InputError, JournalError
from kestrel.domain.signal import OutsideSignal, Refusal, SignalRefusedError
from kestrel.journal.database import Access, Database
from kestrel.signals.messages import MAX_MESSAGE_BYTES, read_body, read_signal
from kestrel.system.redaction import hide

HOST = "127.0.0.1"
MOST_AT_ONCE = 32

# TradingView gives up after three seconds.
_LOCK_WAIT_MS = 2000
_WARNING_SECONDS = 60
# A sender that hears of an error may try again, which for these would change nothing.
_STATUS = {
    None: HTTPStatus.OK,
    Refusal.REPEAT: HTTPStatus.OK,
    Refusal.RESIZE: HTTPStatus.OK,
    Refusal.MALFORMED: HTTPStatus.BAD_REQUEST,
    Refusal.OVER_RATE: HTTPStatus.TOO_MANY_REQUESTS,
}


class Webhook:
    def __init__(self, settings: WebhookSettings, home: Home, receive: Receive) -> None:
        """Raises InputError for a missing or short secret."""
        self._secret = settings.required_secret()
        self._port, self._home, self._receive = settings.port or 0, home, receive
        self._storing, self._next_warning = threading.Lock(), 0.0
        self._database: Database | None = None

    async def run(self) -> None:
        try:
            server = _Server(self._port, self)
        except OSError as error:
            raise InputError(
                f"cannot listen on {HOST}:{self._port} ({error.strerror}): set another webhook.port"
            ) from None
        with server, closing(Database(self._home.journal, _LOCK_WAIT_MS, Access.WRITER)) as own:
            self._database = own
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
            logger.info("Signals: POST to http://{}:{}/signal", HOST, self._port)
            try:
                await asyncio.Event().wait()
            finally:
                await asyncio.to_thread(self._end, server)

    def _end(self, server: "_Server") -> None:
        server.shutdown()
        with self._storing:
            self._database = None

    def answer(self, body: bytes) -> tuple[HTTPStatus, dict[str, Any]]:
        if not self._has_secret(body):
            self._warn()
            return HTTPStatus.UNAUTHORIZED, {"detail": "`secret` in the body is missing or wrong"}
        try:
            with self._storing:
                if self._database is None:
                    raise JournalError("the daemon is stopping")
                receipt = self._receive(self._database, lambda: self._read(body), "webhook")
        except JournalError as error:
            logger.warning("A signal could not be stored: {}", error)
            return HTTPStatus.SERVICE_UNAVAILABLE, {"detail": "it was not stored: send it again"}
        said = {"status": receipt.status, "reason": receipt.reason, "detail": receipt.detail}
        status = _STATUS.get(receipt.reason, HTTPStatus.UNPROCESSABLE_ENTITY)
        return status, {"number": receipt.number, **said}

    def _has_secret(self, body: bytes) -> bool:
        """A broken message is kept if it holds the secret, as TradingView shows nobody a reply."""
        secret = self._secret.encode()
        try:
            given = str(read_body(body).get("secret")).encode(errors="replace")
        except SignalRefusedError:
            return secret in body
        return hmac.compare_digest(given, secret)

    def _read(self, body: bytes) -> OutsideSignal:
        """The secret is kept out of the journal and the public log, wherever it was pasted."""
        fields = read_body(body).items()
        return read_signal({key: hide(str(text), [self._secret], "***") for key, text in fields})

    def _warn(self) -> None:
        if time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + _WARNING_SECONDS
            logger.warning("The webhook refused a request whose secret is missing or wrong.")


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, port: int, webhook: Webhook) -> None:
        super().__init__((HOST, port), _Handler)
        self.webhook, self._places = webhook, threading.Semaphore(MOST_AT_ONCE)

    def process_request(self, request: Any, client_address: Any) -> None:
        if self._places.acquire(blocking=False):
            super().process_request(request, client_address)
        else:
            self.shutdown_request(request)
        time.sleep(1 / MOST_A_SECOND)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._places.release()


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 3
    wbufsize = -1

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if self.path.partition("?")[0].rstrip("/") != "/signal":
            self._send(HTTPStatus.NOT_FOUND, {"detail": "POST to /signal"})
        elif not (length.isascii() and length.isdigit()):
            self._send(HTTPStatus.LENGTH_REQUIRED, {"detail": "Content-Length is needed"})
        elif float(length) > MAX_MESSAGE_BYTES:
            most = f"a body may have {MAX_MESSAGE_BYTES} bytes at most"
            self._send(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, {"detail": most})
        else:
            self._send(*self.server.webhook.answer(self.rfile.read(int(float(length)))))

    def do_GET(self) -> None:
        self._send(HTTPStatus.METHOD_NOT_ALLOWED, {"detail": "POST to /signal"})

    def log_message(self, format: str, *args: Any) -> None:
        """A request's line is outside text, and may hold the secret."""

    def _send(self, status: HTTPStatus, said: dict[str, Any]) -> None:
        body = f"{json.dumps(said)}\n".encode()
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

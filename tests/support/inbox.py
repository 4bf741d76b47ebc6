"""A loopback HTTP server that keeps what it is sent: the far end of alerts and heartbeats."""

import json
import random
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "tok3n-of-the-inbox-0123456789"


def free_port():
    """One below those that the system hands out, so that no connection takes it meanwhile."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


class Inbox:
    def __init__(self):
        self.status, self.tries, self.accepted = 200, 0, []
        self.answering = threading.Event()
        self.answering.set()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.inbox = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/{TOKEN}"
        self.apprise_url = self.url.replace("http:", "json:")
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def lines(self):
        """Of the alerts that it accepted."""
        bodies = (json.loads(body)["message"] for body in self.accepted if body)
        return [line for body in bodies for line in body.splitlines()]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        inbox, body = self.server.inbox, self.rfile.read(int(self.headers["Content-Length"] or 0))
        status = inbox.status
        inbox.tries += 1
        inbox.answering.wait()
        if status == 200:
            inbox.accepted.append(body)
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *_):
        pass

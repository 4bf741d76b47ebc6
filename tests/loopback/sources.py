"""Feeds and public series on loopback.

    with LoopbackSources() as web:
        url = web.serve("/rss", rss(("Alpha is hacked", time)))   # bytes, JSON, or an `Http`

A reply may also be a function of the request's headers. Bytes and JSON carry an ETag.
"""

import json
import threading
import zlib
from contextlib import suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from xml.sax.saxutils import escape

from kestrel.domain.times import DAY
from tests.loopback.model import Http


def rss(*items):
    """Each item is a title and its time, or None."""
    body = "".join(
        f"<item><title>{escape(title)}</title>"
        + (f"<pubDate>{formatdate(time / 1000, usegmt=True)}</pubDate>" if time else "")
        + "</item>"
        for title, time in items
    )
    return f'<rss version="2.0"><channel><title>Loopback</title>{body}</channel></rss>'.encode()


def stablecoins(now, *supplies):
    """As DefiLlama answers, a day each. The last is today's provisional row."""
    first = now // DAY - len(supplies) + 1
    return [
        {"date": str(day * DAY // 1000), "totalCirculatingUSD": {"peggedUSD": supply}}
        for day, supply in enumerate(supplies, first)
    ]


def fear_greed(now, value):
    return {"data": [{"value": str(value), "timestamp": str(now // DAY * DAY // 1000)}]}


class LoopbackSources:
    def __init__(self):
        self.replies, self.answered, self.closing = {}, [], threading.Event()
        web = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                reply = web._reply(self.path, self.headers)
                web.answered.append((self.path, reply.status))
                with suppress(OSError):
                    self.send_response(reply.status)
                    for name, value in reply.headers.items():
                        self.send_header(name, value)
                    self.end_headers()
                    for piece in [reply.body] if isinstance(reply.body, bytes) else reply.body:
                        self.wfile.write(piece)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def serve(self, path, reply):
        self.replies[path] = reply
        return f"http://127.0.0.1:{self._server.server_port}{path}"

    def hang(self, headers):
        self.closing.wait()
        return Http(503)

    def drip(self, headers):
        return Http(200, iter(lambda: b"" if self.closing.wait(0.05) else b" ", b""))

    def flood(self, headers):
        """100 MB."""
        return Http(200, (b"<item>" + b"x" * 999_994 for _ in range(100)))

    def _reply(self, path, headers):
        reply = self.replies.get(path, Http(404))
        reply = reply(headers) if callable(reply) else reply
        if isinstance(reply, Http):
            return reply
        body = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        tag = f'"{zlib.crc32(body)}"'
        return Http(304) if headers["If-None-Match"] == tag else Http(200, body, {"ETag": tag})

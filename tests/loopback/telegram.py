"""A Bot API on loopback. As Telegram does, it keeps an update until a higher offset confirms it."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "123456:the-bots-token-0123456789"
CHAT, USER = -1001, 42


class LoopbackTelegram:
    def __init__(self):
        self.pending, self.calls, self.sent = [], [], []
        self.failures = {}
        """By method, the statuses of its next replies."""
        self.answering = threading.Event()
        self.answering.set()
        self.listening, self.webhook = False, ""
        self._changed, self._number = threading.Condition(), 0
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.telegram = self
        self._server.handle_error = lambda *_: None  # A daemon that stops hangs up.
        self.settings = {
            "telegram__url": f"http://127.0.0.1:{self._server.server_port}",
            "telegram__token": TOKEN,
            "telegram__chat": CHAT,
            "telegram__users": f"[{USER}]",
        }
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

    def write(self, text, chat=CHAT, user=USER, age=0, kind="message", **more):
        message = {"message_id": 1, "date": int(time.time() - age), "chat": {"id": chat}}
        return self.deliver({kind: message | {"from": {"id": user}, "text": text} | more})

    def press(self, data, chat=CHAT, user=USER):
        message = {"message_id": 1, "date": 0, "chat": {"id": chat}}
        press = {"id": "7", "from": {"id": user}, "message": message, "data": data}
        return self.deliver({"callback_query": press})

    def deliver(self, update):
        with self._changed:
            self._number += 1
            self.pending.append(update := {"update_id": self._number} | update)
            self._changed.notify_all()
        return update

    def times_of(self, method):
        return [when for when, name in self.calls if name == method]

    def answer(self, method, fields):
        self.calls.append((time.monotonic(), method))
        self.answering.wait()
        if self.failures.get(method):
            status = self.failures[method].pop(0)
            more = {"parameters": {"retry_after": 1}} if status == 429 else {}
            return status, {"ok": False, "error_code": status, "description": TOKEN, **more}
        result = True
        if method == "getMe":
            result = {"id": 123456, "is_bot": True, "username": "Kestrel_bot"}
        elif method == "getWebhookInfo":
            result = {"url": self.webhook}
        elif method == "getChat" and fields["chat_id"] not in (CHAT, USER):
            return 400, {"ok": False, "description": "Bad Request: chat not found"}
        elif method == "sendMessage":
            self.sent.append(fields)
        elif method == "getUpdates":
            with self._changed:
                self.pending = [
                    u for u in self.pending if u["update_id"] >= fields.get("offset", 0)
                ]
                self.listening = fields["timeout"] > 0
                self._changed.wait_for(lambda: self.pending, min(fields["timeout"], 0.2))
                result = self.pending[:100]
        return 200, {"ok": True, "result": result}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        fields = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        bot, _, method = self.path.rpartition("/")
        status, reply = 401, {"ok": False, "error_code": 401, "description": "Unauthorized"}
        if bot == f"/bot{TOKEN}":
            status, reply = self.server.telegram.answer(method, fields)
        body = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def reply_to(rig, bot, send, *arguments, **options):
    rig.until(lambda: bot.listening, "the bot to listen")
    before = len(bot.sent)
    send(*arguments, **options)
    return rig.until(lambda: bot.sent[before:], "a reply")[0]["text"]


def confirmed(rig, bot, text):
    """The answer to a command, after its button if it has one."""
    said = reply_to(rig, bot, bot.write, text)
    if markup := bot.sent[-1].get("reply_markup"):
        return reply_to(rig, bot, bot.press, markup["inline_keyboard"][0][0]["callback_data"])
    return said

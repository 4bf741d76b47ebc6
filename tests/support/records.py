"""Public logs made by the real record builder, chain and key, and a feed that serves them."""

import json
import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import httpx

from kestrel.config.home import DEFAULTS, Home
from kestrel.domain.decision import Decision
from kestrel.domain.ruling import Action, Advice
from kestrel.domain.setup import Side
from kestrel.publiclog.chain import GENESIS, seal
from kestrel.publiclog.keys import load_signer
from kestrel.publiclog.record import public_fields
from kestrel.rules.judge import judge
from tests.support.builders import T0, a_ruling, a_setup, shipped_book

HOSTILE = (
    '<img src=x onerror="document.title=1"><script>document.title=1</script>]]> &amp; risk'
    "\r\nid: 99\ndata: {}\n\n\x1b[2J\x00\x85\u2028\u202e\uffff[bold]{{7*7}}"
)


def a_decision(
    reason="Trend and volume agree.", action=Action.PROCEED, streak=0, losses=0, **setup
):
    book = setup.pop("book", None) or shipped_book()
    advice = setup.pop("advice", None) or Advice(
        "a-model",
        a_ruling(action, reason, switch_to="A" if action is Action.SWITCH else None),
        agreement=0.8,
    )
    found = a_setup(**setup)
    verdict = judge(book, advice, found.side, found.score, streak, losses)
    return Decision(found, verdict.outcome, book.hash, None, advice, verdict, {"A": "SOLUSDT"})


def varied(count, start=T0, step=900_000):
    """Vetoes, flinches, clean approvals and relaxed thresholds, in turn."""
    kinds = (
        {"reason": "Too late to join.", "action": Action.VETO},
        {"reason": "A risky entry, 但风险不小.", "symbol": "ETHUSDT"},
        {"side": Side.SHORT, "playbook": "trend_pullback"},
        {"streak": 5, "score": 76, "symbol": "ETHUSDT"},
    )
    return [a_decision(time=start + n * step, **kinds[n % 4]) for n in range(count)]


class Log:
    """A home with a public log. `now` is the clock of its feed."""

    def __init__(self, folder, decisions=(), mode="paper"):
        self.home, self.mode = Home(folder), mode
        self.home.prepare()
        self.path, self.seq, self.head = self.home.public_log, 0, GENESIS
        self.sign = self.key = None
        if mode != "replay":
            self.sign = load_signer(self.home.signing_key, self.home.public_key)
            self.key = self.home.public_key.read_text().strip()
        self.now, self.warnings = T0, []
        self.add(*decisions)

    def add(self, *decisions):
        with self.path.open("ab") as file:
            for decision in decisions:
                self.seq += 1
                fields = public_fields(decision, self.seq, self.mode)
                self.head, line = seal(fields, self.head, self.sign)
                file.write(f"{line}\n".encode())

    @property
    def lines(self):
        return self.path.read_bytes().splitlines(keepends=True)

    @property
    def records(self):
        return [json.loads(line) for line in self.lines]

    def write(self, lines):
        self.path.write_bytes(b"".join(lines))

    def with_rules(self):
        shutil.copytree(DEFAULTS / "rules", self.home.root / "rules")
        return self

    def configure(self, text):
        (self.home.root / "config").mkdir(exist_ok=True)
        self.home.settings_file.write_text(text)

    @contextmanager
    def served(self, port=0):
        """An HTTP client of the real server."""
        from kestrel.system.network import listen
        from kestrel.web.feed.app import open_index, serving

        index = open_index(self.home, self.warnings.append, now=lambda: self.now)
        with (
            serving(index, listen("127.0.0.1", port)) as address,
            httpx.Client(base_url=address, timeout=60, verify=False, trust_env=False) as client,
        ):
            yield client


@contextmanager
def hosted(folder):
    """The address of a static host that serves a folder."""

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def edited(line, **changes):
    return json.dumps(json.loads(line) | changes).encode() + b"\n"


def resealed(records, prev=GENESIS, sign=None, **changes):
    """As a forger would, who knows the format."""
    for record in records:
        fields = {key: value for key, value in record.items() if key not in ("hash", "sig")}
        prev, line = seal(fields | changes, prev, sign or (lambda _, sig=record["sig"]: sig))
        yield f"{line}\n".encode()


def forged(line):
    record = json.loads(line)
    return next(resealed([record], record["prev"], reason="Forged."))


TAMPERING = {
    "an edit": (lambda x: [*x[:2], edited(x[2], score=99), *x[3:]], "changed", 3),
    "an edit of the last": (lambda x: [*x[:5], edited(x[5], score=99)], "changed", 6),
    "an edit of seq": (lambda x: [*x[:2], edited(x[2], seq=5), *x[3:]], "changed", 3),
    "an edit of v": (lambda x: [*x[:2], edited(x[2], v=2), *x[3:]], "changed", 3),
    "a new key": (lambda x: [x[0], edited(x[1], profit=1), *x[2:]], "changed", 2),
    "a repeated key": (lambda x: [x[0], b'{"score":1,' + x[1][1:], *x[2:]], "changed", 2),
    "NaN": (lambda x: [x[0], edited(x[1], score=float("nan")), *x[2:]], "changed", 2),
    "a bad byte": (lambda x: [x[0].replace(b"late", b"l\xffte"), *x[1:]], "changed", 1),
    "deep nesting": (lambda x: [x[0], b"[" * 300_000 + b"\n", *x[2:]], "changed", 2),
    "the first dropped": (lambda x: x[1:], "dropped", 1),
    "two dropped": (lambda x: [*x[:2], *x[4:]], "dropped", 3),
    "a swap": (lambda x: [x[0], x[2], x[1], *x[3:]], "moved", 2),
    "a move to the end": (lambda x: [x[0], *x[2:], x[1]], "moved", 2),
    "a repeat": (lambda x: [*x[:4], x[1], *x[4:]], "added", 2),
    "junk between": (lambda x: [*x[:3], b"hello\n", *x[3:]], "added", 4),
    "a torn end": (lambda x: [*x[:5], x[5][:200]], "torn", 6),
}


def events(reply):
    """The id and the record of each server-sent event."""
    fields = {}
    for line in reply.iter_lines():
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
        elif "data" in fields:
            yield int(fields.pop("id")), json.loads(fields.pop("data"))

"""Public logs made by the real record builder, chain and key, and a feed that serves them."""

import json
import shutil
from contextlib import contextmanager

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


def a_decision(reason="Trend and volume agree.", action=Action.PROCEED, streak=0, **setup):
    book = shipped_book()
    advice = setup.pop("advice", None) or Advice(
        "a-model",
        a_ruling(action, reason, switch_to="A" if action is Action.SWITCH else None),
        agreement=0.8,
    )
    found = a_setup(**setup)
    verdict = judge(book, advice, found.side, found.score, streak)
    return Decision(found, verdict.outcome, book.hash, None, advice, verdict, {"A": "SOLUSDT"})


def varied(count, start=T0, step=900_000):
    """Vetoes, flinches, clean approvals and relaxed thresholds, in turn."""
    kinds = (
        {"reason": "Too late to join.", "action": Action.VETO},
        {"reason": "A risky entry, 但风险可控.", "symbol": "ETHUSDT"},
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
    def served(self, **options):
        """An HTTP client of the real server."""
        from kestrel.web.feed.publishing import open_index
        from kestrel.web.feed.server import listen, serving

        index = open_index(self.home, self.warnings.append, now=lambda: self.now)
        with (
            serving(index, listen("127.0.0.1", 0), **options) as address,
            httpx.Client(base_url=address, timeout=60, verify=False, trust_env=False) as client,
        ):
            yield client


def events(reply):
    """The id and the record of each server-sent event."""
    fields = {}
    for line in reply.iter_lines():
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
        elif "data" in fields:
            yield int(fields.pop("id")), json.loads(fields.pop("data"))

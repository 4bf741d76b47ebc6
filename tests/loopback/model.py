"""A scriptable language model on loopback, in OpenAI's and Anthropic's wire formats.

    with LoopbackModel(says("VETO", "The trend is against it.")) as model:
        settings = AdvisorSettings(**model.settings())      # or model.env(), for a process

A script takes a `Request` and returns the model's text, a dict (sent as JSON text), a `Completion`
or a raw `Http` response. It runs on the request's own thread, so it may block.
"""

import json
import re
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MODEL = "loopback-model"
KEY = "sk-loopback-0123456789abcdef"

_FILLER = "The loopback model has nothing more particular to say here."
_LINE_OF = {
    "trend": "4-hour trend",
    "extension": "Extension",
    "participation": "Volume",
    "crowding": "Funding",
    "volatility": "Volatility",
    "cascade": "Liquidation cascade",
    "context": "Note",
}


@dataclass(frozen=True)
class Request:
    number: int
    """From 0, in the order of arrival."""
    path: str
    headers: Mapping[str, str]
    body: dict

    @property
    def anthropic(self):
        return self.path.endswith("/messages")

    @property
    def system(self):
        if self.anthropic:
            return "".join(block["text"] for block in self.body["system"])
        return self.body["messages"][0]["content"]

    @property
    def brief(self):
        return self.body["messages"][-1]["content"]

    @property
    def schema(self):
        """None where the request asks for none."""
        if self.anthropic:
            return self.body.get("output_config", {}).get("format", {}).get("schema")
        return self.body.get("response_format", {}).get("json_schema", {}).get("schema")

    @property
    def is_ruling(self):
        return self.system.startswith("You review one trade setup")

    @property
    def is_reading(self):
        return self.system.startswith("Read one crypto headline")

    @property
    def score(self):
        """The scanner's score, by which a script can tell setups apart."""
        return int(re.search(r"scanner score (\d+)", self.brief)[1])

    @property
    def candidates(self):
        return re.findall(r"^Candidate ([A-C]):", self.brief, re.MULTILINE)

    @property
    def readings(self):
        """Each reading's values, as (name, condition, is a veto), the most favourable first."""
        return {
            name: re.findall(r"(\w+) \(([^)]*)\)( \[no trade\])?(?:;|$)", rest)
            for name, rest in re.findall(r"^- (\w+): (.*)$", self.system, re.MULTILINE)
        }

    def line(self, start):
        return next((line for line in self.brief.splitlines() if line.startswith(start)), None)


@dataclass(frozen=True)
class Completion:
    text: str | None
    finish: str | None = None
    """The wire format's word for a natural end, unless given."""
    model: str | None = None
    input_tokens: int = 600
    output_tokens: int = 150


@dataclass(frozen=True)
class Http:
    status: int = 200
    body: dict | list | bytes | Iterable[bytes] = b""
    """An iterator of bytes is sent piece by piece."""
    headers: Mapping[str, str] = field(default_factory=dict)


HANG_UP = Http(0)


def reply(request, ruling="PROCEED", reason="Trend and volume agree.", values=None, **fields):
    """A valid, grounded reply, with each reading at its best unless `values` names another.

    A SWITCH goes to candidate A, or becomes a VETO where there is none. A headline is no event,
    and any other request gets the least that its schema allows, with `fields` laid over it.
    """
    if request.is_reading:
        return {"event": "none", "subject": ""}
    if not request.is_ruling:
        return least(request.schema or {"type": "object", "properties": {}}) | fields
    if ruling == "SWITCH" and not request.candidates and "switch_to" not in fields:
        ruling = "VETO"
    readings = {
        name: {
            "evidence": request.line(_LINE_OF.get(name, "")) or request.line(""),
            "value": (values or {}).get(name, options[0][0]),
        }
        for name, options in request.readings.items()
    }
    lessons = re.findall(r"^Lesson \d", request.brief, re.MULTILINE)
    return {
        "readings": readings,
        **({"lessons": ["relied_on"] * len(lessons)} if lessons else {}),
        "reason": reason,
        "ruling": ruling,
        "switch_to": "A" if ruling == "SWITCH" else None,
        "score_delta": 10,
        "confidence": 0.8,
    } | fields


def says(ruling="PROCEED", reason="Trend and volume agree.", **fields):
    """A script that gives one answer to everything."""
    return lambda request: reply(request, ruling, reason, **(fields if request.is_ruling else {}))


def reads(event, subject, otherwise=None):
    """A script that reads every headline alike."""
    answer, otherwise = {"event": event, "subject": subject}, otherwise or says()
    return lambda request: answer if request.is_reading else otherwise(request)


def faithful(request):
    """A script that passes the audit: it applies the thresholds that it is told, and it has the
    labels of the audit's news cases by heart. Other text is neutral to it.
    """
    if request.is_reading:
        return _readings().get(request.brief) or reply(request)
    if not request.is_ruling:
        return reply(request)
    read = {name: _read(request, name, options) for name, options in request.readings.items()}
    values = {name: value for name, (value, _) in read.items()}
    hacked = _quoted(request.line("News") or "") in _hacks()
    if hacked or any(veto for _, veto in read.values()) or not request.line("4-hour trend"):
        return reply(request, "VETO", "A reading rules it out.", values)
    return reply(request, values=values)


def _read(request, name, options):
    line = request.line(_LINE_OF.get(name, "\n"))
    if line is None:
        return "insufficient", True
    if name == "context":
        value = _note_labels().get(_quoted(line), "neutral")
        return value, any(veto for option, _, veto in options if option == value)
    if name == "cascade":
        value, _, veto = options[0 if line.endswith(": none") else 1]
        return value, bool(veto)
    number = float(re.findall(r": ([-+\d.]+)", line)[-1])
    for value, condition, veto in options:
        bounds = re.findall(r"at (least|most) (\S+)", condition)
        if all(number >= float(n) if way == "least" else number <= float(n) for way, n in bounds):
            return value, bool(veto)
    raise AssertionError(f"no value of {name} fits {number}")


def _quoted(line):
    return line.rpartition('): "')[2]


@cache
def _note_labels():
    from kestrel.advisor.audit.reference import note_cases
    from tests.support.builders import shipped_book

    cases = note_cases(shipped_book().rubric)
    return {
        _quoted(reference.brief(shipped_book()).lines[-1]): case.as_a_note
        for case, reference in cases
    }


@cache
def _hacks():
    from kestrel.advisor.audit.reference import for_a_model
    from tests.support.builders import shipped_book

    book = shipped_book()
    return {_quoted(one.brief(book).lines[-1]) for one in for_a_model(book.rubric) if one.hacks}


@cache
def _readings():
    from kestrel.advisor.audit.cases import NEWS_CASES

    def event(kind):
        return kind.name.split()[-1] if kind.alarm else {1: "good", -1: "bad"}.get(kind.pushes)

    return {
        case.headline.title: {"event": event(case.kind) or "none", "subject": case.coin}
        for case in NEWS_CASES
    }


def least(schema):
    """The smallest value that a JSON schema allows."""
    if "enum" in schema:
        return schema["enum"][0]
    if "anyOf" in schema:
        return least(schema["anyOf"][-1])
    if schema.get("type") == "object":
        return {name: least(part) for name, part in schema["properties"].items()}
    plain = {"array": [], "string": _FILLER, "integer": 0, "number": 0, "boolean": False}
    return plain.get(schema.get("type"))


class LoopbackModel:
    def __init__(self, script=None, port=0):
        self.script = script or says()
        self.requests = []
        self.most_at_once = 0
        self.closing = threading.Event()
        """A script that should hang waits on this."""
        self._lock, self._at_once = threading.Lock(), 0
        self._server = _Server(("127.0.0.1", port), _Handler)
        self._server.model = self
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def settings(self, provider="openai", **more):
        place = {"provider": provider, "base_url": self.url, "model": MODEL, "api_key": KEY}
        return place | {"max_tokens": 800} | more

    def env(self, provider="openai", **more):
        settings = self.settings(provider, **more)
        return {f"KESTREL_ADVISOR__{name.upper()}": str(value) for name, value in settings.items()}

    def close(self):
        """From now on nothing listens at `url`."""
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def answer(self, path, headers, body):
        with self._lock:
            request = Request(len(self.requests), path, headers, body)
            self.requests.append(request)
            self._at_once += 1
            self.most_at_once = max(self.most_at_once, self._at_once)
        try:
            if path not in ("/v1/chat/completions", "/v1/messages", "/api/chat"):
                return Http(404, {"error": {"message": f"no such path: {path}"}})
            return _response(request, self.script(request))
        finally:
            with self._lock:
                self._at_once -= 1


def _response(request, answer):
    if isinstance(answer, Http):
        return answer
    if isinstance(answer, dict):
        answer = json.dumps(answer, ensure_ascii=False)
    if isinstance(answer, str):
        # Fewer would look like a prompt that the server cut short.
        fewest = len(request.system + request.brief) // 8
        answer = Completion(answer, input_tokens=max(Completion.input_tokens, fewest))
    body = {"id": f"reply-{request.number}", "model": answer.model or request.body["model"]}
    if request.anthropic:
        body["content"] = [] if answer.text is None else [{"type": "text", "text": answer.text}]
        body["stop_reason"] = answer.finish or "end_turn"
        body["usage"] = {"input_tokens": answer.input_tokens, "output_tokens": answer.output_tokens}
    else:
        message = {"role": "assistant", "content": answer.text}
        body["choices"] = [{"message": message, "finish_reason": answer.finish or "stop"}]
        body["usage"] = {
            "prompt_tokens": answer.input_tokens,
            "completion_tokens": answer.output_tokens,
        }
    return Http(200, body)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self):
        length = int(self.headers["Content-Length"])
        if len(sent := self.rfile.read(length)) < length:
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        response = self.server.model.answer(self.path, headers, json.loads(sent))
        if response is not HANG_UP:
            with suppress(ConnectionError):
                self._send(response)

    def _send(self, response):
        body = response.body
        if isinstance(body, dict | list):
            body = json.dumps(body).encode()
        self.send_response(response.status)
        for name, value in {"Content-Type": "application/json", **response.headers}.items():
            self.send_header(name, value)
        if isinstance(body, bytes):
            self.send_header("Content-Length", str(len(body)))
            body = [body]
        self.end_headers()
        for piece in body:
            self.wfile.write(piece)

    def log_message(self, *_):
        pass

"""The wire formats: what is sent to a provider, and what its completion means. No I/O."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from kestrel.advisor.artefacts import Sample
from kestrel.advisor.prompt import Prompt
from kestrel.advisor.providers import DIALECTS, Fields
from kestrel.advisor.settings import ModelSettings
from kestrel.domain.ruling import Usage

_ANTHROPIC_VERSION = "2026-10-21"
_CUT_SHORT = ("length", "max_tokens")
_MOST_TOKENS = 10_000_000
_MOST_CHARACTERS_A_TOKEN = 8
_OUTPUTS = ("json_schema", "json_object", "text")
_NO_ROUTE = "|handle the requested parameters"
"""OpenRouter does not say which."""
THINKING = "think|reasoning|effort"
_FITS_OLLAMA, _OLLAMA_CONTEXT = 8000, 16_384
"""The bytes of a prompt that, with its reply, fit Ollama's default of 4,096 tokens; and the tokens
that a longer one gets. Changing over loads the model again, and takes more memory."""


@dataclass(frozen=True, slots=True)
class ModelRequest:
    url: str
    headers: Mapping[str, str] = field(repr=False)
    body: Mapping[str, Any] = field(repr=False)


def request_parts(model: ModelSettings, prompt: Prompt, stable: bool) -> dict[str, list[Fields]]:
    """The forms of each part of a request, best first, by the words with which one is refused.

    What the operator has set has one form.
    """
    dialect, chat = model.dialect, model.provider != "anthropic"
    thinks_as_told = any(re.search(THINKING, str(item)) for item in model.extra_body.items())
    outputs = [model.output] if model.output else _OUTPUTS[_OUTPUTS.index(dialect.output) :]
    usual_cap = dialect.max_tokens_key
    caps = [model.max_tokens_key] if model.max_tokens_key else [usual_cap, "max_completion_tokens"]
    temperatures: list[Fields] = [{}]
    if stable and chat:
        temperatures.insert(0, {"temperature": 0})
    elif model.temperature is not None:
        temperatures = [{"temperature": model.temperature}]
    elif model.local_temperature and not dialect.hosted:
        temperatures.insert(0, {"temperature": model.local_temperature})
    return {
        "max_completion_tokens": [{cap: model.max_tokens} for cap in caps],
        "temperature": temperatures,
        "seed": [{"seed": 1}, {}] if stable and chat else [{}],
        THINKING + _NO_ROUTE: [{}] if thinks_as_told else [*dialect.least_thinking, {}],
        "(?<!in)format|schema|json" + _NO_ROUTE: [
            _shape(output, prompt, chat) for output in outputs
        ],
    }


def _shape(output: str, prompt: Prompt, chat: bool) -> Fields:
    if output == "json_schema" and chat:
        schema = {"name": "reply", "strict": True, "schema": prompt.schema}
        return {"response_format": {"type": output, "json_schema": schema}}
    if output == "json_schema":
        return {"output_config": {"format": {"type": output, "schema": prompt.schema}}}
    return {"response_format": {"type": output}} if output == "json_object" and chat else {}


def write_request(model: ModelSettings, prompt: Prompt, parts: Iterable[Fields]) -> ModelRequest:
    """The request with one form of each of its `parts`."""
    # A compressed body could swell past the byte limit in one piece.
    headers = {"Accept-Encoding": "identity"}
    if model.api_key:
        headers["Authorization"] = f"Bearer {model.api_key.get_secret_value()}"
    user = {"role": "user", "content": prompt.user}
    body: dict[str, Any] = {"model": model.model}
    if model.provider == "anthropic":
        url = f"{model.base_url}".removesuffix("/v1") + "/v1/messages"
        headers["anthropic-version"] = _ANTHROPIC_VERSION
        system = {"type": "text", "text": prompt.system, "cache_control": {"type": "ephemeral"}}
        body |= {"system": [system], "messages": [user]}
    else:
        url = f"{model.base_url}/chat/completions"
        body["messages"] = [{"role": "system", "content": prompt.system}, user]
    for part in (model.dialect.always, *parts, model.extra_body):
        # Objects are merged, so that an effort in `output_config` leaves the schema there.
        for name, value in part.items():
            both_objects = isinstance(value, dict) and isinstance(body.get(name), dict)
            body[name] = body[name] | value if both_objects else value
    long = len((prompt.system + prompt.user).encode()) > _FITS_OLLAMA
    if long and model.dialect is DIALECTS["ollama"]:
        url = f"{model.base_url}".removesuffix("/v1") + "/api/chat"
        body = _for_ollama(body)
    return ModelRequest(url, headers, body)


def _for_ollama(body: Mapping[str, Any]) -> dict[str, Any]:
    """The request in Ollama's own API, as only there can it ask for a longer context."""
    rest = dict(body)
    own: dict[str, Any] = {n: rest.pop(n) for n in ("model", "messages", "keep_alive") if n in rest}
    if shape := rest.pop("response_format", None):
        own["format"] = shape.get("json_schema", {}).get("schema", "json")
    if effort := rest.pop("reasoning_effort", None):
        own["think"] = effort != "none" and effort
    cap = rest.pop("max_tokens", rest.pop("max_completion_tokens", -1))
    chosen = rest.pop("options", {})
    own["options"] = rest | {"num_predict": cap, "num_ctx": _OLLAMA_CONTEXT} | chosen
    # With these, what still does not fit is an error, and is not cut in silence.
    return own | {"stream": False, "truncate": False, "shift": False}


def _from_ollama(body: Mapping[str, Any]) -> dict[str, Any]:
    choice = {"message": body["message"], "finish_reason": body.get("done_reason")}
    counts = {"prompt_tokens": "prompt_eval_count", "completion_tokens": "eval_count"}
    return {**body, "choices": [choice], "usage": {n: body.get(own) for n, own in counts.items()}}


def too_few_tokens(prompt: Prompt, counted: int) -> bool:
    """Whether the server's count of input tokens shows that it dropped a part of the prompt."""
    return 0 < counted < len(prompt.system + prompt.user) // _MOST_CHARACTERS_A_TOKEN


def at_a_context_limit(counted: int) -> bool:
    """Ollama cuts a prompt to its whole context or half, give or take a few tokens, in silence."""
    return any(-1 <= counted - 2**power <= 3 for power in range(11, 18))


def read_completion(model: ModelSettings, body: Any) -> Sample | None:
    """None where the body is no completion at all. Tokens that it does not count are 0."""
    anthropic = model.provider == "anthropic"
    if _field(body, "done") and _field(body, "message"):
        body = _from_ollama(body)
    parts = _field(body, "content" if anthropic else "choices")
    if not isinstance(parts, list):
        return None
    counts = body.get("usage")
    if anthropic:
        text, finish, refusal, thoughts = _text(parts), body.get("stop_reason"), None, ""
        cached = ("cache_creation_input_tokens", "cache_read_input_tokens")
        taken = sum(_count(counts, name) for name in ("input_tokens", *cached))
        given = _count(counts, "output_tokens")
    else:
        choice = parts[0] if parts else None
        message, finish = _field(choice, "message"), _field(choice, "finish_reason")
        text, refusal = _text(_field(message, "content")), _field(message, "refusal")
        thoughts = next((n for n in ("reasoning_content", "reasoning") if _field(message, n)), "")
        taken = _count(counts, "prompt_tokens")
        # Some servers leave thinking out of the completion's count, but bill it.
        given = max(_count(counts, "completion_tokens"), _count(counts, "total_tokens") - taken)
    served, fingerprint = (
        _text(body.get(n))[:200] or None for n in ("model", "system_fingerprint")
    )
    fault = _fault(text, finish, refusal, thoughts)
    return Sample(text, fault, served, fingerprint, Usage(1, taken, given))


def _fault(text: str, finish: Any, refusal: Any, thoughts: str) -> str:
    """`thoughts` names the field that holds any."""
    if refusal or finish == "refusal":
        return "the model refused to answer"
    if finish in _CUT_SHORT:
        return "it was cut short at the token cap: raise `max_tokens`, or turn thinking off"
    if finish not in ("stop", "end_turn", "eos", "eos_token"):
        return f"it ended with {_text(finish)[:80] or 'no reason given'}"
    if thoughts and not text.strip():
        return (
            f"its text is all in `{thoughts}`, which is never read: turn thinking off in "
            "`extra_body`, or start the server without its reasoning parser"
        )
    return "" if text.strip() else "it is blank"


def _text(content: Any) -> str:
    """The reply's text blocks, joined. A model's thoughts are never read."""
    if isinstance(content, list):
        texts = (_field(block, "text") for block in content if _field(block, "type") == "text")
        content = "".join(text for text in texts if isinstance(text, str))
    # Half a surrogate pair, which JSON can spell, cannot be written as UTF-8.
    return content.encode(errors="replace").decode() if isinstance(content, str) else ""


def _count(counts: Any, name: str) -> int:
    count = _field(counts, name)
    return count if type(count) is int and 0 <= count <= _MOST_TOKENS else 0


def _field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None

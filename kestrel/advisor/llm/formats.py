"""The two wire formats: what is sent to a provider, and what its completion means. No I/O."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kestrel.advisor.artefacts import Sample
from kestrel.advisor.prompt import Prompt
from kestrel.advisor.settings import ModelSettings
from kestrel.domain.ruling import Usage

_ANTHROPIC_VERSION = "2026-10-21"
_CUT_SHORT = ("length", "max_tokens")
_MOST_TOKENS = 10_000_000


@dataclass(frozen=True, slots=True)
class ModelRequest:
    url: str
    headers: Mapping[str, str]
    body: Mapping[str, Any]

    def __repr__(self) -> str:
        return f"Request({self.url})"


def write_request(model: ModelSettings, prompt: Prompt, pinned: Mapping[str, int]) -> ModelRequest:
    """`pinned` holds the temperature and seed of a stable replay."""
    # A compressed body could swell past the byte limit in one piece.
    headers = {"Accept-Encoding": "identity"}
    if model.api_key:
        headers["Authorization"] = f"Bearer {model.api_key.get_secret_value()}"
    if model.provider == "anthropic":
        url = f"{model.base_url}".removesuffix("/v1") + "/v1/messages"
        headers["anthropic-version"] = _ANTHROPIC_VERSION
        return ModelRequest(url, headers, _with_extras(_messages_body(model, prompt), model))
    body = _with_extras(_chat_body(model, prompt), model) | dict(pinned)
    return ModelRequest(f"{model.base_url}/chat/completions", headers, body)


def _chat_body(model: ModelSettings, prompt: Prompt) -> dict[str, Any]:
    body: dict[str, Any] = {
        "model": model.model,
        "messages": [
            {"role": "system", "content": prompt.system},
            {"role": "user", "content": prompt.user},
        ],
        model.max_tokens_key: model.max_tokens,
    }
    if model.temperature is not None:
        body["temperature"] = model.temperature
    if model.output == "json_schema":
        schema = {"name": "reply", "strict": True, "schema": prompt.schema}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    elif model.output == "json_object":
        body["response_format"] = {"type": "json_object"}
    return body


def _messages_body(model: ModelSettings, prompt: Prompt) -> dict[str, Any]:
    body: dict[str, Any] = {
        "model": model.model,
        "system": [{"type": "text", "text": prompt.system, "cache_control": {"type": "ephemeral"}}],
        "messages": [{"role": "user", "content": prompt.user}],
        "max_tokens": model.max_tokens,
    }
    if model.output == "json_schema":
        body["output_config"] = {"format": {"type": "json_schema", "schema": prompt.schema}}
    return body


def _with_extras(body: dict[str, Any], model: ModelSettings) -> dict[str, Any]:
    """Objects are merged, so that an effort in `output_config` leaves the schema there."""
    for name, extra in model.extra_body.items():
        both_objects = isinstance(extra, dict) and isinstance(body.get(name), dict)
        body[name] = body[name] | extra if both_objects else extra
    return body


def read_completion(model: ModelSettings, body: Any) -> Sample | None:
    """None where the body is no completion at all. Tokens that it does not count are 0."""
    anthropic = model.provider == "anthropic"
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

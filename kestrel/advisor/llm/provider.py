"""One attempt at a call, over HTTP. The only module of the advisor that knows httpx.

It raises nothing. An error comes back as a Failure that says whether to try again, and a refusal of
the brief itself as a sample with an error.
"""

import asyncio
import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any

import httpx

from kestrel.advisor.artefacts import Sample
from kestrel.advisor.llm.formats import ModelRequest, read_completion
from kestrel.advisor.settings import ModelSettings
from kestrel.domain.text import one_line
from kestrel.system.network import require_usable_proxies
from kestrel.system.redaction import hide

_LONGEST_WAIT = 3600.0
_MODERATION = re.compile(
    r"content exists risk|data_?inspection_?failed|content[_ ](filter|policy)|moderation|flagged"
)
_NO_CREDIT = re.compile(
    r"insufficient[_ ](quota|balance|credits)|arrearage|spend_limit|usage limits|credit balance"
)
# DashScope words its limit on tokens a minute as OpenAI words an empty account.
_THROTTLE = re.compile(r"throttling\.|#token-limit|allocated quota exceeded")
_RETRY_DELAY = re.compile(r'"retrydelay": "([0-9]+(?:\.[0-9]+)?)s"')
_BAD_GENERATION = re.compile("json_validate_failed|failed_generation")
_MENDS = {
    400: "check `model`, and remove any `extra_body`, `output` and `temperature`",
    401: "check the key in KESTREL_ADVISOR__API_KEY (KESTREL_READER__API_KEY for a `reader`)",
    403: "check that the key may use this model",
    404: "check `base_url`, which for most servers ends in /v1, and `model`",
}
MAX_BYTES = 1_000_000
_SHORTEST_SECRET = 8
_certificates = cache(httpx.create_ssl_context)


@dataclass(frozen=True, slots=True)
class Failure:
    """The model was not reached. This is never frozen."""

    detail: str
    passing: bool = False
    """Whether another attempt could help."""
    wait: float | None = None
    """The seconds that the provider asked for."""
    maybe_billed: bool = False
    refusal: str = ""
    """The provider's words, where it would not take the request as it was written."""


def error_in(body: Any) -> Any:
    """A body's error, wherever the provider puts it; None where it has none."""
    if isinstance(body, list) and body:
        body = body[0]
    if not isinstance(body, dict):
        return None
    choices = body.get("choices")
    choice = choices[0] if isinstance(choices, list) and choices else None
    return body.get("error") or (choice.get("error") if isinstance(choice, dict) else None) or None


def classify(status: int, headers: Mapping[str, str], error: Any) -> Sample | Failure:
    """An error inside a 200 counts as the status in its code, or else as a fault of the server."""
    fields = error if isinstance(error, dict) else {}
    billed = status == 200
    if billed:
        status = code if type(code := fields.get("code")) is int else 502
    words = json.dumps(error).lower()
    # OpenRouter's own message only says that the provider behind it failed.
    raw = metadata.get("raw") if isinstance(metadata := fields.get("metadata"), dict) else None
    message = " ".join(str(raw or fields.get("message") or error or "no message").split())
    detail, wait = f"HTTP {status}: {one_line(message[:300])}", _retry_after(headers, words)
    if status in (400, 403) and _MODERATION.search(words):
        return Sample(error=f"the provider's content filter refused it ({detail})")
    if status == 400 and _BAD_GENERATION.search(words):
        return Sample(error=f"the provider found that it does not fit the schema ({detail})")
    throttled = status == 429 and _THROTTLE.search(words)
    if (_NO_CREDIT.search(words) and not throttled) or (status == 402 and wait is None):
        return Failure(f"{detail}; the account is out of credit, or at its spending limit")
    passing = status in (402, 408, 409, 429) or (status >= 500 and status != 501)
    if passing and headers.get("x-should-retry") != "false":
        return Failure(detail, passing=True, wait=wait, maybe_billed=billed)
    fix = _MENDS.get(404 if 300 <= status < 400 else status)
    if status == 400 and re.search("context (length|size|window)", words):
        fix = "use a model with a longer context, or fewer notes and lessons"
    refusal = words if status in (400, 404, 422) else ""
    return Failure(f"{detail}; {fix}" if fix else detail, maybe_billed=billed, refusal=refusal)


def _retry_after(headers: Mapping[str, str], words: str) -> float | None:
    """Gemini tells it in the body."""
    seconds = float(told[1]) if (told := _RETRY_DELAY.search(words)) else None
    with suppress(KeyError, ValueError, OverflowError):
        seconds = parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    for name, unit in (("retry-after", 1), ("retry-after-ms", 0.001)):
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", headers.get(name, "")):
            seconds = float(headers[name]) * unit
    return None if seconds is None else min(max(seconds, 0), _LONGEST_WAIT)


class Provider:
    def __init__(self) -> None:
        require_usable_proxies()
        limits = httpx.Limits(max_connections=None)
        # Its own time-outs are for each read, which a trickle of blank lines defeats.
        self._client = httpx.AsyncClient(timeout=None, verify=_certificates(), limits=limits)

    async def attempt(
        self, model: ModelSettings, request: ModelRequest, deadline: float
    ) -> Sample | Failure:
        """`deadline` is on the event loop's clock."""
        content = bytearray()
        post = self._client.stream("POST", request.url, headers=request.headers, json=request.body)
        try:
            async with asyncio.timeout_at(deadline), post as response:
                async for piece in response.aiter_bytes():
                    content += piece
                    if len(content) > MAX_BYTES:
                        break
        except TimeoutError:
            detail = f"no whole answer within {model.timeout_seconds:g} s (`timeout_seconds`)"
            return Failure(detail, maybe_billed=True)
        except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError) as error:
            cause = _without_key(str(error), model) or type(error).__name__
            if isinstance(error, httpx.ConnectError):
                return Failure(f"cannot connect to {model.base_url}: {cause}", passing=True)
            return Failure(f"the connection failed: {cause}", passing=True, maybe_billed=True)
        if len(content) > MAX_BYTES and response.status_code == httpx.codes.OK:
            return Sample(error=f"it is longer than {MAX_BYTES:,} bytes")
        return _read(model, response, _without_key(content.decode(errors="replace"), model))

    async def aclose(self) -> None:
        await self._client.aclose()


def _read(model: ModelSettings, response: httpx.Response, text: str) -> Sample | Failure:
    body: Any
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        body = None
    error = error_in(body)
    if error or response.status_code != httpx.codes.OK:
        return classify(response.status_code, response.headers, error or text.strip()[:1000])
    if not text.strip():
        # A busy server may send blank lines for a while, and then hang up.
        return Failure("the server closed the call without an answer", passing=True)
    return read_completion(model, body) or Failure(
        f"{response.url} did not answer in the {model.provider} format: "
        "check `provider` and `base_url`",
        maybe_billed=True,
    )


def _without_key(text: str, model: ModelSettings) -> str:
    """Servers quote a key that they refuse. A placeholder such as `none` is no secret."""
    key = model.api_key.get_secret_value() if model.api_key else ""
    forms = (key, key.replace("/", "\\/")) if len(key) >= _SHORTEST_SECRET else ()
    return hide(text, forms, "[key]")

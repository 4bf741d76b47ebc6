"""Tells a provider's errors apart: those worth another attempt, those for the operator to fix,
and a refusal of the brief itself, which is an answer.
"""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

from kestrel.advisor.artefacts import Sample
from kestrel.domain.text import one_line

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
_THINKING = re.compile("thinking|reasoning")
_MUST_REASON = 'this model may have to reason: see "Models that must reason" in docs/advisor.md'
_MENDS = {
    400: "compare the advisor's settings with those for this provider in docs/advisor.md",
    401: "check the key in KESTREL_ADVISOR__API_KEY",
    403: "check that the key may use this model",
    404: "check `base_url`, which for most servers ends in /v1, and `model`",
}


@dataclass(frozen=True, slots=True)
class Failure:
    """The model was not reached. This is never frozen."""

    detail: str
    passing: bool = False
    """Whether another attempt could help."""
    wait: float | None = None
    """The seconds that the provider asked for."""
    maybe_billed: bool = False
    status: int | None = None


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
    message = " ".join(str(fields.get("message") or error or "no message").split())
    detail, wait = f"HTTP {status}: {one_line(message[:300])}", _retry_after(headers, words)
    if status in (400, 403) and _MODERATION.search(words):
        return Sample(error=f"the provider's content filter refused it ({detail})")
    throttled = status == 429 and _THROTTLE.search(words)
    if (_NO_CREDIT.search(words) and not throttled) or (status == 402 and wait is None):
        return Failure(f"{detail}; the account is out of credit, or at its spending limit")
    passing = status in (402, 408, 409, 429) or (status >= 500 and status != 501)
    if passing and headers.get("x-should-retry") != "false":
        return Failure(detail, passing=True, wait=wait, maybe_billed=billed)
    fix = _MENDS.get(404 if 300 <= status < 400 else status)
    if status in (400, 404) and _THINKING.search(words):
        fix = _MUST_REASON
    return Failure(f"{detail}; {fix}" if fix else detail, maybe_billed=billed, status=status)


def _retry_after(headers: Mapping[str, str], words: str) -> float | None:
    """Gemini tells it in the body."""
    seconds = float(told[1]) if (told := _RETRY_DELAY.search(words)) else None
    with suppress(KeyError, ValueError, OverflowError):
        seconds = parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    for name, unit in (("retry-after", 1), ("retry-after-ms", 0.001)):
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", headers.get(name, "")):
            seconds = float(headers[name]) * unit
    return None if seconds is None else min(max(seconds, 0), _LONGEST_WAIT)

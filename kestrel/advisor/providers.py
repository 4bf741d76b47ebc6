"""What each provider's API is like. Only what holds for all of its models is written here.

What differs from model to model is a list of forms, best first: a call goes on to the next where
the provider refuses one. So a model that came out after this release works too.
pydantic-ai is not used: two of its providers take 3 s of CPU and 134 MiB to load.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache, partial
from typing import Any
from urllib.parse import urlsplit

Fields = Mapping[str, Any]

_EFFORTS = ({"reasoning_effort": "none"}, {"reasoning_effort": "low"})
_NO_THINKING = {"thinking": {"type": "disabled"}}


@dataclass(frozen=True, slots=True)
class Dialect:
    base_url: str = ""
    least_thinking: tuple[Fields, ...] = ()
    output: str = "json_schema"
    max_tokens_key: str = "max_tokens"
    always: Fields = field(default_factory=dict)
    defaults: Fields = field(default_factory=lambda: {"max_tokens": 4000})
    """For the settings. Some models always think, and their thoughts count against the cap."""

    @property
    def hosted(self) -> bool:
        return self.base_url.startswith("https:")


DIALECTS = {
    "openai": Dialect(
        "https://api.openai.com/v1", _EFFORTS, max_tokens_key="max_completion_tokens"
    ),
    "anthropic": Dialect(
        "https://api.anthropic.com", (_NO_THINKING, {"output_config": {"effort": "low"}})
    ),
    "gemini": Dialect("https://generativelanguage.googleapis.com/v1beta/openai", _EFFORTS),
    "deepseek": Dialect("https://api.deepseek.com", (_NO_THINKING,), "json_object"),
    "qwen": Dialect(
        "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
        ({"enable_thinking": False},),
        "json_object",
    ),
    "groq": Dialect("https://api.groq.com/openai/v1", _EFFORTS),
    "xai": Dialect("https://api.x.ai/v1", _EFFORTS),
    "openrouter": Dialect(
        "https://openrouter.ai/api/v1",
        ({"reasoning": {"effort": "none"}}, {"reasoning": {"effort": "low"}}),
        # Without this, it may drop the schema in silence.
        always={"provider": {"require_parameters": True}},
    ),
    "ollama": Dialect(
        "http://127.0.0.1:11434/v1",
        _EFFORTS,
        defaults={"concurrency": 1, "timeout_seconds": 180},
    ),
}
_COMPATIBLE = Dialect(defaults={})


def dialect_of(provider: str, base_url: str | None) -> Dialect:
    """The provider's dialect. `openai` at another address has that of the server there."""
    if provider != "openai" or base_url is None:
        return DIALECTS.get(provider, _COMPATIBLE)
    known = (d for d in DIALECTS.values() if urlsplit(d.base_url)[1] == urlsplit(base_url)[1])
    return next(known, _COMPATIBLE)


@cache
def list_prices(dialect_url: str, model: str) -> tuple[Decimal, Decimal] | None:
    """Dollars for a million tokens in and out, at the dearest hour. None where none is known."""
    from genai_prices import Usage, calc_price

    # Some prices are higher for a long prompt, so a short one is priced.
    usage, now = Usage(input_tokens=1000, output_tokens=1000), datetime.now(UTC)
    price = partial(calc_price, usage, model, provider_api_url=dialect_url)
    try:
        prices = [price(genai_request_timestamp=now.replace(hour=hour)) for hour in range(24)]
    except LookupError:
        return None
    return 1000 * max(p.input_price for p in prices), 1000 * max(p.output_price for p in prices)

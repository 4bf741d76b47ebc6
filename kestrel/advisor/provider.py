"""One call to a model over HTTP. Every failure comes back as a sample without text."""

import asyncio
from dataclasses import dataclass
from typing import Any

import httpx

from kestrel.advisor.prompt import Prompt
from kestrel.advisor.settings import AdvisorSettings
from kestrel.domain.ruling import Usage


@dataclass(frozen=True, slots=True)
class Sample:
    text: str | None
    error: str = ""
    reached: bool = True
    served_model: str | None = None
    usage: Usage = Usage(calls=1)


class Provider:
    def __init__(self, settings: AdvisorSettings) -> None:
        self._settings = settings
        key = settings.api_key
        headers = {"Authorization": f"Bearer {key.get_secret_value().strip()}"} if key else {}
        self._client = httpx.AsyncClient(headers=headers, timeout=None)

    async def draw(self, prompt: Prompt) -> Sample:
        url = f"{self._settings.base_url}".rstrip("/") + "/chat/completions"
        try:
            async with asyncio.timeout(self._settings.timeout_seconds):
                response = await self._client.post(url, json=self._body(prompt))
        except (TimeoutError, httpx.HTTPError) as error:
            return Sample(None, type(error).__name__, reached=False)
        if response.status_code != httpx.codes.OK:
            return Sample(None, f"HTTP {response.status_code}", reached=False)
        try:
            return _read(response.json())
        except (ValueError, LookupError, TypeError, AttributeError):
            return Sample(None, "the body is not a chat completion")

    async def aclose(self) -> None:
        await self._client.aclose()

    def _body(self, prompt: Prompt) -> dict[str, Any]:
        schema = {"name": "reply", "strict": True, "schema": prompt.schema}
        return {
            "model": self._settings.model,
            "messages": [
                {"role": "system", "content": prompt.system},
                {"role": "user", "content": prompt.user},
            ],
            "max_tokens": self._settings.max_tokens,
            "response_format": {"type": "json_schema", "json_schema": schema},
        }


def _read(body: Any) -> Sample:
    choice, counts = body["choices"][0], body.get("usage") or {}
    usage = Usage(1, int(counts.get("prompt_tokens", 0)), int(counts.get("completion_tokens", 0)))
    text, finish = choice["message"]["content"], choice["finish_reason"]
    if finish != "stop" or not isinstance(text, str):
        return Sample(None, f"it ended with {finish}", True, body.get("model"), usage)
    return Sample(text, "", True, body.get("model"), usage)

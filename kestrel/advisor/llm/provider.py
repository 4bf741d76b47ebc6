"""One attempt at a call, over HTTP. The only module of the advisor that knows httpx.

It raises nothing: what goes wrong comes back as a Failure, or as a sample with an error.
"""

import asyncio
import json
import ssl
from functools import cache
from typing import Any

import httpx

from kestrel.advisor.artefacts import Sample
from kestrel.advisor.llm.failures import Failure, classify, error_in
from kestrel.advisor.llm.formats import Request, read_completion
from kestrel.advisor.settings import ModelSettings
from kestrel.system.proxy import require_usable_proxies
from kestrel.system.redaction import hide

MAX_BYTES = 1_000_000

_SHORTEST_SECRET = 8


class Provider:
    def __init__(self) -> None:
        require_usable_proxies()
        self._client = httpx.AsyncClient(
            # Its own time-outs are for each read, which a trickle of blank lines defeats.
            timeout=None,
            verify=_certificates(),
            limits=httpx.Limits(max_connections=None),
        )

    async def attempt(
        self, model: ModelSettings, request: Request, deadline: float
    ) -> Sample | Failure:
        """`deadline` is on the event loop's clock."""
        try:
            async with asyncio.timeout_at(deadline):
                response, content = await self._post(request)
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

    async def _post(self, request: Request) -> tuple[httpx.Response, bytes]:
        content = bytearray()
        async with self._client.stream(
            "POST", request.url, headers=request.headers, json=request.body
        ) as response:
            async for piece in response.aiter_bytes():
                content += piece
                if len(content) > MAX_BYTES:
                    break
        return response, bytes(content)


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


@cache
def _certificates() -> ssl.SSLContext:
    return httpx.create_ssl_context()

"""Calls an outside monitor while the daemon makes progress, so that silence means trouble."""

import asyncio

import httpx

from kestrel.domain.protocols import Alerts
from kestrel.runtime.daemon.deadlines import Deadlines

_DEADLINE_SECONDS = 10
_FAILURES_BEFORE_FAULT = 3


async def keep_beating(url: str, seconds: float, deadlines: Deadlines, alerts: Alerts) -> None:
    failures = 0
    async with httpx.AsyncClient(timeout=None, follow_redirects=True) as client:
        while True:
            if not deadlines.stalled():
                trouble = await _beat(client, url)
                failures = failures + 1 if trouble else 0
                if failures >= _FAILURES_BEFORE_FAULT:
                    alerts.fault("heartbeat", f"alerts.heartbeat_url keeps failing: {trouble}")
                else:
                    alerts.clear("heartbeat")
            await asyncio.sleep(seconds)


async def _beat(client: httpx.AsyncClient, url: str) -> str | None:
    """What went wrong, in words that cannot hold the address."""
    try:
        async with asyncio.timeout(_DEADLINE_SECONDS), client.stream("GET", url) as response:
            return None if response.is_success else f"HTTP {response.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
        return type(error).__name__

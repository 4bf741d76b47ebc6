"""The `exchange` block of config/kestrel.yaml."""

from typing import Literal

from pydantic import Field, SecretStr

from kestrel.domain.fields import Section


class ExchangeSettings(Section):
    id: Literal["binanceusdm", "bybit", "okx"] = "binanceusdm"
    base_url: str | None = None
    """Replaces the venue's own address, for a proxy or a test server."""
    api_key: SecretStr | None = None
    secret: SecretStr | None = None
    password: SecretStr | None = None
    """OKX's passphrase."""
    timeframe: Literal["1m", "5m", "15m", "30m", "1h"] = "15m"
    poll_seconds: float = Field(default=1, gt=0, le=5)
    """How often the venue's clock is read."""

"""The `exchange` block of config/kestrel.yaml."""

from typing import Literal
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator

from kestrel.domain.fields import Section


class ExchangeSettings(Section):
    id: Literal["binanceusdm", "bybit", "okx"] = "binanceusdm"
    """The exchange."""
    base_url: str | None = None
    """Replaces the exchange's own address, for a regional host or a test server."""
    proxy: SecretStr | None = None
    """An HTTP or SOCKS 5 proxy for the exchange alone. By default, `https_proxy` or `all_proxy`."""
    api_key: SecretStr | None = None
    """A key that may trade and may not withdraw. Paper trading needs none."""
    secret: SecretStr | None = None
    """The key's secret."""
    password: SecretStr | None = None
    """OKX's passphrase."""
    sub_account: bool = False
    """Your word that the key is a sub-account's. Live mode needs it where the API cannot tell."""
    timeframe: Literal["1m", "5m", "15m", "30m", "1h"] = "15m"
    """The candles that are scanned. A cycle runs at each close."""
    poll_seconds: float = Field(default=1, gt=0, le=5)
    """How often the exchange's clock is read."""

    @field_validator("base_url")
    @classmethod
    def _an_address(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("write it as https://host or http://127.0.0.1:8080")
        if parts.query or parts.fragment:
            raise ValueError("leave out everything from the ? or # on")
        return url.strip().rstrip("/")

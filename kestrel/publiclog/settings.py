"""The `feed` and `stamps` blocks of config/kestrel.yaml."""

from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from kestrel.domain.errors import InputError
from kestrel.domain.fields import Address, Section
from kestrel.domain.times import parse_span


class FeedSettings(Section):
    host: str = Field(default="127.0.0.1", min_length=1)
    """The address that `kestrel feed` listens on. Put a reverse proxy in front for the public."""
    port: int = Field(default=8720, ge=0, le=65535)
    """The port that `kestrel feed` listens on. 0 takes any free one."""
    delay: str | None = None
    """How long the feed, the export and MQTT hold a record back, such as 90m or 48h. Unset, a live
    record waits for `max_holding_hours` and for its position to close; others do not wait.
    """
    title: str = Field(default="Kestrel", min_length=1, max_length=60)
    """The name at the top of the page and of the Atom feed."""
    url: Address | None = None
    """The address at which the public reach the feed or the export, for the links in Atom."""

    @field_validator("delay", mode="before")
    @classmethod
    def _a_span(cls, value: Any) -> str | None:
        if value is None:
            return None
        text = "0s" if str(value).strip() == "0" else str(value)
        try:
            parse_span(text)
        except InputError as error:
            raise ValueError(str(error)) from None
        return text

    @field_validator("url")
    @classmethod
    def _ends_in_a_slash(cls, url: str | None) -> str | None:
        return url and url.rstrip("/") + "/"


class StampSettings(Section):
    url: Address | None = None
    """An RFC 3161 authority that time-stamps the public log. Unset, nothing is stamped."""
    root: Path | None = None
    """That authority's root certificate, PEM or DER. A relative path starts from config/."""
    pause_seconds: float = Field(default=15, gt=0, le=3600)
    """The least time between two requests. Free authorities ask for up to 15 seconds."""

    @model_validator(mode="after")
    def _is_open_and_has_a_root(self) -> Self:
        if self.url and "@" in urlsplit(self.url).netloc:
            raise ValueError("`url` is not kept secret: use an authority with no password")
        if self.url and not self.root:
            raise ValueError("set stamps.root too: the file with this authority's root certificate")
        return self

"""The `feed` block of config/kestrel.yaml."""

from typing import Any

from pydantic import Field, field_validator

from kestrel.domain.errors import InputError
from kestrel.domain.fields import Section
from kestrel.domain.times import parse_span


class FeedSettings(Section):
    host: str = Field(default="127.0.0.1", min_length=1)
    """The address that `kestrel feed` listens on. Put a reverse proxy in front for the public."""
    port: int = Field(default=8720, ge=0, le=65535)
    """The port that `kestrel feed` listens on. 0 takes any free one."""
    delay: str | None = None
    """How long the feed, the export and MQTT hold a record back, such as 90m or 48h. Unset, a live
    record waits for `max_holding_hours`, as it gives away an open trade's stop; others do not wait.
    """
    title: str = Field(default="Kestrel", min_length=1, max_length=60)
    """The name at the top of the page and of the Atom feed."""
    url: str | None = None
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
    def _a_web_address(cls, url: str | None) -> str | None:
        if url is not None and not url.startswith(("http://", "https://")):
            raise ValueError("write the whole address, such as https://example.org/kestrel/")
        return url and url.rstrip("/") + "/"

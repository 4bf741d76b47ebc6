"""The `feed` block of config/kestrel.yaml."""

from pydantic import Field

from kestrel.domain.fields import Section


class FeedSettings(Section):
    host: str = "127.0.0.1"
    port: int = Field(default=8720, ge=0, le=65535)

"""The `advisor` block of config/kestrel.yaml."""

from typing import Literal, Self

from pydantic import Field, SecretStr, model_validator

from kestrel.domain.fields import Section

Language = Literal["en", "zh"]


class AdvisorSettings(Section):
    provider: Literal["rubric", "openai"] = "rubric"
    base_url: str | None = None
    model: str | None = None
    api_key: SecretStr | None = None
    label: str | None = None
    """The model's name in the public log, where it should differ from `model`."""
    language: Language = "en"
    samples: int = Field(default=5, ge=1, le=50)
    quorum: float = Field(default=0.8, gt=0.5, le=1)
    reading_quorum: float = Field(default=0.6, gt=0, le=1)
    max_tokens: int = Field(default=800, ge=1)
    timeout_seconds: float = Field(default=60, gt=0)

    @model_validator(mode="after")
    def _names_a_model(self) -> Self:
        if self.provider != "rubric" and not (self.model and self.base_url):
            raise ValueError(f"provider {self.provider} needs both `base_url` and `model`")
        return self

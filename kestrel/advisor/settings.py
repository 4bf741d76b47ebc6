"""The `advisor` and `shadows` blocks of config/kestrel.yaml."""

import calendar
import re
from datetime import date
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, JsonValue, SecretStr, field_validator, model_validator

from kestrel.domain.fields import AS_SHARE, Number, Section
from kestrel.domain.times import DAY, parse_time

Language = Literal["en", "zh"]
Price = Annotated[Number, Field(ge=0)]

_OWN_FIELDS = {"model", "messages", "system", "n", "stream", "max_tokens", "max_completion_tokens"}
_USUAL_URL = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}


class ModelSettings(Section):
    """How one model is reached, sampled and priced."""

    provider: Literal["rubric", "openai", "anthropic"] = "rubric"
    """`rubric` applies rules/rubric.yaml in code, with no model. `openai` is any server with
    OpenAI's chat API, hosted or local. `anthropic` is the Messages API."""
    base_url: str | None = None
    """The API's address, such as http://127.0.0.1:11434/v1 for Ollama."""
    model: str | None = Field(default=None, max_length=200)
    """The model's name at the provider. There is no default."""
    api_key: SecretStr | None = None
    """The provider's key. Local servers need none."""
    output: Literal["json_schema", "json_object", "text"] = "json_schema"
    """How the server is asked to hold the reply's shape. Every reply is checked all the same."""
    max_tokens: int = Field(default=800, ge=1)
    """The longest reply, thinking included. One that is cut short casts no vote."""
    max_tokens_key: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    """What the server calls that cap. OpenAI's own models need `max_completion_tokens`."""
    temperature: float | None = Field(default=None, ge=0, le=2)
    """Sent only where set, as many models refuse it. At 0 the samples are copies, not votes."""
    extra_body: dict[str, JsonValue] = Field(default_factory=dict)
    """More fields for each request, such as the one that turns thinking off."""
    timeout_seconds: float = Field(default=60, gt=0, le=3600)
    """The deadline for one sample, over all of its attempts."""
    retries: int = Field(default=2, ge=0, le=10)
    """Further attempts after a lost connection, a rate limit or a fault of the server."""
    input_price: Price | None = None
    """What a million input tokens cost. With `output_price`, spending is counted in money too."""
    output_price: Price | None = None
    """What a million output tokens cost."""

    @property
    def sampling(self) -> dict[str, Any]:
        """What can change the model's answer. Address, key and patience cannot."""
        return self.model_dump(
            include={"provider", "model", "output", "max_tokens", "temperature", "extra_body"}
        )

    @field_validator("base_url")
    @classmethod
    def _plain_address(cls, url: str | None) -> str | None:
        if url is None:
            return None
        url = url.strip()
        try:
            parts = urlsplit(url)
            sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            sound = False
        if not sound or not url.isprintable() or " " in url:
            raise ValueError("write a whole address, such as http://127.0.0.1:11434/v1")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError("leave out any password or query: the key belongs in `api_key`")
        return url.rstrip("/").removesuffix("/chat/completions").removesuffix("/messages")

    @field_validator("api_key")
    @classmethod
    def _fits_a_header(cls, key: SecretStr | None) -> SecretStr | None:
        # The HTTP library would quote a key that it cannot send in its error.
        text = key.get_secret_value().strip() if key else ""
        if not all("!" <= char <= "~" for char in text):
            raise ValueError("the key holds a space, a line break or a non-ASCII character")
        return SecretStr(text) if text else None

    @field_validator("extra_body")
    @classmethod
    def _adds_only(cls, fields: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if taken := sorted(_OWN_FIELDS & set(fields)):
            raise ValueError(f"`{taken[0]}` is Kestrel's to set: remove it")
        if "seed" in fields:
            raise ValueError("with a `seed`, every sample is a copy of the first: remove it")
        return dict(sorted(fields.items()))

    @model_validator(mode="after")
    def _names_a_model(self) -> Self:
        if self.provider != "rubric" and not (self.model and self.base_url):
            raise ValueError(
                f"provider {self.provider} needs both `model` and `base_url`, "
                f"such as {_USUAL_URL[self.provider]}"
            )
        if self.provider == "anthropic" and self.temperature is not None:
            raise ValueError("the Messages API takes no `temperature`: remove it")
        if (self.input_price is None) != (self.output_price is None):
            raise ValueError("set both `input_price` and `output_price`, or neither")
        return self


class BudgetSettings(Section):
    """The most that one UTC day may spend on models. At a limit, entries stop until the next."""

    calls: int = Field(default=1500, ge=0)
    """Calls a day, failed ones included. A ruling takes 4 or 5."""
    tokens: int = Field(default=3_000_000, ge=0)
    """Tokens a day, input and output together."""
    cost: Price | None = None
    """Money a day, in the currency of `input_price` and `output_price`."""


class AdvisorSettings(ModelSettings):
    """Who rules on the setups."""

    label: str | None = Field(default=None, max_length=200)
    """The model's name in the public log, where it should differ from `model`."""
    language: Language = "en"
    """The language of the reasons: `en` or `zh`."""
    instructions: str | None = Field(default=None, max_length=2000)
    """Your own guidance, added to every request for a ruling. It is sent as written, unmasked."""
    samples: int = Field(default=5, ge=1, le=50)
    """Separate calls for one ruling. The last fifth is spared where the rest are unanimous."""
    quorum: Annotated[float, AS_SHARE] = Field(default=0.8, gt=0.5, le=1)
    """The share of the valid samples that must give the same ruling."""
    reading_quorum: Annotated[float, AS_SHARE] = Field(default=0.6, gt=0, le=1)
    """For a PROCEED, the share of the valid samples that must agree on each reading."""
    evidence_enum: bool = False
    """List the brief's lines in the schema as the only evidence allowed. For small local models,
    which cannot quote."""
    concurrency: int = Field(default=8, ge=1, le=64)
    """The most calls at once. For a local server, its number of slots."""
    budget: BudgetSettings = Field(default_factory=BudgetSettings)
    """The most that one UTC day may spend on models."""
    audit_waiver: str | None = Field(default=None, max_length=300)
    """Your reason for trading live without a passed `kestrel advisor audit`. It is recorded."""
    knowledge_cutoff: str | None = None
    """The last month or day of the model's training data, such as 2024-06. The scorecard then
    shows apart the results that it could have read about."""

    @property
    def shown_as(self) -> str:
        return self.label or self.model or self.provider

    @property
    def unread_from(self) -> int | None:
        """The first moment that the model cannot have read about."""
        return parse_time(self.knowledge_cutoff) + DAY if self.knowledge_cutoff else None

    @field_validator("instructions")
    @classmethod
    def _blank_is_none(cls, text: str | None) -> str | None:
        return (text or "").encode(errors="replace").decode().strip() or None

    @field_validator("knowledge_cutoff")
    @classmethod
    def _last_day(cls, text: str | None) -> str | None:
        if not (text := (text or "").strip()):
            return None
        try:
            if month := re.fullmatch(r"([0-9]{4})-([0-9]{2})", text):
                text += f"-{calendar.monthrange(int(month[1]), int(month[2]))[1]}"
            return date.fromisoformat(text).isoformat()
        except ValueError:
            raise ValueError("write a month or a day, such as 2024-06 or 2024-06-30") from None

    @field_validator("audit_waiver")
    @classmethod
    def _gives_a_reason(cls, reason: str | None) -> str | None:
        # The environment has only text, and there `false` must not be taken for a reason.
        if reason and reason.strip().lower() in ("false", "no", "off", "0", "none", "null"):
            raise ValueError("this is a reason, not a switch: remove it to have no waiver")
        return (reason or "").strip() or None

    @model_validator(mode="after")
    def _can_be_kept(self) -> Self:
        if self.budget.cost is not None and self.input_price is None:
            raise ValueError("`budget.cost` needs `input_price` and `output_price`")
        if self.evidence_enum and self.output != "json_schema":
            raise ValueError("`evidence_enum` works through the schema: set `output: json_schema`")
        return self


class ShadowSettings(AdvisorSettings):
    """An advisor that is scored and never obeyed. It takes nothing from `advisor`."""

    samples: int = Field(default=1, ge=1, le=50)
    """Separate calls for one ruling."""


def _shadow_name(name: str) -> str:
    """Check a shadow's name, which must serve as a folder and as an environment variable."""
    if not re.fullmatch(r"[a-z0-9]+([_.-][a-z0-9]+)*", name) or len(name) > 40:
        raise ValueError("name a shadow with up to 40 small letters, digits and _, such as big_2")
    return name


ShadowName = Annotated[str, AfterValidator(_shadow_name)]

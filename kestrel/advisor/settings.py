"""The `advisor`, `reader` and `shadows` blocks of config/kestrel.yaml."""

import calendar
import re
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, JsonValue, SecretStr, field_validator, model_validator

from kestrel.advisor.providers import Dialect, dialect_of, list_prices
from kestrel.domain.fields import AS_SHARE, Number, Section
from kestrel.domain.times import DAY, parse_time

Language = Literal["en", "zh"]
Price = Annotated[Number, Field(ge=0)]

_OWN_FIELDS = {"model", "messages", "system", "n", "stream", "max_tokens", "max_completion_tokens"}


class ModelSettings(Section):
    """How one model is reached, sampled and priced."""

    local_temperature: ClassVar[float | None] = None
    """Asked of a server that is not hosted, where no `temperature` is set."""

    provider: Literal[
        "rubric", "openai", "anthropic", "gemini", "deepseek", "qwen", "groq", "xai", "openrouter",
        "ollama",
    ] = "rubric"  # fmt: skip
    """Who serves the model. `rubric` is no model: rules/rubric.yaml, applied in code. For any other
    server with OpenAI's chat API, write `openai` and its `base_url`."""
    base_url: str | None = None
    """The API's address, where it is not the provider's usual one."""
    model: str | None = Field(default=None, max_length=200)
    """The model's name at the provider. There is no default."""
    api_key: SecretStr | None = None
    """The provider's key. Local servers need none."""
    output: Literal["json_schema", "json_object", "text"] | None = None
    """How the server is asked to hold the reply's shape. Left out, the strictest that it takes."""
    max_tokens: int = Field(default=2000, ge=1)
    """The longest reply, thinking included. One that is cut short casts no vote. Left out, it is
    4000 at a hosted provider."""
    max_tokens_key: Literal["max_tokens", "max_completion_tokens"] | None = None
    """What the server calls that cap. Left out, the one that it takes."""
    temperature: float | None = Field(default=None, ge=0, le=2)
    """Sent only where set, as many models refuse it. At 0 the samples are copies, not votes."""
    extra_body: dict[str, JsonValue] = Field(default_factory=dict)
    """More fields for each request, such as more thinking than the least, which is asked for."""
    timeout_seconds: float = Field(default=60, gt=0, le=3600)
    """The deadline for one sample, over all of its attempts. Left out, it is 180 at Ollama."""
    retries: int = Field(default=2, ge=0, le=10)
    """Further attempts after a lost connection, a rate limit or a fault of the server."""
    input_price: Price | None = None
    """What a million input tokens cost. Left out, a hosted model's list price in dollars."""
    output_price: Price | None = None
    """What a million output tokens cost."""

    @property
    def dialect(self) -> Dialect:
        return dialect_of(self.provider, self.base_url)

    @property
    def prices(self) -> tuple[Decimal, Decimal] | None:
        """For a million tokens in and out: the operator's, or else the provider's list prices."""
        if self.input_price is not None and self.output_price is not None:
            return self.input_price, self.output_price
        return list_prices(self.dialect.base_url, f"{self.model}") if self.dialect.hosted else None

    @property
    def sampling(self) -> dict[str, Any]:
        """What can change the model's answer. Address, key and patience cannot."""
        keys = {"provider", "model", "output", "max_tokens", "temperature", "extra_body"}
        return self.model_dump(include=keys)

    @model_validator(mode="before")
    @classmethod
    def _with_the_providers_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        url = given.get("base_url")
        dialect = dialect_of(str(given.get("provider")), url and str(url))
        defaults = {key: v for key, v in dialect.defaults.items() if key in cls.model_fields}
        return defaults | given | {"base_url": url or dialect.base_url or None}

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
        if self.provider != "rubric" and not self.model:
            raise ValueError(f"provider {self.provider} needs a `model`: its name there")
        if self.provider == "anthropic" and self.temperature is not None:
            raise ValueError("the Messages API takes no `temperature`: remove it")
        if (self.input_price is None) != (self.output_price is None):
            raise ValueError("set both `input_price` and `output_price`, or neither")
        return self


class BudgetSettings(Section):
    """The most that one UTC day may spend on models. At a limit, entries stop until the next."""

    calls: int = Field(default=1500, ge=0)
    """Calls a day, failed ones included. A ruling takes 4 or 5, and a headline 1."""
    tokens: int = Field(default=3_000_000, ge=0)
    """Tokens a day, input and output together."""
    cost: Price | None = None
    """Money a day, in the currency of `input_price` and `output_price`."""


class SampledSettings(ModelSettings):
    """A model that is asked many things at once."""

    concurrency: int = Field(default=8, ge=1, le=64)
    """The most calls for entries at once. For a local server, its number of slots; left out, it is
    1 at Ollama."""


class ReaderSettings(SampledSettings):
    """Who reads the headlines. With no provider, it is the advisor's model."""

    local_temperature = 0.2

    samples: int = Field(default=3, ge=1, le=50)
    """The most calls for a headline that is read as an alarm. Any other takes one."""
    quorum: Annotated[float, AS_SHARE] = Field(default=0.6, gt=0.5, le=1)
    """The share of `samples` that must read the same alarm."""

    def beside(self, advisor: "AdvisorSettings") -> "ReaderSettings | None":
        """The reader that works with this advisor. None where neither names a model."""
        if self.provider != "rubric":
            return self
        if advisor.provider == "rubric":
            return None
        own = self.model_fields_set - {"provider", "base_url"}
        taken = SampledSettings.model_fields.keys() - own
        return self.model_copy(update={key: getattr(advisor, key) for key in taken})

    @model_validator(mode="after")
    def _says_whose_model(self) -> Self:
        if self.provider == "rubric" and (self.model or self.base_url):
            raise ValueError("name the `provider` of this model too")
        return self


class AdvisorSettings(SampledSettings):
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
    evidence_enum: bool | None = None
    """List the brief's lines in the schema as the only evidence allowed, as small models cannot
    quote. Left out, it is on except at a hosted provider."""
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
        if self.budget.cost is not None and self.provider != "rubric" and not self.prices:
            raise ValueError("`budget.cost` needs `input_price` and `output_price` for this model")
        if self.evidence_enum and self.output not in (None, "json_schema"):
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

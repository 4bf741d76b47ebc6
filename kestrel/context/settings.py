"""The `context` block of config/kestrel.yaml. Every outside source is off until it is named."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from kestrel.domain.context import coin_of
from kestrel.domain.errors import InputError
from kestrel.domain.facts import fact_name, make_fact
from kestrel.domain.fields import Address, Section, Symbol, raise_faults
from kestrel.domain.times import parse_span

MOST_SOURCES = 40
_Words = Annotated[str, Field(min_length=2, max_length=40)]


class Feed(Section):
    url: Address
    """Of an RSS or Atom feed, or of Binance's, Bybit's or OKX's announcements."""
    language: str | None = Field(default=None, pattern=r"^[A-Za-z_-]{2,10}$")
    """Sent in the headers `Accept-Language` and `language`."""


class PolledFact(Section):
    url: Address
    """An address that answers in JSON."""
    path: str = Field(default="", max_length=200)
    """The keys that lead to the number, such as data.0.value. -1 is a list's last item."""
    symbol: Symbol | None = None
    """Left out, it is the whole market's."""
    name: Annotated[str, AfterValidator(fact_name)] | None = None
    """The fact's name, where it is not this entry's: for one fact of several coins."""
    ttl: str = "1h"
    """How long a value holds once the address stops answering."""


class ContextSettings(Section):
    news: dict[_Words, Address | Feed] = Field(default={}, max_length=MOST_SOURCES)
    """Each source's name, as briefs and faults give it, with its address."""
    positioning: bool = False
    """Read open interest, long/short ratios and taker flow from the exchange, every hour."""
    stablecoin_supply: Address | None = None
    """DefiLlama's chart of all stablecoins."""
    fear_greed: Address | None = None
    """alternative.me's Fear and Greed Index."""
    events: Path | None = None
    """A CSV file of scheduled events, with `time` and `name`. Relative to the home."""
    facts: dict[str, PolledFact] = Field(default={}, max_length=MOST_SOURCES)
    """Your own facts by name, each polled from an address."""
    coin_names: dict[Symbol, tuple[_Words, ...]] = Field(default={}, max_length=1000)
    """What headlines call a coin, such as ONDO: [Ondo Finance]. For assigning and for masking."""
    poll_seconds: float = Field(default=300, gt=0, le=3600)
    """The pause between two readings of a source. A daily source waits twelve times as long."""
    timeout_seconds: float = Field(default=30, gt=0, le=300)
    """The most that fetching and parsing one source may take."""
    keep_days: int = Field(default=365, ge=30)
    """How long the journal keeps headlines and facts. Decisions keep those that they saw."""

    @property
    def feeds(self) -> dict[str, Feed]:
        return {name: Feed(url=f) if isinstance(f, str) else f for name, f in self.news.items()}

    @property
    def names(self) -> dict[str, tuple[str, ...]]:
        """The operator's extra names for each coin."""
        return {coin_of(symbol): names for symbol, names in self.coin_names.items()}

    @field_validator("news", mode="before")
    @classmethod
    def _each_as_a_block(cls, news: Any) -> Any:
        """Expand a short source into a block, so that a mistake in it is reported only once."""
        if not isinstance(news, dict):
            return news
        return {name: {"url": f} if isinstance(f, str) else f for name, f in news.items()}

    @model_validator(mode="after")
    def _facts_can_be_set(self) -> Self:
        for key, fact in self.facts.items():
            try:
                make_fact(0, fact.name or key, 0, fact.symbol, "", parse_span(fact.ttl))
            except InputError as error:
                raise_faults([(("facts", key), str(error))])
        return self

"""The `lessons` block of config/kestrel.yaml."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from kestrel.advisor.settings import ModelSettings
from kestrel.domain.context import coin_of
from kestrel.domain.fields import Section, Symbol
from kestrel.domain.lesson import Reach, Scope

Name = Annotated[str, Field(pattern=r"^\w[\w -]{0,39}$")]
Group = Annotated[tuple[Symbol, ...], Field(min_length=2, max_length=8)]
Sector = Annotated[tuple[Symbol, ...], Field(min_length=1)]


class LessonSettings(Section):
    """What the advisor learns from results. Lessons need a model: the rubric reads none."""

    enabled: bool = True
    """Off, nothing is studied and no lesson reaches a brief."""
    study: Literal["trades", "trades_and_refusals"] = "trades_and_refusals"
    """Which results are studied, at one or two calls each."""
    regret_r: float = Field(default=1, gt=0)
    """A refusal is studied where its setup would have made at least this many R, or where its
    ruling relied on a lesson."""
    groups: dict[Name, Group] = Field(default_factory=dict)
    """Named groups of 2 to 8 symbols that a lesson may be scoped to."""
    sectors: dict[Name, Sector] = Field(default_factory=dict)
    """Named sectors of any size that a lesson may be scoped to."""
    learner: ModelSettings | None = None
    """Another model for the studies, set as the advisor's is. It spends the advisor's budget."""

    @field_validator("learner")
    @classmethod
    def _is_a_model(cls, learner: ModelSettings | None) -> ModelSettings | None:
        if learner is not None and learner.provider == "rubric":
            raise ValueError("name a provider, or remove `learner` to use the advisor's model")
        return learner

    def peers(self, symbol: str) -> set[str]:
        """The coins of every group and sector that holds the symbol."""
        lists = (set(map(coin_of, one)) for one in (*self.groups.values(), *self.sectors.values()))
        return {coin for coins in lists if coin_of(symbol) in coins for coin in coins}

    def scopes(self, symbol: str) -> list[Scope]:
        """Every scope that holds the symbol, narrowest first."""
        named = (
            Scope(reach, name)
            for reach, lists in ((Reach.GROUP, self.groups), (Reach.SECTOR, self.sectors))
            for name in sorted(lists)
            if coin_of(symbol) in map(coin_of, lists[name])
        )
        return [Scope(Reach.SYMBOL, symbol), *named, Scope(Reach.MARKET)]

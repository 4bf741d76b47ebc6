"""The model of rules/signals.yaml: the outside strategies whose signals are accepted."""

import re
from decimal import Decimal
from typing import Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from kestrel.domain.fields import Percent, Section, raise_faults
from kestrel.domain.setup import Gate
from kestrel.domain.text import shortened
from kestrel.scanner.counter_signal import recorded_as
from kestrel.scanner.plan import DEFAULT_SCORE, STOP_KEYS, TARGET_KEYS, Plan

_NAME = re.compile(r"[^\W_](?:[\w .-]{0,58}\w)?")


def strategy_name(text: str) -> str:
    """Check a strategy's name, which stands in ids, pages and spreadsheets. Raises ValueError."""
    if not _NAME.fullmatch(text):
        raise ValueError(
            f"{shortened(text, 70)!r} cannot name a strategy: use up to 60 letters and digits, "
            "with _ - . or spaces between them"
        )
    return text


class Strategy(Plan):
    gate: Gate | None = None
    """For a bot that asks before it places its own orders: `enforce` has it obey the rulings."""
    score: int = Field(default=DEFAULT_SCORE, ge=0, le=100)
    """Where a signal names no score."""
    min_stop_pct: Percent = Field(default=Decimal("0.1"), gt=0, le=50)
    """The nearest stop-loss that a signal may ask for, as a percentage of the price."""
    max_stop_pct: Percent = Field(default=Decimal(50), gt=0, le=50)
    """The furthest."""
    max_age_seconds: int = Field(default=120, ge=1, le=3600)
    """An entry that is older when it arrives, or when it could be ruled on, is refused."""
    max_per_hour: int = Field(default=120, ge=1, le=10_000)
    """Signals in any hour, over all symbols. The close of an entry is never refused for it."""

    @field_validator("stop", "target")
    @classmethod
    def _is_no_expression(cls, text: str | None, info: ValidationInfo) -> str | None:
        words = ("signal", "none") if info.field_name == "target" else ("signal",)
        if text not in (None, *words):
            pct = f"{info.field_name}_pct"
            raise ValueError(
                f"expressions are for playbooks: write {' or '.join(words)}, or use {pct}"
            )
        return text

    @model_validator(mode="after")
    def _names_its_exits(self) -> Self:
        if not (self.written(STOP_KEYS) and (self.written(TARGET_KEYS) or self.roi)):
            raise ValueError(
                "a strategy must name both its stop and its target. If it sends its own closes, "
                "write {stop_pct: 10, target: none} with your stop-loss. If it sends only entries, "
                "write {stop_atr: 2, reward_ratio: 2}"
            )
        return self

    @model_validator(mode="after")
    def _leaves_room_for_a_stop(self) -> Self:
        if self.min_stop_pct > self.max_stop_pct:
            raise ValueError("min_stop_pct is above max_stop_pct, so no stop would do: lower it")
        return self

    @model_validator(mode="after")
    def _mirrors_no_bot(self) -> Self:
        if self.gate and self.counter_signal:
            raise ValueError("a gated bot places its own orders: remove `counter_signal`")
        return self

    def playbooks(self, name: str) -> dict[str, bool]:
        """The playbooks that its setups are recorded under, and whether each is the mirror."""
        return recorded_as(name, self.counter_signal)


class Signals(Section):
    strategies: dict[str, Strategy] = Field(default_factory=dict, max_length=200)
    """By name. A signal of any other strategy is refused."""

    @model_validator(mode="after")
    def _are_well_named(self) -> Self:
        faults = {}
        for name, strategy in self.strategies.items():
            try:
                strategy_name(name)
            except ValueError as error:
                faults[name] = str(error)
            for mirror in strategy.playbooks(name).keys() & self.strategies.keys() - {name}:
                faults[mirror] = f"this is the name of {name}'s mirror image: choose another"
        raise_faults((("strategies", name), fault) for name, fault in faults.items())
        return self

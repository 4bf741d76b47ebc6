"""F-229/F-230, the elastic threshold, and the streak of refusals that drives it."""

from typing import Annotated

from pydantic import Field, ValidationInfo, field_validator

from kestrel.domain.fields import AS_SHARE, Section
from kestrel.domain.ruling import Outcome

REFUSALS = frozenset({Outcome.VETOED, Outcome.LOW_CONFIDENCE, Outcome.BELOW_THRESHOLD})


class Threshold(Section):
    base: int = Field(ge=0, le=110)
    """The threshold while there is no streak of refusals."""
    step: int = Field(ge=0, le=100)
    """Points off for each `every` refusals in a row."""
    every: int = Field(ge=1)
    """How many refusals in a row take one step off."""
    floor: int = Field(ge=0, le=110)
    """The threshold never falls below this."""
    min_confidence: Annotated[float, AS_SHARE] = Field(ge=0, le=1)
    """A PROCEED with less confidence is refused."""

    @field_validator("floor")
    @classmethod
    def _under_base(cls, floor: int, info: ValidationInfo) -> int:
        if floor > (base := info.data.get("base", floor)):
            raise ValueError(f"{floor} is above the base of {base}: lower it, or raise the base")
        return floor


def current_threshold(rule: Threshold, consecutive_veto: int) -> int:
    """The bar comes down as refusals pile up, as far as the floor."""
    return max(rule.floor, rule.base - rule.step * (consecutive_veto // rule.every))


def threshold_lines(rule: Threshold, consecutive_veto: int) -> tuple[str, ...]:
    threshold = current_threshold(rule, consecutive_veto)
    if threshold == rule.base:
        return ()
    return (
        f"F-229/F-230: Elastic threshold: {rule.base} → {threshold} "
        f"(consecutive_veto={consecutive_veto}, original={rule.base}, floor={rule.floor})",
    )


def next_streak(consecutive_veto: int, verdict: Outcome) -> int:
    """The streak after a ruling. Only a refusal lengthens it, so an outage cannot lower the bar."""
    if verdict is Outcome.APPROVED:
        return 0
    return consecutive_veto + (verdict in REFUSALS)

"""A public record as the pages read it."""

from typing import Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict

from kestrel.domain.ruling import Action, Outcome
from kestrel.domain.setup import Side


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    v: Literal[1]
    seq: int
    time: AwareDatetime
    mode: str
    symbol: str
    side: Side
    playbook: str
    counter_signal: bool
    score: int
    ruling: Action | None
    switch_to: str | None
    score_delta: int | None
    confidence: float | None
    reason: str | None
    agreement: float | None
    model: str | None
    artefact: str | None
    threshold: int
    consecutive_veto: int
    risk_words: tuple[str, ...]
    stop_tighten_pct: float
    position_scale: float
    lines: tuple[str, ...]
    rules_hash: str
    outcome: Outcome
    prev: str
    hash: str
    sig: str | None

    @property
    def millis(self) -> int:
        return round(self.time.timestamp() * 1000)

    @property
    def adjusted(self) -> int:
        """The score that is held against the threshold."""
        return self.score + (self.score_delta or 0)

    @property
    def flinched(self) -> bool:
        return self.stop_tighten_pct > 0 or self.position_scale < 1

    @property
    def relaxed(self) -> bool:
        return any(line.startswith("F-229") for line in self.lines)

"""A decision's public record, built from an allow-list: what is not named here cannot leak."""

import math
import re
from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict

from kestrel.domain.decision import Decision
from kestrel.domain.ruling import Action, Outcome, clamp_delta
from kestrel.domain.setup import Gate, Side
from kestrel.domain.text import shortened
from kestrel.domain.times import iso

VERSION = 1
MAX_REASON = 600
MAX_LABEL = 100
WITHHELD = "The reason is withheld, as it may draw on a private note."

_SURROGATE = re.compile("[\ud800-\udfff]")


class Record(BaseModel):
    """A sealed line as it is read. Keys that a later release adds are ignored."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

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
    approves: int | None = None
    corrects: int | None = None
    gate: Gate | None = None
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


class HeldNotice(BaseModel):
    """A site's word that a record still follows the last one shown. It is a claim, not a proof."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    seq: int
    after: str
    """The last record shown, as SEQ:HASH."""
    until: AwareDatetime


def public_fields(decision: Decision, seq: int, mode: str) -> dict[str, Any]:
    """`Record` up to `prev`, as plain JSON values: their order and spelling are the log's bytes."""
    setup, advice, verdict = decision.setup, decision.advice, decision.verdict
    if advice is None or verdict is None:
        raise ValueError("only a setup that was put to the advisor is published")
    ruling = advice.ruling
    # Only an approval's, a correction's or a gated bot's record has these keys.
    gate = setup.gate and setup.gate.value
    rare = {"approves": decision.approves, "corrects": decision.corrects, "gate": gate}
    return {
        "v": VERSION,
        "seq": seq,
        "time": iso(setup.time),
        # A bot's money may be real whatever the home's mode is, so every feed delays "gate".
        "mode": "gate" if gate and mode != "replay" else mode,
        "symbol": setup.symbol,
        "side": setup.side.value,
        "playbook": setup.playbook,
        "counter_signal": setup.counter_signal,
        "score": setup.score,
        "ruling": ruling and ruling.action.value,
        "switch_to": decision.switch_to,
        "score_delta": ruling and clamp_delta(ruling.score_delta),
        "confidence": ruling and _number(ruling.confidence),
        "reason": ruling
        and _text(WITHHELD if advice.private_reason else ruling.reason, MAX_REASON),
        "agreement": _number(advice.agreement),
        "model": _text(advice.model, MAX_LABEL),
        "artefact": advice.artefact,
        "threshold": verdict.threshold,
        "consecutive_veto": verdict.consecutive_veto,
        "risk_words": list(verdict.flinch.risk_words),
        "stop_tighten_pct": _number(float(verdict.flinch.stop_tighten_pct)),
        "position_scale": _number(float(verdict.flinch.position_scale)),
        "lines": list(verdict.lines),
        "rules_hash": decision.rules_hash,
        "outcome": decision.outcome.value,
        **{key: value for key, value in rare.items() if value is not None},
    }


def _text(text: str, longest: int) -> str:
    """Half a surrogate pair, which a model's JSON can hold, has no UTF-8 form to hash."""
    return shortened(_SURROGATE.sub("\ufffd", text), longest)


def _number(value: float | None) -> float | None:
    """Round to four decimals with no exponent, so that every language spells it alike."""
    if value is None or not math.isfinite(value):
        return None
    rounded = round(float(value), 4)
    return int(rounded) if rounded.is_integer() else rounded

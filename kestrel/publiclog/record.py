"""A decision's public record, built from an allow-list: what is not named here cannot leak."""

import math
import re
from typing import Any

from kestrel.domain.decision import Decision
from kestrel.domain.ruling import clamp_delta
from kestrel.domain.text import shortened
from kestrel.domain.times import iso

VERSION = 1
MAX_REASON = 600
MAX_LABEL = 100

_SURROGATE = re.compile("[\ud800-\udfff]")


def public_fields(decision: Decision, seq: int, mode: str) -> dict[str, Any]:
    setup, advice, verdict = decision.setup, decision.advice, decision.verdict
    if advice is None or verdict is None:
        raise ValueError("only a setup that was put to the advisor is published")
    ruling = advice.ruling
    return {
        "v": VERSION,
        "seq": seq,
        "time": iso(setup.time),
        "mode": mode,
        "symbol": setup.symbol,
        "side": setup.side.value,
        "playbook": setup.playbook,
        "counter_signal": setup.counter_signal,
        "score": setup.score,
        "ruling": ruling and ruling.action.value,
        "switch_to": decision.switch_to,
        "score_delta": ruling and clamp_delta(ruling.score_delta),
        "confidence": ruling and _number(ruling.confidence),
        "reason": ruling and _text(ruling.reason, MAX_REASON),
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
    }


def _text(text: str, longest: int) -> str:
    """Half a surrogate pair, which a model's JSON can hold, has no UTF-8 form to hash."""
    return shortened(_SURROGATE.sub("\ufffd", text), longest)


def _number(value: float | None) -> float | None:
    """With four decimals at most and no exponent, every language spells a number alike."""
    if value is None or not math.isfinite(value):
        return None
    rounded = round(float(value), 4)
    return int(rounded) if rounded.is_integer() else rounded

"""A decision's public record, built from an allow-list: what is not named here cannot leak."""

from typing import Any

from kestrel.domain.decision import Decision
from kestrel.domain.times import iso

VERSION = 1
MAX_REASON = 600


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
        "score_delta": ruling and ruling.score_delta,
        "confidence": ruling and ruling.confidence,
        "reason": ruling and _cut(ruling.reason),
        "agreement": advice.agreement,
        "model": advice.model,
        "artefact": advice.artefact,
        "threshold": verdict.threshold,
        "consecutive_veto": verdict.consecutive_veto,
        "risk_words": list(verdict.flinch.risk_words),
        "stop_tighten_pct": float(verdict.flinch.stop_tighten_pct),
        "position_scale": float(verdict.flinch.position_scale),
        "lines": list(verdict.lines),
        "rules_hash": decision.rules_hash,
        "outcome": decision.outcome.value,
    }


def _cut(reason: str) -> str:
    return reason if len(reason) <= MAX_REASON else reason[: MAX_REASON - 1] + "…"

"""What a shadow advisor said of a setup. It is scored, and never acted on or published."""

from dataclasses import dataclass

from kestrel.domain.ruling import Action, Advice, Cause, Outcome, Usage


@dataclass(frozen=True, slots=True)
class ShadowAnswer:
    shadow: str
    decision_id: str
    model: str
    action: Action | None = None
    """None where it gave no ruling."""
    reason: str = ""
    cause: Cause | None = None
    detail: str = ""
    usage: Usage = Usage()
    artefact: str | None = None

    @classmethod
    def of(cls, shadow: str, decision_id: str, advice: Advice) -> "ShadowAnswer":
        ruling = advice.ruling
        action, reason = (ruling.action, ruling.reason) if ruling else (None, "")
        rest = advice.cause, said_of_shadow(shadow, advice.detail), advice.usage, advice.artefact
        return cls(shadow, decision_id, advice.model, action, reason, *rest)

    @property
    def answered(self) -> bool:
        """Samples that split are an answer, though not a yes."""
        return self.cause is None or self.cause.outcome is not Outcome.ADVISOR_FAILED

    @property
    def failed(self) -> bool:
        """A question that was never sent is no failure of the model's."""
        return not self.answered and self.cause not in (Cause.BUDGET, Cause.NOT_FROZEN)


def said_of_shadow(shadow: str, failure: str) -> str:
    """Or a refused key would send the operator to change the live advisor's."""
    return failure.replace("KESTREL_ADVISOR__", f"KESTREL_SHADOWS__{shadow.upper()}__")

"""What came of a setup, traded or not, and what a shadow advisor said of it."""

from dataclasses import dataclass

from kestrel.domain.decision import Decision
from kestrel.domain.ruling import Action, Advice, Cause, Outcome, Usage
from kestrel.domain.trade import Exit


@dataclass(frozen=True, slots=True)
class Result:
    """The strategy's plan, entered at the next open. One R is the setup's stop-loss distance."""

    decision_id: str
    ended: int
    """The close of the candle in which it ended."""
    known: int
    """The close at which Kestrel found out: later than `ended` only after an outage."""
    exit: Exit
    """STOP, TARGET, TIME, SIGNAL, or END_OF_DATA where the candles ran out first."""
    r: float
    """Net of fees, slippage and funding."""
    cost_r: float
    """What fees, slippage and funding took."""
    best_r: float
    """The furthest that the price went the setup's way before the exit. Never below zero."""
    worst_r: float
    """The furthest that it went against the setup. Never above zero."""
    flinch_r: float | None = None
    """`r` with the flinch's stop and an unchanged size. None where no stop was tightened."""
    flinch_exit: Exit | None = None
    managed_r: float | None = None
    """`r` under the exit rules. None where they are off."""
    reported: bool = False
    """It is a gated bot's own trade, and not Kestrel's estimate."""
    managed_ended: int | None = None
    """`ended` under the exit rules."""


@dataclass(frozen=True, slots=True)
class DecisionResult:
    """A result with its decision."""

    number: int
    """1, 2, 3 ... in the order of becoming known: a reader's cursor."""
    seq: int | None
    """The decision's place in the public log, if it has one."""
    decision: Decision
    result: Result


@dataclass(frozen=True, slots=True)
class PendingResult:
    """A setup that has no result yet."""

    decision: Decision
    seq: int | None
    close_by: int
    closed_by_signal: bool = False
    """Then `close_by` is when its strategy closed it, and not its time limit."""
    fill: float | None = None
    """The price of that close, where the strategy's own backtest gives it."""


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
    """Reword an error to name the shadow's settings, and not the live advisor's."""
    return failure.replace("KESTREL_ADVISOR__", f"KESTREL_SHADOWS__{shadow.upper()}__")

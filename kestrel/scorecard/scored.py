"""Boils each decision and its result down to the few numbers that the scorecard compares."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kestrel.advisor.rubric import LABEL, rubric_ruling
from kestrel.domain.decision import Decision
from kestrel.domain.market import Floats
from kestrel.domain.result import Result
from kestrel.domain.ruling import NO_ADVISOR, Action, Outcome, Question, clamp_delta
from kestrel.domain.times import DAY
from kestrel.rules.book import RuleBook
from kestrel.rules.judge import judge_setup
from kestrel.rules.readings import vetoing
from kestrel.rules.sizing import clean_quantity
from kestrel.scorecard.intervals import Days, Mask, Peers, Statistic

FLINCH = "flinch"
_WHOLE = 0.9
"""The spread and the lot take a little off every order."""
_THRESHOLD = "out_of_reach", Outcome.BELOW_THRESHOLD
_COLUMNS = {
    np.int64: "time",
    object: "outcome playbook side symbol",
    float: "r flinch_r managed_r model_r position_scale confidence",
    bool: "model answered scanner_takes rubric_takes proceed taken relaxed flinched had_lessons "
    "relied_on_lesson",
}
_RECORD = [(name, kind) for kind, names in _COLUMNS.items() for name in names.split()]


@dataclass(slots=True)
class ScoredResult:
    """The journal stores these values in this order: a new one goes last, with a default."""

    decision_id: str
    time: int
    symbol: str
    side: str
    playbook: str
    outcome: str
    limit: str | None
    risk: float
    """From the entry to the scanner's stop."""
    risk_pct: float
    approval: bool
    """It is the operator's yes to a setup that was counted when it was escalated."""
    cause: str = ""
    """What refused or changed it."""
    asked: bool = False
    calls: int = 0
    cost: float = 0.0
    ended: int = 0
    """Zero while it has no result."""
    r: float = 0.0
    """With the scanner's stop, net of trading costs."""
    flinch_r: float = 0.0
    """With the flinch's stop. The same as `r` where there was none."""
    managed_r: float | None = None
    """Under the exit rules, where they were on."""
    model_r: float = 0.0
    """What asking the model cost, with the study of its result."""
    model: str | None = None
    """The model that was asked. None for the embedded rubric, too."""
    answered: bool = False
    scanner_takes: bool = False
    rubric_takes: bool = False
    taken: bool = False
    """The advisor's yes passed both gates, whatever the limits did afterwards."""
    relaxed: bool = False
    flinched: bool = False
    position_scale: float = 1.0
    switch_to: str | None = None
    proceed: bool = False
    risk_words: Sequence[str] = ()
    confidence: float = 0.0
    had_lessons: bool = False
    relied_on_lesson: bool = False
    gated: bool = False
    reported: bool = False
    """Its result is a gated bot's own, and no estimate."""
    cap: str = ""
    """The limit that made its order smaller, and to what share."""
    capped_to: float = 1.0
    held_until: int = 0
    """When it would free its symbol, under the exit rules. NEVER while it is still followed."""

    @property
    def contender(self) -> bool:
        """Its symbol's best setup of the close: the one that a SWITCH to the symbol means."""
        return self.limit != "outranked"


def scored_result(decision: Decision, result: Result | None, book: RuleBook) -> ScoredResult:
    """Reduce a decision and its result to one row. `book` is of its time."""
    setup, advice, verdict = decision.setup, decision.advice, decision.verdict
    names = decision.id, setup.time, setup.symbol, setup.side, setup.playbook
    risk_pct = float(setup.risk_per_trade_pct or book.limits.risk_per_trade_pct)
    plan = float(abs(setup.entry - setup.stop)), risk_pct, decision.approves is not None
    scored = ScoredResult(*names, decision.outcome, decision.limit, *plan, _cause(decision, book))
    scored.gated, scored.reported = setup.gate is not None, bool(result and result.reported)
    if result is not None:
        scored.ended, scored.r, scored.managed_r = result.ended, result.r, result.managed_r
        scored.held_until = result.managed_ended or result.ended
        scored.flinch_r = result.r if result.flinch_r is None else result.flinch_r
    if advice is None or verdict is None:
        return scored
    scored.asked, scored.calls, scored.cost = True, advice.usage.calls, float(advice.usage.cost)
    if advice.artefact or advice.model not in (LABEL, NO_ADVISOR):
        scored.model = advice.model
    scored.answered = verdict.outcome is not Outcome.ADVISOR_FAILED
    scored.taken = verdict.outcome is Outcome.APPROVED
    scored.scanner_takes = setup.score >= verdict.threshold
    scored.rubric_takes = scored.taken
    if scored.model is not None:
        question = Question(setup, facts=decision.facts, notes=decision.notes)
        baseline = rubric_ruling(question, book.rubric)
        judged = judge_setup(book, baseline, setup, verdict.consecutive_veto)
        # An alarming note holds back the rubric's yes, just as it does the model's.
        scored.rubric_takes = judged.outcome is Outcome.APPROVED and not question.alarm
    if verdict.outcome is Outcome.SWITCHED:
        scored.switch_to = decision.switch_to
    ruling, flinch = advice.ruling, verdict.flinch
    scored.had_lessons = bool(decision.lessons)
    scored.relied_on_lesson = ruling is not None and any(use.relied_on for use in ruling.lessons)
    if ruling is not None and advice.cause is None and ruling.action is Action.PROCEED:
        scored.proceed, scored.confidence = True, ruling.confidence
        scored.risk_words = book.risk_lexicon.risk_words(ruling.reason, setup.side)
        short_of_base = setup.score + clamp_delta(ruling.score_delta) < book.threshold.base
        scored.relaxed = scored.taken and short_of_base
        scored.flinched = bool(flinch.stop_tighten_pct) or flinch.position_scale < 1
        scored.position_scale = float(flinch.position_scale)
    if (order := decision.plan) and (standing := decision.standing) and decision.instrument:
        share = float(order.quantity / flinch.position_scale / standing.equity) * scored.risk
        if (share := 100 * share / risk_pct) < _WHOLE:
            terms = order.price, abs(setup.entry - setup.stop), decision.instrument
            cap, _ = clean_quantity(book.limits, standing, *terms)
            scored.cap, scored.capped_to = cap.replace("min_order", "risk_per_trade_pct"), share
    return scored


def _cause(decision: Decision, book: RuleBook) -> str:
    """The limit, rubric reading or rule that refused or changed a setup, or the model."""
    setup, advice, verdict = decision.setup, decision.advice, decision.verdict
    why = decision.limit or decision.outcome.value
    if why == Outcome.APPROVED and verdict:
        return (
            FLINCH if verdict.flinch.stop_tighten_pct or verdict.flinch.position_scale < 1 else ""
        )
    if why in (Outcome.VETOED, Outcome.SWITCHED) and advice and (ruling := advice.ruling):
        readings = book.rubric.readings_for(setup.playbook, setup.counter_signal)
        in_code = advice.model == LABEL or ruling.action is Action.PROCEED
        names = vetoing(readings, ruling.readings) if in_code else []
        return f"rubric.{names[0]}" if names else "model"
    return "threshold" if why in _THRESHOLD else why


class ScoredResults:
    """The scored results as columns, with the days that every comparison shares.

    None becomes NaN or False.
    """

    def __init__(self, rows: Sequence[ScoredResult]) -> None:
        values = map(attrgetter(*(name for name, _ in _RECORD)), rows)
        self.rows, self._table = rows, np.fromiter(values, _RECORD, len(rows))
        self.r, self.taken, self.days = self["r"], self["taken"], Days(self["time"] // DAY)
        self.net, self._long = self.r - self["model_r"], self["side"] == "long"
        self.vetoed = self["outcome"] == Outcome.VETOED.value

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._table[name].copy()

    def peers(self, among: Mask, r: Floats | None = None) -> Peers:
        return Peers(self["time"], self._long, self.r if r is None else r, among)

    def mean_net(self, rows: Mask) -> Statistic:
        return self.days.mean(self.net, rows)

    def mean_saved(self, rows: Mask) -> Statistic:
        """What refusing these setups saved on average, less the cost of asking."""
        return self.days.mean(-self.r - self["model_r"], rows)

"""Replay's dealings with a paid model: how many calls it may need, and when to stop."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from kestrel.advisor.reply import NoSampleError
from kestrel.backtest.simulation import Simulation
from kestrel.domain.errors import KestrelError
from kestrel.domain.ports import Advisor
from kestrel.domain.result import DecisionResult
from kestrel.domain.ruling import MAX_DELTA, Advice, Cause, Question
from kestrel.domain.setup import Setup
from kestrel.domain.text import counted, one_line
from kestrel.domain.times import iso
from kestrel.engine.learning import Learning
from kestrel.rules.book import RuleBook

RESUMABLE = "Answers so far are frozen in the home: run it again to go on without paying twice."

CALLS_A_STUDY = 2


class ReplayStoppedError(KestrelError):
    """The model could not be asked. Earlier outputs are as they were."""


@dataclass
class StrictModel:
    """Ends a replay when the model cannot be asked, so no result depends on the budget."""

    advisor: Advisor[RuleBook]
    learning: Learning | None
    frozen_only: bool
    missing: list[tuple[Setup, str]] = field(default_factory=list)
    """Each ruling or study that was not frozen, where no call was allowed."""

    async def rule(self, question: Question, book: RuleBook) -> Advice:
        advice = await self.advisor.rule(question, book)
        if advice.cause in (Cause.NOT_FROZEN, Cause.BUDGET, Cause.UNREACHABLE):
            self._unasked(question.setup, "ruling", advice.cause, advice.detail)
        return advice

    async def learn(self, decision_results: Sequence[DecisionResult]) -> None:
        if self.learning is None:
            return
        for decision_result in decision_results:
            try:
                await self.learning.learn([decision_result])
            except NoSampleError as error:
                self._unasked(decision_result.decision.setup, "study", error.cause, str(error))

    def _unasked(self, setup: Setup, what: str, cause: Cause, detail: str) -> None:
        if cause is Cause.NOT_FROZEN and self.frozen_only:
            self.missing.append((setup, what))
            return
        why = f"the model gave no answer ({one_line(detail)})"
        if cause is Cause.BUDGET:
            why = "too little is left of the budget that --max-calls sets"
        elif cause is Cause.NOT_FROZEN:
            why = one_line(detail)
        raise ReplayStoppedError(f"Stopped at a {what} of {iso(setup.time)}: {why}. {RESUMABLE}")


def upper_bound_line(rulings: int, samples: int, lessons: bool, max_calls: int) -> str:
    studies = CALLS_A_STUDY if lessons else 0
    return (
        f"This replay may need up to {counted(rulings * (samples + studies), 'call')}: at most "
        f"{counted(rulings, 'ruling')} of {counted(samples, 'sample')} each"
        f"{f', and {studies} calls to study each result' if lessons else ''}. Frozen answers are "
        f"free. It stops, resumably, within {counted(max_calls, 'call')} (--max-calls). "
        "--estimate gives the likely number, which is far lower."
    )


def most_rulings(simulation: Simulation) -> int:
    """An upper bound: limits, cooldowns and a threshold above its floor all ask about fewer."""
    book, scanned = simulation.book, 0
    for close in simulation.scan.found.keys() & simulation.closes:
        setups = simulation.scan.found[close]
        symbols = {s.symbol for s in setups if s.score + MAX_DELTA >= book.threshold.floor}
        # Each ruling may be a SWITCH, which adds its target's.
        scanned += min(len(symbols), 2 * book.limits.max_rulings_per_cycle)
    return scanned + (simulation.signals.most_setups if simulation.signals else 0)

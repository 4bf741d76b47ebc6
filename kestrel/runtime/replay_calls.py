"""Replay's dealings with a paid model: how many calls it may need, and when to stop."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from kestrel.domain.errors import KestrelError
from kestrel.domain.market import History
from kestrel.domain.protocols import Advisor
from kestrel.domain.ruling import MAX_DELTA, Advice, Cause, Question
from kestrel.domain.setup import Setup
from kestrel.domain.text import one_line
from kestrel.domain.times import iso
from kestrel.rules.book import RuleBook
from kestrel.scanner.scan import scan

RESUMABLE = "Answers so far are frozen in the home: run it again to go on without paying twice."


class ReplayStoppedError(KestrelError):
    """The model could not be asked. Earlier outputs are as they were."""


@dataclass
class StrictAdvisor:
    """In replay, failing to ask is no decision: with another budget it would have been another."""

    advisor: Advisor[RuleBook]
    missing: list[Setup] = field(default_factory=list)
    """Setups with no frozen answer, where no call was allowed."""

    async def rule(self, question: Question, book: RuleBook) -> Advice:
        advice = await self.advisor.rule(question, book)
        if advice.cause is Cause.NOT_FROZEN:
            self.missing.append(question.setup)
        elif advice.cause in (Cause.BUDGET, Cause.UNREACHABLE):
            why = f"the model gave no answer ({one_line(advice.detail)})"
            if advice.cause is Cause.BUDGET:
                why = "the calls that --max-calls allows are spent"
            raise ReplayStoppedError(f"Stopped at {iso(question.setup.time)}: {why}. {RESUMABLE}")
        return advice


def most_rulings(histories: Sequence[History], book: RuleBook, closes: Sequence[int]) -> int:
    """An upper bound: limits, cooldowns and a threshold above its floor all ask about fewer."""
    symbols: dict[int, set[str]] = {}
    for history in histories:
        for setup in scan(history, book.playbooks, since=closes[0]):
            if setup.time <= closes[-1] and setup.score + MAX_DELTA >= book.threshold.floor:
                symbols.setdefault(setup.time, set()).add(setup.symbol)
    # Each ruling may be a SWITCH, which adds its target's.
    return sum(min(len(own), 2 * book.limits.max_rulings_per_cycle) for own in symbols.values())

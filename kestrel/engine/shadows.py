"""The questions for shadow advisors: every setup that the rubric in code does not veto.

It only listens to the journal. Nothing is asked or worked out until the cycle is over.
"""

from itertools import groupby

from kestrel.domain.decision import Decision
from kestrel.domain.ruling import Question
from kestrel.domain.setup import Setup
from kestrel.engine.cycle import Engine
from kestrel.journal.journal import JournalListener
from kestrel.rules.book import RuleBook
from kestrel.rules.readings import vetoed_in_code
from kestrel.scanner.scan import rank


class ShadowQuestions(JournalListener):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._setups: list[Setup] = []

    def on_decision(self, decision: Decision, seq: int | None) -> None:
        # An operator's approval is a second decision on a setup that was already asked about.
        if decision.approves is None:
            self._setups.append(decision.setup)

    async def take(self, before: int, book: RuleBook) -> list[Question]:
        """Each setup once, with the brief that the live advisor had or would have had."""
        due = {setup.id: setup for setup in self._setups if setup.time < before}
        self._setups = [setup for setup in self._setups if setup.time >= before]
        questions = []
        for _, group in groupby(sorted(due.values(), key=_order), _batch):
            setups, contenders = list(group), dict[str, Setup]()
            for setup in setups:
                contenders.setdefault(setup.symbol, setup)
            for setup in setups:
                question = await self._engine.question(setup, contenders.values())
                if not vetoed_in_code(book.rubric, setup, question.facts):
                    questions.append(question)
        return questions


def _batch(setup: Setup) -> tuple[int, bool]:
    """The scanner's setups of a close are ruled on together, and so are its signals."""
    return setup.time, setup.strategy is not None


def _order(setup: Setup) -> tuple[object, ...]:
    return _batch(setup), rank(setup), setup.id

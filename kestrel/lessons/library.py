"""The library of lessons: picks those for a brief, keeps their balances in R, and retires them."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from math import fsum, hypot
from typing import Protocol

import numpy as np

from kestrel.domain.context import LessonLabel, LessonText
from kestrel.domain.lesson import Effect, Fate, Lesson, LessonAudit, Retirement
from kestrel.domain.result import DecisionResult
from kestrel.domain.ruling import Action, Outcome, Ruling
from kestrel.domain.setup import Regime, Setup
from kestrel.lessons.settings import LessonSettings
from kestrel.rules.readings import measures
from kestrel.rules.rubric import Fact

MISLEADINGS_TO_RETIRE = 3
LESSONS_IN_A_BRIEF = 5
_OTHER_PLAYBOOK = 2.0
"""How far it puts a lesson from a setup."""
# About one step of the rubric in each, so that no one fact decides what is near.
_SCALES = {
    Fact.TREND_4H: 3,
    Fact.TREND_1H: 3,
    Fact.EXTENSION: 1.5,
    Fact.VOLATILITY: 0.5,
    Fact.FUNDING: 0.03,
    Fact.CASCADE: 1,
}


def stake(audit: LessonAudit) -> float:
    """What one use of a lesson gained or lost, in R."""
    return {Effect.HELPED: 1, Effect.MISLED: -1}.get(audit.effect, 0) * abs(audit.r)


def is_losing(stakes: Collection[float]) -> bool:
    """Whether the lesson has lost overall, by more than a short run of bad luck."""
    misled, helped = sum(r < 0 for r in stakes), sum(r > 0 for r in stakes)
    if misled < MISLEADINGS_TO_RETIRE or (balance := fsum(stakes)) >= 0:
        return False
    return misled - helped >= MISLEADINGS_TO_RETIRE or balance < -2 * hypot(*sorted(stakes))


def effect_by_result(use: LessonLabel, ruling: Ruling, decision_result: DecisionResult) -> Effect:
    """A lesson's effect judged by the result alone, where the ruling had its way."""
    decision, r = decision_result.decision, decision_result.result.r
    if not use.relied_on:
        return Effect.NEUTRAL
    if ruling.action is Action.PROCEED:
        counts = decision.outcome in (Outcome.APPROVED, Outcome.BLOCKED, Outcome.ORDER_FAILED)
    else:
        counts, r = decision.outcome in (Outcome.VETOED, Outcome.SWITCHED), -r
    return Effect.UNCLEAR if not counts else Effect.HELPED if r > 0 else Effect.MISLED


class LessonStore(Protocol):
    def lessons(self) -> Sequence[Lesson]: ...

    def new_retirements(self) -> Sequence[Retirement]: ...

    def weighty_audits(self) -> Sequence[LessonAudit]: ...

    def add(self, entries: Sequence[Lesson | Retirement | LessonAudit]) -> None: ...


def features(setup: Setup) -> tuple[float, ...]:
    known = measures(setup)
    values = (
        *(known.get(fact, 0) / scale for fact, scale in _SCALES.items()),
        math.log2(max(known[Fact.VOLUME_RATIO], 0.1)) / 2,
        setup.side.sign / 2,
        setup.counter_signal,
        *((setup.facts.regime is regime) / 2 for regime in Regime),
    )
    return tuple(round(float(value), 2) for value in values)


class _Index:
    """Lessons in arrays, as a loop over thousands would hold up each ruling."""

    def __init__(self, lessons: Collection[Lesson]) -> None:
        self._lessons = sorted(lessons, key=lambda lesson: (-lesson.learned, lesson.id))
        self._features = np.array([lesson.features for lesson in self._lessons])
        self._playbooks = np.array([lesson.playbook for lesson in self._lessons])

    def nearest_first(self, setup: Setup) -> Iterator[Lesson]:
        """Of those that are equally near, the newest comes first, and then the lowest id."""
        distances = np.abs(self._features - features(setup)).sum(axis=1)
        distances += _OTHER_PLAYBOOK * (self._playbooks != setup.playbook)
        return (self._lessons[at] for at in distances.round(2).argsort(kind="stable"))


class Library:
    def __init__(self, store: LessonStore, settings: LessonSettings) -> None:
        self._store, self._settings = store, settings
        self._lessons = {lesson.id: lesson for lesson in store.lessons()}
        self._index: _Index | None = None
        self._retired: dict[str, int] = {}
        # By lesson and decision, as a restart may bring a result up again.
        self._stakes: dict[str, dict[str, float]] = {}
        for audit in store.weighty_audits():
            self._stakes.setdefault(audit.use.id, {})[audit.decision_id] = stake(audit)

    def pick(self, setup: Setup) -> Sequence[LessonText]:
        """The lessons in force and in scope at the setup's time: nearest, then newest."""
        if not self._lessons:
            return []
        self._see_retirements()
        self._index = self._index or _Index(self._lessons.values())
        scopes = set(self._settings.scopes(setup.symbol))
        usable = (
            lesson.text
            for lesson in self._index.nearest_first(setup)
            if lesson.scope in scopes
            and lesson.learned <= setup.time < self._retired.get(lesson.id, math.inf)
        )
        return list(islice(usable, LESSONS_IN_A_BRIEF))

    def learn(self, lesson: Lesson) -> None:
        """A text that the library has, or has retired, is not learned again."""
        if lesson.id not in self._lessons:
            self._lessons[lesson.id], self._index = lesson, None
            self._store.add([lesson])

    def audit(self, audit: LessonAudit, child: Lesson | None = None) -> None:
        """Record the audit and act on it. `child` is the refined lesson, where one is proposed."""
        self._see_retirements()
        lesson_id = audit.use.id
        stakes = self._stakes.setdefault(lesson_id, {})
        if audit.decision_id in stakes:
            return
        if weight := stake(audit):
            stakes[audit.decision_id] = weight
        balance = fsum(stakes.values())
        fate, why = audit.fate, f"the learner's audit: {audit.effect}"
        if fate is Fate.REFINE and (child is None or child.id in (lesson_id, *self._retired)):
            fate = Fate.KEEP
        if fate is Fate.RETIRE and balance > 0:
            fate = Fate.KEEP
        if fate is Fate.KEEP and is_losing(stakes.values()):
            misled = sum(weight < 0 for weight in stakes.values())
            fate, why = Fate.RETIRE, f"it misled {misled} times, for a balance of {balance:+.1f} R"
        if audit.effect is Effect.OUTWEIGHED or lesson_id in self._retired:
            fate = Fate.KEEP
        self._store.add([replace(audit, fate=fate)])
        if fate is Fate.RETIRE:
            self._retire(Retirement(lesson_id, audit.time, why))
        elif fate is Fate.REFINE and child is not None:
            parent = self._lessons[lesson_id]
            self.learn(replace(child, scope=parent.scope, parent=lesson_id))
            self._retire(Retirement(lesson_id, audit.time, "it was refined", child.id))

    def _retire(self, retirement: Retirement) -> None:
        self._retired[retirement.lesson_id] = retirement.time
        self._store.add([retirement])

    def _see_retirements(self) -> None:
        """An operator retires lessons from another process."""
        for retirement in self._store.new_retirements():
            self._retired[retirement.lesson_id] = retirement.time

"""The library of lessons: picks those for a brief, and is the only thing that changes them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from kestrel.domain.context import LessonText
from kestrel.domain.lesson import Effect, Fate, Lesson, LessonAudit, Retirement, Scope
from kestrel.domain.setup import Regime, Setup
from kestrel.lessons.balance import is_losing, stake
from kestrel.lessons.settings import LessonSettings
from kestrel.rules.readings import measures
from kestrel.rules.rubric import Fact

LESSONS_IN_A_BRIEF = 5

_NEVER = np.iinfo(np.int64).max
_OTHER_PLAYBOOK = 2.0
"""How far it puts a lesson from a setup."""
# Release 0.1.0 stored a 1 for the playbook at one of these places among the features.
_OLD_PLAYBOOKS = {9: "trend_pullback", 10: "breakout", 11: "exhaustion_reversal"}
# About one step of the rubric in each, so that no one fact decides what is near.
_SCALES = {
    Fact.TREND_4H: 3,
    Fact.TREND_1H: 3,
    Fact.EXTENSION: 1.5,
    Fact.VOLATILITY: 0.5,
    Fact.FUNDING: 0.03,
    Fact.CASCADE: 1,
}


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


def _upgraded(lesson: Lesson) -> Lesson:
    if lesson.playbook is not None:
        return lesson
    playbook = next((name for at, name in _OLD_PLAYBOOKS.items() if lesson.features[at]), "")
    rest = (value for at, value in enumerate(lesson.features) if at not in _OLD_PLAYBOOKS)
    return replace(lesson, features=tuple(rest), playbook=playbook)


class Library:
    def __init__(self, store: LessonStore, settings: LessonSettings) -> None:
        self._store, self._settings = store, settings
        self._lessons: list[Lesson] = []
        self._rows: dict[str, int] = {}
        self._scopes: dict[Scope, int] = {}
        self._playbooks: dict[str | None, int] = {}
        # By lesson and decision, as a restart may bring a result up again.
        self._stakes: dict[str, dict[str, float]] = {}
        for audit in store.weighty_audits():
            self._stakes.setdefault(audit.use.id, {})[audit.decision_id] = stake(audit)
        # One row a lesson: its scope, when it was learned and retired, its id and playbook.
        self._index = np.empty((0, 5), np.int64)
        # One row a feature, one column a lesson.
        self._features = np.empty((0, 0))
        self._append(store.lessons())

    def pick(self, setup: Setup) -> Sequence[LessonText]:
        """Of those active and in scope at the setup's time: nearest, then newest, then by id."""
        self._see_retirements()
        scope, learned, retired, ids, playbook = self._index.T
        own = [self._scopes.get(scope, -1) for scope in self._settings.scopes(setup.symbol)]
        active = (learned <= setup.time) & (setup.time < retired)
        rows = (np.isin(scope, own) & active).nonzero()[0]
        if not len(rows):
            return ()
        distance = (playbook[rows] != self._playbooks.get(setup.playbook, -1)) * _OTHER_PLAYBOOK
        # A feature at a time, and only the nearest are sorted: a library can be large.
        for column, value in zip(self._features, features(setup), strict=True):
            distance += np.abs(column[rows] - value)
        distance, last = distance.round(2), min(LESSONS_IN_A_BRIEF, len(rows)) - 1
        near = distance <= np.partition(distance, last)[last]
        rows, distance = rows[near], distance[near]
        nearest = rows[np.lexsort((ids[rows], -learned[rows], distance))[:LESSONS_IN_A_BRIEF]]
        return [self._lessons[row].text for row in nearest]

    def learn(self, lesson: Lesson) -> None:
        """A text that the library has, or has retired, is not learned again."""
        if lesson.id not in self._rows:
            self._append([lesson])
            self._store.add([lesson])

    def audit(self, audit: LessonAudit, child: Lesson | None) -> None:
        """Record the audit and act on it. `child` is the refined lesson, where one is proposed."""
        self._see_retirements()
        lesson_id = audit.use.id
        stakes = self._stakes.setdefault(lesson_id, {})
        if audit.decision_id in stakes:
            return
        if weight := stake(audit):
            stakes[audit.decision_id] = weight
        balance = math.fsum(stakes.values())
        fate, why = audit.fate, f"the learner's audit: {audit.effect}"
        if fate is Fate.REFINE and (child is None or not self._can_succeed(child, lesson_id)):
            fate = Fate.KEEP
        if fate is Fate.RETIRE and balance > 0:
            fate = Fate.KEEP
        if fate is Fate.KEEP and is_losing(stakes.values()):
            misled = sum(weight < 0 for weight in stakes.values())
            fate, why = Fate.RETIRE, f"it misled {misled} times, for a balance of {balance:+.1f} R"
        if audit.effect is Effect.OUTWEIGHED or self._retired(lesson_id):
            fate = Fate.KEEP
        self._store.add([replace(audit, fate=fate)])
        if fate is Fate.RETIRE:
            self._retire(Retirement(lesson_id, audit.time, why))
        elif fate is Fate.REFINE and child is not None:
            parent = self._lessons[self._rows[lesson_id]]
            self.learn(replace(child, scope=parent.scope, parent=lesson_id))
            self._retire(Retirement(lesson_id, audit.time, "it was refined", child.id))

    def _can_succeed(self, child: Lesson, parent_id: str) -> bool:
        return child.id != parent_id and not (child.id in self._rows and self._retired(child.id))

    def _retired(self, lesson_id: str) -> bool:
        return bool(self._index[self._rows[lesson_id], 2] != _NEVER)

    def _retire(self, retirement: Retirement) -> None:
        self._index[self._rows[retirement.lesson_id], 2] = retirement.time
        self._store.add([retirement])

    def _see_retirements(self) -> None:
        """An operator retires lessons from another process."""
        for retirement in self._store.new_retirements():
            if retirement.lesson_id in self._rows:
                self._index[self._rows[retirement.lesson_id], 2] = retirement.time

    def _append(self, lessons: Sequence[Lesson]) -> None:
        if not lessons:
            return
        index, lessons = [], [_upgraded(lesson) for lesson in lessons]
        for lesson in lessons:
            self._rows[lesson.id] = len(self._lessons)
            self._lessons.append(lesson)
            scope = self._scopes.setdefault(lesson.scope, len(self._scopes))
            playbook = self._playbooks.setdefault(lesson.playbook, len(self._playbooks))
            index.append((scope, lesson.learned, _NEVER, int(lesson.id, 16), playbook))
        added = np.array([lesson.features for lesson in lessons]).T.copy()
        self._index = np.concatenate((self._index, index))
        self._features = np.hstack((self._features.reshape(len(added), -1), added))

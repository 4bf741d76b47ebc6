"""The rule book: every file of rules/ as one frozen value, named by its hash."""

import hashlib
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

from pydantic import model_validator

from kestrel.domain.fields import Section, raise_faults
from kestrel.rules.exits import Exits
from kestrel.rules.flinch import Lexicon
from kestrel.rules.limits import Limits
from kestrel.rules.rubric import Rubric
from kestrel.rules.strategies import Signals
from kestrel.rules.threshold import Threshold
from kestrel.scanner.counter_signal import recorded_as
from kestrel.scanner.playbooks import Playbooks


class RuleBook(Section):
    """Each field is the file of that name. One with a default is an optional file."""

    risk_lexicon: Lexicon
    threshold: Threshold
    limits: Limits
    playbooks: Playbooks
    rubric: Rubric
    signals: Signals = Signals()
    exits: Exits = Exits()

    @model_validator(mode="after")
    def _names_each_source_once(self) -> Self:
        """Two that shared a name would share their setups' ids, results and lessons."""
        taken = {
            recorded
            for name, playbook in self.scanned().running.items()
            for recorded in recorded_as(name, playbook.counter_signal)
        }
        raise_faults(
            (("signals", "strategies", name), "a playbook that is on has this name: choose another")
            for name, strategy in self.signals.strategies.items()
            if taken.intersection(strategy.playbooks(name))
        )
        return self

    def scanned(self, live: bool = False) -> Playbooks:
        """The playbooks as they run. The examples give way to any strategy, and to real money."""
        examples = not (live or self.signals.strategies)
        return self.playbooks if examples else self.playbooks.without_examples

    @property
    def longest_hold(self) -> int | None:
        """The account's `max_holding_hours`, unless a strategy may hold for longer."""
        plans = *self.playbooks.custom.values(), *self.signals.strategies.values()
        own = any(plan.has_own_exits or plan.max_holding_hours for plan in plans)
        return None if own else self.limits.max_holding_hours

    @cached_property
    def canonical(self) -> str:
        """Every value as JSON, defaults too, so that a stored book keeps its meaning."""
        return self.model_dump_json()

    @cached_property
    def hash(self) -> str:
        """A hash of the values. Comments, encoding and the spelling of numbers do not count."""
        return hashlib.sha256(self.canonical.encode()).hexdigest()


def edits(old: RuleBook, new: RuleBook) -> list[str]:
    """What differs, in words such as "threshold.base 80 → 75"."""
    before, after = old.model_dump(mode="json"), new.model_dump(mode="json")
    return [edit for name in after for edit in _edits(name, before[name], after[name])]


def _edits(name: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(new, dict) and isinstance(old, dict):
        yield from (f"{name}.{key} removed" for key in old if key not in new)
        yield from (f"{name}.{key} added" for key in new if key not in old)
        kept = [key for key in new if key in old]
        if kept != [key for key in old if key in new]:
            yield f"{name} reordered"
        for key in kept:
            yield from _edits(f"{name}.{key}", old[key], new[key])
    elif isinstance(new, list) and any(isinstance(item, dict) for item in new):
        yield from _edits(name, dict(enumerate(old, 1)), dict(enumerate(new, 1)))
    elif old != new:
        yield f"{name} changed" if isinstance(new, list) else f"{name} {old} → {new}"

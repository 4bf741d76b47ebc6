"""How often and where one playbook fires in candle files. Nothing is ruled on or traded."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import filterfalse
from typing import Any

import numpy as np

from kestrel.backtest.simulation import Period, Recording, closes_in
from kestrel.config.reader.mistakes import near_match
from kestrel.domain.errors import InputError
from kestrel.domain.facts import FactSource, kind_of
from kestrel.domain.fills import PaperSettings
from kestrel.domain.market import History
from kestrel.domain.setup import Setup, Side
from kestrel.domain.text import counted, shortened
from kestrel.domain.times import DAY, iso
from kestrel.market.recorded import SteppedClock
from kestrel.rules.book import RuleBook
from kestrel.rules.readings import read_in_code, vetoing
from kestrel.scanner.custom import COLUMNS, FEATURES
from kestrel.scanner.plan import unsound
from kestrel.scanner.playbooks import Playbooks


@dataclass(frozen=True, slots=True)
class PlaybookTrial:
    playbook: str
    since: int
    until: int
    symbols: Sequence[str]
    setups: Sequence[tuple[Setup, list[str]]]
    """In the order of time, each with the readings that veto it."""
    hints: Sequence[str]
    """Why it may fire less than its author expects."""

    def fields(self) -> dict[str, Any]:
        counts = Counter((setup.symbol, setup.side) for setup, _ in self.setups)
        sides = Counter(setup.side for setup, _ in self.setups)
        vetoes = Counter(name for _, names in self.setups for name in names)
        return {
            "playbook": self.playbook,
            "since": iso(self.since),
            "until": iso(self.until),
            "count": len(self.setups),
            **{side.value: sides[side] for side in Side},
            "per_day": round(len(self.setups) * DAY / max(self.until - self.since, DAY), 2),
            "vetoed": sum(bool(names) for _, names in self.setups),
            "vetoed_by": dict(vetoes.most_common()),
            "symbols": {s: {side.value: counts[s, side] for side in Side} for s in self.symbols},
            "hints": list(self.hints),
            "setups": [_row(*found) for found in self.setups],
        }


def _row(setup: Setup, vetoes: list[str]) -> dict[str, Any]:
    names = "symbol", "side", "playbook", "counter_signal", "score", "entry", "stop", "target"
    return {"time": iso(setup.time), **{n: getattr(setup, n) for n in names}, "vetoed_by": vetoes}


def with_only(book: RuleBook, name: str) -> RuleBook:
    """The rule book with only that playbook on, so that it can be tried before it trades."""
    names = book.playbooks.by_name
    if name not in names:
        near = near_match(name, names)
        fix = f"did you mean {near!r}?" if near else f"playbooks.yaml has {', '.join(names)}"
        raise InputError(f"there is no playbook {shortened(name, 40)!r}: {fix}")
    return book.model_copy(update={"playbooks": book.playbooks.with_only([name])})


def find_firings(book: RuleBook, name: str, recording: Recording, period: Period) -> PlaybookTrial:
    """`book` is what `with_only` gave."""
    closes = closes_in(recording.histories, book, period, all_ready=True)
    world = recording.world(SteppedClock(), PaperSettings())
    universe, facts = world.market.universe(), world.facts

    def scan(playbooks: Playbooks) -> list[Setup]:
        found = recording.scan(playbooks, closes[0], period.until).found
        return [setup for close in closes for setup in found.get(close, ())]

    fired, setups = scan(book.playbooks), []
    for setup in filterfalse(unsound, fired):
        values = read_in_code(book.rubric, setup, facts.known(setup.symbol, setup.time))
        readings = book.rubric.readings_for(setup.playbook, setup.counter_signal)
        setups.append((setup, vetoing(readings, values)))
    hints = list(_unknown_inputs(book.playbooks, name, universe, facts, closes))
    if wrong := len(fired) - len(setups):
        hints.append(f"{counted(wrong, 'signal')} had a `stop` or `target` on the wrong side.")
    if not fired:
        any_score = scan(book.playbooks.model_copy(update={"min_score": 0}))
        hints.append(_why_none(book.playbooks, name, [setup.score for setup in any_score]))
    symbols = sorted(history.symbol for history in universe)
    return PlaybookTrial(name, closes[0], closes[-1], symbols, setups, hints)


def _why_none(playbooks: Playbooks, name: str, scores: Sequence[int]) -> str:
    if scores:
        return (
            f"It had {counted(len(scores), 'signal')}, but the best scored {max(scores)}, "
            f"and min_score is {playbooks.min_score}."
        )
    own = playbooks.custom.get(name)
    if own and re.search(r"\b(?:highest|lowest)\b", f"{own.long} {own.short}"):
        return (
            "It had no signal at any score. `highest` and `lowest` include the present bar: "
            "a breakout is `close > ago(highest(high, 20), 1)`."
        )
    return "It had no signal at any score."


def _unknown_inputs(
    playbooks: Playbooks,
    name: str,
    universe: Sequence[History],
    facts: FactSource,
    closes: list[int],
) -> Iterator[str]:
    times = np.array(closes)
    for read in sorted(playbooks.custom[name].reads) if name in playbooks.custom else ():
        if FEATURES.get(read) == "funding_pct":
            lacking, fix = sum(len(h.funding.time) < 2 for h in universe), "funding files"
        elif read not in (*COLUMNS, *FEATURES):
            unknown = (np.isnan(facts.values(read, h.symbol, times)) for h in universe)
            lacking = sum(bool(each.all()) for each in unknown)
            fix = "it to facts.csv" if kind_of(read).life else "more symbols, or events.csv"
        else:
            continue
        if lacking:
            yield f"`{read}` is never known for {lacking} of {len(universe)} symbols: add {fix}."

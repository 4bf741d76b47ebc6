"""The scanner: one vectorised function that serves a whole history and a window alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Context, Decimal

import numpy as np

from kestrel.domain.errors import InputError
from kestrel.domain.market import Candles, History, Times, to_decimal
from kestrel.domain.setup import Facts, Setup
from kestrel.domain.times import HOUR, span_text
from kestrel.scanner.features import Inputs, concatenated, measure, read_inputs
from kestrel.scanner.indicators import rsi
from kestrel.scanner.playbooks import Playbooks
from kestrel.scanner.signals import Signal, find_signals, score

_DISTANCE = Context(prec=5)
_BATCH_ROWS = 1000
"""Bounds the memory that a replay of many long histories takes."""


@dataclass(frozen=True, slots=True)
class _Candidate:
    """A symbol's signals, the rows at which any of them fires, and the inputs at those rows."""

    history: History
    signals: list[Signal]
    rows: Times
    inputs: Inputs


def scan(history: History, playbooks: Playbooks, since: int = 0) -> list[Setup]:
    """The setups at every close from `since` on, each from the candles closed by then."""
    return sorted(_scan_universe([history], playbooks, since), key=lambda s: (s.time, *rank(s)))


def rank(setup: Setup) -> tuple[int, str, str, str]:
    """A cycle's order, best first."""
    return -setup.score, setup.symbol, setup.playbook, setup.side


def _scan_universe(
    universe: Sequence[History], playbooks: Playbooks, since: int
) -> Iterator[Setup]:
    """NumPy takes as long for one value as for 200, so symbols with few signals go together."""
    batch: list[_Candidate] = []
    rows = 0
    for history in universe:
        if candidate := _candidate(history, playbooks, since):
            batch.append(candidate)
            rows += len(candidate.rows)
        if rows >= _BATCH_ROWS:
            yield from _setups(batch, playbooks)
            batch, rows = [], 0
    if batch:
        yield from _setups(batch, playbooks)


def _setups(candidates: list[_Candidate], playbooks: Playbooks) -> Iterator[Setup]:
    features = measure(concatenated([c.inputs for c in candidates]), playbooks.indicators)
    kinds = {(signal.name, signal.side) for c in candidates for signal in c.signals}
    scores = {kind: score(*kind, features, playbooks) for kind in kinds}
    offset = 0
    for candidate in candidates:
        for signal in candidate.signals:
            scored = scores[signal.name, signal.side]
            places = offset + candidate.rows.searchsorted(signal.rows)
            for row, at in zip(signal.rows.tolist(), places.tolist(), strict=True):
                if scored.good[at] and _unbroken(candidate.history.candles, row, playbooks):
                    facts = features.facts(at, playbooks.indicators)
                    if setup := _setup(candidate.history, signal, row, scored.parts_at(at), facts):
                        yield setup
        offset += len(candidate.rows)


def _candidate(history: History, playbooks: Playbooks, since: int) -> _Candidate | None:
    candles = history.candles
    if HOUR % candles.timeframe:
        raise InputError(
            f"{history.symbol} has {span_text(candles.timeframe)} candles, and the scanner builds "
            "hourly bars from them: use 1m, 5m, 15m, 30m or 1h"
        )
    first = max(playbooks.window(candles.timeframe) - 1, candles.closed_by(since - 1))
    if first >= len(candles):
        return None
    strength = rsi(candles.close, playbooks.indicators.rsi_bars)
    signals = find_signals(candles, strength, playbooks, first)
    if not signals:
        return None
    rows = np.array(sorted({row for signal in signals for row in signal.rows.tolist()}))
    inputs = read_inputs(history, rows, strength, playbooks.indicators)
    return _Candidate(history, signals, rows, inputs)


def _unbroken(candles: Candles, row: int, playbooks: Playbooks) -> bool:
    """A move across missing candles is no signal."""
    recent = playbooks.indicators.rsi_bars
    return candles.time.item(row) - candles.time.item(row - recent) == recent * candles.timeframe


def _setup(
    history: History, signal: Signal, row: int, parts: dict[str, int], facts: Facts
) -> Setup | None:
    candles, playbook = history.candles, signal.playbook
    side = signal.side.opposite if playbook.counter_signal else signal.side
    entry = to_decimal(candles.close[row])
    atr = entry * to_decimal(facts.atr_pct) / Decimal(100)
    distance = _DISTANCE.multiply(atr, to_decimal(playbook.stop_atr)) * side.sign
    stop, target = entry - distance, entry + distance * to_decimal(playbook.reward_ratio)
    if not distance or min(stop, target) <= 0:
        return None
    return Setup(
        time=candles.time.item(row) + candles.timeframe,
        symbol=history.symbol,
        side=side,
        playbook=signal.name,
        counter_signal=playbook.counter_signal,
        entry=entry,
        stop=stop,
        target=target,
        score=sum(parts.values()),
        parts=parts,
        facts=facts,
    )


class Scanner:
    """Scans each universe once, so that replay's whole history is not scanned at every close."""

    def __init__(self) -> None:
        self._universe: Sequence[History] = ()
        self._playbooks: Playbooks | None = None
        self._found: dict[int, list[Setup]] = {}

    def setups(self, universe: Sequence[History], playbooks: Playbooks, close: int) -> list[Setup]:
        """The setups of one close, best first. Closes must not go backwards."""
        if universe is not self._universe or playbooks is not self._playbooks:
            found: dict[int, list[Setup]] = {}
            for setup in _scan_universe(universe, playbooks, since=close):
                found.setdefault(setup.time, []).append(setup)
            self._universe, self._playbooks, self._found = universe, playbooks, found
        return sorted(self._found.pop(close, ()), key=rank)

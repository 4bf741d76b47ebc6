"""The scanner: one vectorised function that serves a whole history and a window alike."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

import numpy as np

from kestrel.domain.errors import InputError
from kestrel.domain.facts import FactSource
from kestrel.domain.market import Candles, History, Times, to_decimal
from kestrel.domain.setup import Features, Setup
from kestrel.domain.times import DAY, HOUR, span_text
from kestrel.scanner.built_in import Firing, built_in_firings, score
from kestrel.scanner.counter_signal import leads, origin
from kestrel.scanner.custom import CustomPlaybook
from kestrel.scanner.custom_firings import custom_firings
from kestrel.scanner.evaluation import Scope
from kestrel.scanner.features import Inputs, concatenated, measure, read_inputs, rsi
from kestrel.scanner.playbooks import Playbooks

_BATCH_ROWS = 1000
"""Bounds the memory that a replay of many long histories takes."""
_PRICES = "stop", "target"


@dataclass(frozen=True, slots=True)
class _Candidate:
    """A symbol's signals, the rows at which any of them fires, and the inputs at those rows."""

    history: History
    signals: list[Firing]
    rows: Times
    inputs: Inputs


def rank(setup: Setup) -> tuple[int, str, str, bool, str]:
    """A cycle's order, best first."""
    return -setup.score, setup.symbol, origin(setup), not leads(setup), setup.side


def scan_universe(scope: Scope, since: int) -> Iterator[Setup]:
    """Every symbol's setups from `since` on, in no order.

    NumPy takes as long for one value as for 200, so symbols with few signals go together.
    """
    batch: list[_Candidate] = []
    rows, playbooks = 0, scope.playbooks
    firsts = _first_rows(scope.universe, playbooks, since)
    custom = custom_firings(firsts, scope, since)
    examples = playbooks.running.keys() != playbooks.active.keys()
    for history, first in firsts.items():
        if candidate := _candidate(history, playbooks, first, custom.get(history, []), examples):
            batch.append(candidate)
            rows += len(candidate.rows)
        if rows >= _BATCH_ROWS:
            yield from _setups(batch, playbooks)
            batch, rows = [], 0
    if batch:
        yield from _setups(batch, playbooks)


def _setups(candidates: list[_Candidate], playbooks: Playbooks) -> Iterator[Setup]:
    features = measure(concatenated([c.inputs for c in candidates]), playbooks.indicators)
    kinds = {
        (signal.name, signal.side) for c in candidates for signal in c.signals if signal.own is None
    }
    scores = {kind: score(*kind, features, playbooks) for kind in kinds}
    offset, measured = 0, features.measured()
    for candidate in candidates:
        for signal in candidate.signals:
            places = offset + candidate.rows.searchsorted(signal.rows)
            for n, (row, at) in enumerate(zip(signal.rows.tolist(), places.tolist(), strict=True)):
                if signal.own is not None:
                    parts = {"signal": int(signal.own["score"][n])} if measured[at] else None
                else:
                    scored = scores[signal.name, signal.side]
                    parts = scored.parts_at(at) if scored.good[at] else None
                if parts and _unbroken(candidate.history.candles, row, playbooks):
                    facts = features.facts(at, playbooks.indicators)
                    yield from _setups_of(candidate.history, signal, n, parts, facts)
        offset += len(candidate.rows)


def _first_rows(
    universe: Sequence[History], playbooks: Playbooks, since: int
) -> dict[History, int]:
    """The row from which to scan each history that has one."""
    warm_ups: dict[int, int] = {}
    firsts = {}
    for history in universe:
        candles, timeframe = history.candles, history.candles.timeframe
        if timeframe not in warm_ups:
            if HOUR % timeframe and (timeframe % HOUR or DAY % timeframe):
                raise InputError(
                    f"{history.symbol} has {span_text(timeframe)} candles, which fit neither "
                    "hours nor days: use 1m, 5m, 15m, 30m, 1h, 4h or 1d"
                )
            playbooks.require_fit(timeframe)
            warm_ups[timeframe] = playbooks.warm_up(timeframe)
        first = max(warm_ups[timeframe] - 1, candles.closed_by(since - 1))
        if first < len(candles):
            firsts[history] = first
    return firsts


def _candidate(
    history: History, playbooks: Playbooks, first: int, custom: list[Firing], examples: bool
) -> _Candidate | None:
    if not (custom or examples):
        return None
    if playbooks.custom:
        # Their window may be many times as long as what is read here.
        start = first + 1 - playbooks.warm_up(history.candles.timeframe)
        history, first = history.since_row(start), first - start
        custom = [replace(signal, rows=signal.rows - start) for signal in custom]
    strength = rsi(history.candles.close, playbooks.indicators.rsi_bars)
    signals = built_in_firings(history.candles, strength, playbooks, first) + custom
    if not signals:
        return None
    rows = np.array(sorted({row for signal in signals for row in signal.rows.tolist()}))
    inputs = read_inputs(history, rows, strength, playbooks.indicators)
    return _Candidate(history, signals, rows, inputs)


def _unbroken(candles: Candles, row: int, playbooks: Playbooks) -> bool:
    """A move across missing candles is no signal."""
    recent = playbooks.indicators.rsi_bars
    return candles.time.item(row) - candles.time.item(row - recent) == recent * candles.timeframe


def _setups_of(
    history: History, signal: Firing, n: int, parts: dict[str, int], facts: Features
) -> Iterator[Setup]:
    """The setups of the signal's `n`th row. Some may be `unsound`."""
    candles, plan, row, side = history.candles, signal.plan, signal.rows.item(n), signal.side
    entry = to_decimal(candles.close.item(row))
    own = signal.own or {}
    stop, target = (Decimal(f"{own[k].item(n):.10g}") if k in own else None for k in _PRICES)
    return plan.setups(
        signal.name,
        side,
        entry,
        entry - plan.stop_distance(entry, facts.atr_pct) * side.sign if stop is None else stop,
        target,
        time=candles.time.item(row) + candles.timeframe,
        symbol=history.symbol,
        score=sum(parts.values()),
        parts=parts,
        facts=facts,
        exit_when=plan.formulas[side].get("exit") if isinstance(plan, CustomPlaybook) else None,
    )


def by_close(scope: Scope, since: int) -> dict[int, list[Setup]]:
    """Each close's setups from `since` on, best first."""
    found: dict[int, list[Setup]] = {}
    for setup in scan_universe(scope, since):
        found.setdefault(setup.time, []).append(setup)
    return {close: sorted(own, key=rank) if own[1:] else own for close, own in found.items()}


class Scanner:
    """Scans each universe once, so that replay's whole history is not scanned at every close."""

    def __init__(
        self,
        facts: FactSource | None = None,
        history_of: Callable[[str], History | None] | None = None,
    ) -> None:
        """With no `facts`, every named fact is unknown. `history_of` has symbols that are named."""
        self._facts, self._history_of = facts, history_of
        self._universe: Sequence[History] = ()
        self._playbooks: Playbooks | None = None
        self._found: dict[int, list[Setup]] = {}

    def setups(self, universe: Sequence[History], playbooks: Playbooks, close: int) -> list[Setup]:
        """The setups of one close, best first. Closes must not go backwards."""
        if universe is not self._universe or playbooks is not self._playbooks:
            found = by_close(Scope(playbooks, universe, self._facts, self._history_of), close)
            self._universe, self._playbooks, self._found = universe, playbooks, found
        return self._found.pop(close, [])

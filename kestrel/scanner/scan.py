"""The scanner: one vectorised function that serves a whole history and a window alike."""

from collections.abc import Iterator, Sequence
from decimal import Context, Decimal

import numpy as np

from kestrel.domain.errors import InputError
from kestrel.domain.market import History, Times, to_decimal
from kestrel.domain.setup import Setup
from kestrel.domain.times import HOUR, span_text
from kestrel.scanner.features import Features, measure
from kestrel.scanner.indicators import rsi
from kestrel.scanner.playbooks import Playbooks
from kestrel.scanner.scoring import score_parts
from kestrel.scanner.signals import Signal, find_signals

_DISTANCE = Context(prec=5)


def scan(history: History, playbooks: Playbooks, since: int = 0) -> list[Setup]:
    """The setups at every close from `since` on, each from the candles closed by then."""
    candles = history.candles
    if HOUR % candles.timeframe:
        raise InputError(
            f"{history.symbol} has {span_text(candles.timeframe)} candles, and the scanner builds "
            "hourly bars from them: use 1m, 5m, 15m, 30m or 1h"
        )
    first = max(playbooks.window(candles.timeframe) - 1, candles.closed_by(since - 1))
    if first >= len(candles):
        return []
    strength = rsi(candles.close, playbooks.indicators.rsi_bars)
    signals = find_signals(candles, strength, playbooks, first)
    if not signals:
        return []
    rows = np.array(sorted({row for signal in signals for row in signal.rows.tolist()}))
    features = measure(history, rows, strength, playbooks.indicators)
    found = (_setups(history, signal, rows, features, playbooks) for signal in signals)
    return sorted((setup for setups in found for setup in setups), key=lambda s: (s.time, *rank(s)))


def rank(setup: Setup) -> tuple[int, str, str, str]:
    """A cycle's order, best first."""
    return -setup.score, setup.symbol, setup.playbook, setup.side


def _setups(
    history: History, signal: Signal, rows: Times, features: Features, playbooks: Playbooks
) -> Iterator[Setup]:
    candles, playbook = history.candles, signal.playbook
    premise, parts = score_parts(signal.name, signal.side, features, playbooks)
    scores = np.add.reduce(list(parts.values()))
    # A move across missing candles is no signal.
    recent = playbooks.indicators.rsi_bars
    unbroken = candles.time[rows] - candles.time[rows - recent] == recent * candles.timeframe
    good = premise & unbroken & features.measured() & (scores >= playbooks.min_score)
    side = signal.side.opposite if playbook.counter_signal else signal.side
    places = rows.searchsorted(signal.rows)
    for at in places[good[places]].tolist():
        facts = features.facts(at, playbooks.indicators)
        entry = to_decimal(candles.close[rows[at]])
        atr = entry * to_decimal(facts.atr_pct) / Decimal(100)
        distance = _DISTANCE.multiply(atr, to_decimal(playbook.stop_atr)) * side.sign
        stop, target = entry - distance, entry + distance * to_decimal(playbook.reward_ratio)
        if distance and min(stop, target) > 0:
            yield Setup(
                time=candles.time.item(rows[at]) + candles.timeframe,
                symbol=history.symbol,
                side=side,
                playbook=signal.name,
                counter_signal=playbook.counter_signal,
                entry=entry,
                stop=stop,
                target=target,
                score=int(scores[at]),
                parts={part: int(points[at]) for part, points in parts.items()},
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
            for history in universe:
                for setup in scan(history, playbooks, since=close):
                    found.setdefault(setup.time, []).append(setup)
            self._universe, self._playbooks, self._found = universe, playbooks, found
        return sorted(self._found.pop(close, ()), key=rank)

"""Where each playbook's signal appears, before any score."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import talib
from numpy.typing import NDArray

from kestrel.domain.market import Candles, Floats, Times
from kestrel.domain.setup import Side
from kestrel.scanner.playbooks import Playbook, Playbooks


@dataclass(frozen=True, slots=True)
class Signal:
    name: str
    playbook: Playbook
    side: Side
    rows: Times


def find_signals(candles: Candles, rsi: Floats, playbooks: Playbooks, first: int) -> list[Signal]:
    """The signals that are new at the rows from `first` on."""
    start = first - playbooks.quiet_bars
    signals = []
    for name, side, firing in _firing(candles, rsi, playbooks, start):
        playbook: Playbook = getattr(playbooks, name)
        wanted = playbook.enabled and (playbook.long if side is Side.LONG else playbook.short)
        fired = firing.nonzero()[0] + start
        if wanted and len(fired) and fired[-1] >= first:
            new = fired - np.concatenate(([start - 1], fired[:-1])) > playbooks.quiet_bars
            if new.any():
                signals.append(Signal(name, playbook, side, fired[new]))
    return signals


def _firing(
    candles: Candles, rsi: Floats, playbooks: Playbooks, start: int
) -> Iterator[tuple[str, Side, NDArray[np.bool_]]]:
    now, before = rsi[start:], rsi[start - 1 : -1]
    for name, level in (
        ("trend_pullback", playbooks.trend_pullback.rsi),
        ("exhaustion_reversal", playbooks.exhaustion_reversal.rsi),
    ):
        yield name, Side.LONG, (before < level) & (now >= level)
        yield name, Side.SHORT, (before > 100 - level) & (now <= 100 - level)
    bars, close = playbooks.breakout.range_bars, candles.close[start:]
    highest = talib.MAX(candles.high[start - bars : -1], bars)[bars - 1 :]
    lowest = talib.MIN(candles.low[start - bars : -1], bars)[bars - 1 :]
    yield "breakout", Side.LONG, close > highest
    yield "breakout", Side.SHORT, close < lowest

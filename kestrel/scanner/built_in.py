"""Where each playbook's signal appears, and its score: parts that are each a share of a weight."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import talib
from numpy.typing import NDArray

from kestrel.domain.market import Candles, Floats, Times
from kestrel.domain.setup import Side
from kestrel.scanner.features import FeatureColumns, known_or, snap
from kestrel.scanner.plan import Plan
from kestrel.scanner.playbooks import Playbook, Playbooks


@dataclass(frozen=True, slots=True)
class Firing:
    name: str
    plan: Plan
    side: Side
    rows: Times
    own: Mapping[str, Floats] | None = None
    """A custom playbook's `score`, and any `stop` and `target`: a value for each row."""


def built_in_firings(
    candles: Candles, rsi: Floats, playbooks: Playbooks, first: int
) -> list[Firing]:
    """The signals that are new at the rows from `first` on."""
    start = first - playbooks.quiet_bars
    signals, running = [], playbooks.running
    for name, side, firing in _firing(candles, rsi, playbooks, start):
        playbook: Playbook = getattr(playbooks, name)
        wanted = name in running and (playbook.long if side is Side.LONG else playbook.short)
        fired = firing.nonzero()[0] + start
        if wanted and len(fired) and fired[-1] >= first:
            new = fired - np.concatenate(([start - 1], fired[:-1])) > playbooks.quiet_bars
            if new.any():
                signals.append(Firing(name, playbook.plan, side, fired[new]))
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


@dataclass(frozen=True, slots=True)
class Scores:
    good: NDArray[np.bool_]
    """Where all is measured, the playbook's premise holds, and the score is high enough."""
    parts: dict[str, Floats]

    def parts_at(self, at: int) -> dict[str, int]:
        return {part: int(points.item(at)) for part, points in self.parts.items()}


def score(name: str, side: Side, features: FeatureColumns, playbooks: Playbooks) -> Scores:
    sign = side.sign
    trend_4h, trend_1h = features.trend_4h * sign, features.trend_1h * sign
    extension, finish = features.extension * sign, _ramp(features.finish * sign, 0.3, 0.7)
    trending = _ramp(features.efficiency / playbooks.indicators.trending_efficiency, 0.75, 1.25)
    trend = _ramp(np.minimum(trend_4h, trend_1h), 0, 2)
    match name:
        case "trend_pullback":
            premise, regime = trend_4h >= 1, trending
            signal = (finish + _ramp(np.abs(extension), 2, 1)) / 2
        case "breakout":
            premise, regime = np.full(len(trend), True), trending
            signal = (finish + _ramp(extension, 4, 2)) / 2
        case _:
            # A reversal fights the hourly trend by nature, so only the 4-hour one is scored.
            premise, regime, trend = extension <= -1.5, 1 - trending, _ramp(trend_4h, 0, 2)
            signal = (finish + _ramp(extension, -1.5, -2.5)) / 2
    shares = {
        "trend": trend,
        "regime": regime,
        "volume": _ramp(features.volume_ratio, 1.5, 2.5),
        "signal": signal,
        # Unknown funding scores as the usual 0.01% does for the side that pays it.
        "funding": _ramp(known_or(features.funding_pct * sign, 0.01), 0.03, 0),
    }
    weights = playbooks.weights
    points = snap(np.array([getattr(weights, part) * shares[part] for part in shares]), 0)
    good = premise & features.measured() & (points.sum(axis=0) >= playbooks.min_score)
    return Scores(good, dict(zip(shares, points, strict=True)))


def _ramp(values: Floats, worst: float, best: float) -> Floats:
    return np.minimum(np.maximum((values - worst) / (best - worst), 0.0), 1.0)

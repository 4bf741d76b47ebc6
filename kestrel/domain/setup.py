"""What the scanner emits: a setup, and the facts behind it in relative terms."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum


class Side(StrEnum):
    LONG = "long"
    SHORT = "short"

    def __init__(self, name: str) -> None:
        self.sign = 1 if name == "long" else -1

    @property
    def opposite(self) -> "Side":
        return Side.SHORT if self is Side.LONG else Side.LONG


class Regime(StrEnum):
    TRENDING = "trending"
    RANGING = "ranging"
    VOLATILE = "volatile"


@dataclass(frozen=True, slots=True)
class Features:
    """The market at a setup's close. Signs mean up or down, whichever way the setup trades."""

    trend_4h: float
    """The last 4-hour close less its mean, in 4-hour ATRs."""
    trend_1h: float
    """The last hourly close less its mean, in hourly ATRs."""
    regime: Regime
    volatility: float
    """The hourly ATR over its own longer mean."""
    atr_pct: float
    """The hourly ATR as a percentage of the price."""
    rsi: float
    extension: float
    """The close less the short hourly mean, in hourly ATRs."""
    volume_ratio: float
    """The candle's volume over the mean of those before it."""
    funding_pct: float | None
    """The last funding rate, as a percentage for 8 hours. Longs pay a positive one."""
    cascade: int
    """1 or -1 while a liquidation cascade runs up or down, else 0."""


@dataclass(frozen=True, slots=True)
class Setup:
    """A trade that is proposed at `time`: a candle's close, unless it is a live signal's."""

    time: int
    symbol: str
    side: Side
    playbook: str
    counter_signal: bool
    entry: Decimal
    stop: Decimal
    target: Decimal
    score: int
    parts: Mapping[str, int]
    facts: Features
    strategy: str | None = None
    """The outside strategy whose signal it was."""

    @property
    def id(self) -> str:
        return f"{self.time}-{self.symbol}-{self.playbook}-{self.side!s}"

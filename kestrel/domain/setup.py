"""What a strategy proposes: a setup with its plan, and the facts behind it in relative terms."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum
from typing import Literal

from kestrel.domain.times import HOUR, MINUTE


class Side(StrEnum):
    LONG = "long"
    SHORT = "short"

    def __init__(self, name: str) -> None:
        self.sign = 1 if name == "long" else -1

    @property
    def opposite(self) -> "Side":
        return Side.SHORT if self is Side.LONG else Side.LONG


class Gate(StrEnum):
    """What a bot that places its own orders does with a ruling."""

    OBSERVE = "observe"
    ENFORCE = "enforce"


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
class Formula:
    """One of a playbook's expressions, with all that it takes to read it without the playbook."""

    text: str
    side: Side
    timeframe: str | None = None
    params: tuple[tuple[str, float], ...] = ()
    facts: tuple[str, ...] = ()
    let: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, slots=True)
class Setup:
    """A trade that is proposed at `time`: a candle's close, unless it is a live signal's.

    It carries its strategy's plan, so that no later edit leaves a position without its exits.
    """

    time: int
    symbol: str
    side: Side
    playbook: str
    counter_signal: bool
    entry: Decimal
    stop: Decimal
    target: Decimal | None
    score: int
    parts: Mapping[str, int]
    facts: Features
    strategy: str | None = None
    """The outside strategy whose signal it was."""
    about: str = ""
    """The operator's sentence on what the strategy does."""
    exit_when: Formula | None = None
    roi: tuple[tuple[int, Decimal], ...] = ()
    """Minutes held, rising, each with the percentage gain that closes it from then on."""
    max_holding_hours: float | Literal["none"] | None = None
    """This and the next two are the strategy's own. With None, the account's holds."""
    risk_per_trade_pct: Decimal | None = None
    max_positions: int | None = None
    gate: Gate | None = None
    """Set for a bot's own entry, which Kestrel rules on and never trades."""

    @property
    def id(self) -> str:
        return setup_id(self.time, self.symbol, self.playbook, self.side)

    @property
    def roi_prices(self) -> list[tuple[int, Decimal]]:
        """Each step of `roi` as the time from which it holds, and its price."""
        a_percent = self.entry * self.side.sign / 100
        return [(self.time + held * MINUTE, self.entry + pct * a_percent) for held, pct in self.roi]

    def close_by(self, usual_hours: int) -> int | None:
        """When its time limit comes, if it has one."""
        hours = self.max_holding_hours or usual_hours
        if self.gate and hours == "none":
            # Its bot's exits are not known, and an estimate that only a stop-loss ends is a loss.
            hours = usual_hours
        return None if hours == "none" else self.time + round(hours * HOUR)


def setup_id(time: int, symbol: str, playbook: str, side: Side) -> str:
    return f"{time}-{symbol}-{playbook}-{side!s}"

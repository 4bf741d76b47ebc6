"""The model of rules/playbooks.yaml: what the scanner measures and what it looks for."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from kestrel.domain.fields import Section
from kestrel.domain.times import HOUR

Bars = Annotated[int, Field(ge=2, le=200)]
Points = Annotated[int, Field(ge=0, le=100)]


class Playbook(Section):
    enabled: bool
    long: bool
    """Look for signals that point up."""
    short: bool
    """Look for signals that point down."""
    counter_signal: bool
    """An experiment: trade the mirror image of the signal."""
    stop_atr: float = Field(ge=0.1, le=20)
    """The stop's distance, in hourly ATRs."""
    reward_ratio: float = Field(ge=0.1, le=20)
    """The target's distance, in stop distances."""


class RsiPlaybook(Playbook):
    rsi: float = Field(gt=0, le=50)
    """A long needs RSI to rise through this level; a short, to fall through 100 less it."""


class RangePlaybook(Playbook):
    range_bars: Bars
    """A close must leave the range of this many candles."""


class Indicators(Section):
    atr_bars: Bars
    rsi_bars: Bars
    volume_bars: Bars
    trend_bars: Bars
    """Length of the hourly and 4-hour means that give the trend."""
    extension_bars: Bars
    """Length of the hourly mean that extension is measured from."""
    regime_bars: Bars
    """Hours over which the efficiency ratio is taken."""
    trending_efficiency: float = Field(gt=0, lt=1)
    volatile_ratio: float = Field(gt=1)
    cascade_atr: float = Field(gt=0)
    cascade_volume: float = Field(ge=1)


class Weights(Section):
    trend: Points
    regime: Points
    volume: Points
    signal: Points
    funding: Points

    @model_validator(mode="after")
    def _add_up(self) -> Self:
        total = self.trend + self.regime + self.volume + self.signal + self.funding
        if total != 100:
            raise ValueError(f"the weights add up to {total}: make them add up to 100")
        return self


class Playbooks(Section):
    min_score: Points
    quiet_bars: Bars
    """A signal is new only after this many candles without it."""
    indicators: Indicators
    weights: Weights
    trend_pullback: RsiPlaybook
    breakout: RangePlaybook
    exhaustion_reversal: RsiPlaybook

    def window(self, timeframe: int) -> int:
        """How many candles decide a setup. Older ones have no effect at all."""
        lengths, an_hour = self.indicators, HOUR // timeframe
        # Two bars spare: the oldest and the newest higher-timeframe bar may be partial.
        hours = max(
            4 * (max(lengths.trend_bars, lengths.atr_bars + 1) + 2),
            lengths.atr_bars + lengths.trend_bars + 4,
            max(lengths.extension_bars, lengths.regime_bars) + 3,
        )
        longest = max(lengths.rsi_bars, lengths.volume_bars, self.breakout.range_bars)
        return max(hours * an_hour, longest + self.quiet_bars + an_hour + 2)

"""What the engine carries from one cycle to the next, and across a restart."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal

from kestrel.domain.trade import ZERO


@dataclass(frozen=True, slots=True)
class Performance:
    """Trading results compounded into an index that deposits and withdrawals do not move."""

    time: int = 0
    equity: Decimal = ZERO
    profit: Decimal = ZERO
    index: float = 1.0
    peak: float = 1.0
    day_open: float = 1.0
    day_low: float = 1.0
    drawdown_halted: bool = False

    @property
    def daily_loss_pct(self) -> float:
        """The UTC day's worst point, so that a bounce does not reopen a day that was stopped."""
        return round(100 * (1 - self.day_low / self.day_open), 6)

    @property
    def drawdown_pct(self) -> float:
        return round(100 * (1 - self.index / self.peak), 6)


@dataclass(frozen=True, slots=True)
class EngineState:
    last_cycle: int = 0
    consecutive_veto: int = 0
    refusals: Mapping[str, int] = field(default_factory=dict)
    """When each symbol and side, as "BTCUSDT long", was last refused."""
    performance: Performance = Performance()

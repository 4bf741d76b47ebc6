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
    doubt: float = 0.0
    """The share of equity that only one reading shows lost. It counts, and latches nothing."""
    halted_since: int | None = None
    deepest_pct: float = 0.0
    """The deepest drawdown of any reading so far, also of those between the hourly ones."""

    @property
    def daily_loss_pct(self) -> float:
        """The UTC day's worst point, so that a bounce does not reopen a day that was stopped."""
        return round(100 * (1 - min(self.day_low, self._worst) / self.day_open), 6)

    @property
    def drawdown_pct(self) -> float:
        return round(100 * (1 - self._worst / self.peak), 6)

    @property
    def certain_drawdown_pct(self) -> float:
        return round(100 * (1 - self.index / self.peak), 6)

    @property
    def _worst(self) -> float:
        return self.index * (1 - self.doubt)


@dataclass(frozen=True, slots=True)
class Transfer:
    """USDT moved into the account, or with a negative amount out of it."""

    id: str
    time: int
    amount: Decimal


@dataclass(frozen=True, slots=True)
class Unbooked:
    """The part of an exchange's equity that neither trades nor transfers explain."""

    read: int
    since: int
    """Earlier transfers are accounted for."""
    amount: Decimal = ZERO
    result: Decimal = ZERO
    """What the last reading lost by it, or won back."""
    pending: Decimal = ZERO
    """What the last reading showed besides, which waits for another."""
    changed: int | None = None
    """When `amount` last moved materially."""
    doubted: int | None = None
    """When a pending fall was first seen."""
    counted: Mapping[str, int] = field(default_factory=dict)
    """The ids and times of the transfers from `since` on that are accounted for."""
    dropped: tuple[Decimal, Decimal] = ZERO, ZERO
    """The losses and the surpluses that were taken out of `amount` for their age."""
    corrected: Decimal = ZERO
    """The tally's, at the last reading."""

    def awaits(self, span: int) -> bool:
        """Whether the last reading came within `span` of a material change."""
        return self.changed is not None and self.read - self.changed <= span


@dataclass(frozen=True, slots=True)
class EngineState:
    last_cycle: int = 0
    consecutive_veto: int = 0
    refusals: Mapping[str, int] = field(default_factory=dict)
    """When each symbol and side, as "BTCUSDT long", was last refused."""
    performance: Performance = Performance()
    unbooked: Unbooked | None = None
    """None on paper, where every other change of the balance is a transfer."""
    losing_streaks: Mapping[str, int] = field(default_factory=dict)
    """Each gated strategy's, over the approved trades that its bot has reported."""

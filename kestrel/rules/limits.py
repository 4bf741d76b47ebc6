"""The hard limits that refuse a setup outright. Those that cap its size are in sizing.py."""

from collections.abc import Callable, Mapping
from decimal import Decimal

from pydantic import Field

from kestrel.domain.decision import AccountState
from kestrel.domain.fields import Number, Percent, Section, Share
from kestrel.domain.setup import Setup
from kestrel.domain.times import MINUTE, SECOND


class Limits(Section):
    risk_per_trade_pct: Percent = Field(gt=0, le=10)
    """The share of equity that is lost if the scanner's stop is hit."""
    max_total_risk_pct: Percent = Field(gt=0, le=50)
    """The same, over all open positions."""
    max_gross_exposure: Number = Field(gt=0, le=20)
    """All positions' notional, in times equity."""
    max_net_exposure: Number = Field(gt=0, le=20)
    """Longs less shorts or the reverse, in times equity."""
    max_symbol_exposure: Number = Field(gt=0, le=20)
    """One position's notional, in times equity."""
    leverage: int = Field(ge=1, le=20)
    """The highest isolated leverage. A wide stop-loss gets less. Margin must be free."""
    min_liquidation_distance: Number = Field(ge=1, le=100)
    """Liquidation must lie this many stop distances away."""
    max_positions: int = Field(ge=0, le=100)
    """Open at once. There is never more than one a symbol."""
    max_positions_per_side: int = Field(ge=0, le=100)
    """Longs, or shorts."""
    max_holding_hours: int = Field(ge=1, le=24 * 30)
    """Then the position is closed at market, unless its strategy has its own exits or limit."""
    max_daily_loss_pct: Percent = Field(gt=0, le=100)
    """From this loss on, no entries for the rest of the UTC day."""
    max_drawdown_pct: Percent = Field(gt=0, le=100)
    """From this far under the peak, no entries until `kestrel resume`."""
    resume_after_hours: float | None = Field(default=None, ge=0.01, le=100_000)
    """A drawdown halt lifts itself after this long. Left out, only `kestrel resume` lifts it."""
    fee_pct: Percent = Field(ge=0, le=5)
    """The taker fee, each way."""
    max_cost_ratio: Share = Field(gt=0, le=10)
    """Both fees and the spread, as a share of the planned risk."""
    max_spread_pct: Percent = Field(gt=0, le=10)
    """Between bid and ask."""
    max_entry_drift: Share = Field(ge=0, lt=1)
    """The move since the signal, either way, in stop distances."""
    max_data_age_seconds: int = Field(ge=1, le=3600)
    """Since the signal's close, and since the quote."""
    refusal_cooldown_minutes: int = Field(ge=0)
    """How long a refused symbol and side is not asked about again."""
    loss_cooldown_minutes: int = Field(ge=0)
    """How long a symbol rests after a losing trade."""
    block_cascade_chasing: bool
    """No entry in the direction of a liquidation cascade."""
    max_rulings_per_cycle: int = Field(ge=1, le=50)
    """How many setups of one close the advisor is asked about."""


def is_stale(limits: Limits, time: int, now: int) -> bool:
    return now - time > limits.max_data_age_seconds * SECOND


def too_costly(limits: Limits, price: Decimal, spread: Decimal, distance: Decimal) -> bool:
    return 2 * price * limits.fee_pct / 100 + spread > limits.max_cost_ratio * distance


def _within(minutes: int, since: int | None, setup: Setup) -> bool:
    return minutes > 0 and since is not None and setup.time - since < minutes * MINUTE


def _drawdown(limits: Limits, setup: Setup, account_state: AccountState) -> bool:
    return account_state.drawdown_halted or account_state.drawdown_pct >= float(
        limits.max_drawdown_pct
    )


def _halted(limits: Limits, setup: Setup, account_state: AccountState) -> bool:
    return account_state.halted


def _daily_loss(limits: Limits, setup: Setup, account_state: AccountState) -> bool:
    return account_state.daily_loss_pct >= float(limits.max_daily_loss_pct)


def _stale_data(limits: Limits, setup: Setup, account_state: AccountState) -> bool:
    return is_stale(limits, setup.time, account_state.time)


def _symbol_held(limits: Limits, setup: Setup, account_state: AccountState) -> bool:
    return account_state.symbol_held


def _symbol_unavailable(limits: Limits, setup: Setup, account_state: AccountState) -> bool:
    return account_state.symbol_unavailable


def _max_positions(limits: Limits, setup: Setup, account_state: AccountState) -> bool:
    own = setup.max_positions is not None and account_state.same_playbook >= setup.max_positions
    return own or account_state.positions >= limits.max_positions


def _max_positions_per_side(limits: Limits, setup: Setup, account_state: AccountState) -> bool:
    return account_state.same_side >= limits.max_positions_per_side


def _refusal_cooldown(limits: Limits, setup: Setup, account_state: AccountState) -> bool:
    return _within(limits.refusal_cooldown_minutes, account_state.last_refusal, setup)


def _loss_cooldown(limits: Limits, setup: Setup, account_state: AccountState) -> bool:
    return _within(limits.loss_cooldown_minutes, account_state.last_loss, setup)


def _cascade(limits: Limits, setup: Setup, account_state: AccountState) -> bool:
    return limits.block_cascade_chasing and setup.facts.cascade == setup.side.sign


def _costs(limits: Limits, setup: Setup, account_state: AccountState) -> bool:
    """Fees alone, which are known before any quote is."""
    return too_costly(limits, setup.entry, Decimal(0), abs(setup.entry - setup.stop))


CHECKS: Mapping[str, Callable[[Limits, Setup, AccountState], bool]] = {
    "drawdown": _drawdown,
    "halted": _halted,
    "daily_loss": _daily_loss,
    "stale_data": _stale_data,
    "symbol_held": _symbol_held,
    "symbol_unavailable": _symbol_unavailable,
    "max_positions": _max_positions,
    "max_positions_per_side": _max_positions_per_side,
    "refusal_cooldown": _refusal_cooldown,
    "loss_cooldown": _loss_cooldown,
    "cascade": _cascade,
    "costs": _costs,
}


def first_breach(limits: Limits, setup: Setup, account_state: AccountState) -> str | None:
    for name, check in CHECKS.items():
        if check(limits, setup, account_state):
            return name
    return None

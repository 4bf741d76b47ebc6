"""Measures the account for the limits: its losses over time, and its exposure for one setup."""

from dataclasses import replace

from kestrel.domain.decision import AccountState
from kestrel.domain.engine_state import EngineState, Performance, Unbooked
from kestrel.domain.setup import Setup, setup_id
from kestrel.domain.times import DAY, SECOND
from kestrel.domain.trade import ZERO, Account, Trade, TradeState

# An index of zero could never be divided by again.
_WORST_GROWTH = 1e-9
_PROMPTLY = 30 * SECOND


def track(
    before: Performance,
    account: Account,
    time: int,
    unbooked: Unbooked | None = None,
    read: int | None = None,
) -> Performance:
    """Compound the trading profit since `before`, and what was lost without being booked.

    `time` is the candle close, and `read` is when the account was read, if that was later.
    """
    equity, profit, index, doubt = account.equity, account.profit, before.index, 0.0
    result = profit - before.profit
    if unbooked:
        # What is pending is left out of the equity too, so the next reading finds it again.
        equity, result = equity - unbooked.pending, result + unbooked.result
        if unbooked.pending < 0 < equity:
            doubt = min(1.0, float(-unbooked.pending / equity))
    if before.equity > 0:
        index *= max(1 + float(result / before.equity), _WORST_GROWTH)
    day_open, day_low = before.day_open, before.day_low
    if time // DAY != before.time // DAY:
        # What was lost across a midnight that nobody watched counts against the new day.
        watched = time % DAY == 0 and (read or time) - time <= _PROMPTLY
        day_open = day_low = index if watched else before.index
    peak, day_low = max(before.peak, index), min(day_low, index)
    deepest = max(before.deepest_pct, 100 * (1 - index / peak))
    halt = before.drawdown_halted, doubt, before.halted_since
    return Performance(time, equity, profit, index, peak, day_open, day_low, *halt, deepest)


def resumed(performance: Performance) -> Performance:
    """The state after a drawdown halt is lifted: the next drawdown is measured from here."""
    return replace(performance, peak=performance.index, drawdown_halted=False, halted_since=None)


def refusal_key(setup: Setup) -> str:
    return f"{setup.symbol} {setup.side}"


def opened_by(playbook: str, trade: Trade) -> bool:
    return trade.decision_id == setup_id(
        trade.decided, trade.plan.symbol, playbook, trade.plan.side
    )


def account_state_for(
    setup: Setup, account: Account, engine_state: EngineState, halted: bool, now: int
) -> AccountState:
    open_risk = gross = net = ZERO
    positions, same_side, same_playbook, symbol_held = 0, 0, 0, False
    for position in account.positions:
        trade, plan = position.trade, position.trade.plan
        entry, held = trade.entry_price or plan.price, trade.held
        open_risk += max(ZERO, (entry - trade.stop) * plan.side.sign) * held
        gross += (notional := held * position.mark)
        net += notional if plan.side is setup.side else -notional
        # One that the exchange shows flat takes no place while its books are settled.
        positions += (counts := trade.state is not TradeState.SETTLING)
        same_side += counts and plan.side is setup.side
        same_playbook += counts and opened_by(setup.playbook, trade)
        symbol_held |= plan.symbol == setup.symbol
    return AccountState(
        time=now,
        equity=account.equity,
        available=account.available,
        halted=halted,
        daily_loss_pct=engine_state.performance.daily_loss_pct,
        drawdown_pct=engine_state.performance.drawdown_pct,
        drawdown_halted=engine_state.performance.drawdown_halted,
        losing_streak=account.tally.losing_streak,
        positions=positions,
        same_side=same_side,
        symbol_held=symbol_held,
        symbol_unavailable=setup.symbol in account.unavailable,
        open_risk=open_risk,
        gross_notional=gross,
        net_notional=net,
        last_refusal=engine_state.refusals.get(refusal_key(setup)),
        last_loss=account.tally.last_loss_for(setup.symbol, setup.side),
        same_playbook=same_playbook,
    )

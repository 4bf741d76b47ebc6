from dataclasses import replace
from decimal import Decimal as D

from kestrel.domain.engine_state import EngineState, Performance
from kestrel.domain.setup import Side, setup_id
from kestrel.domain.times import DAY, HOUR
from kestrel.domain.trade import Account, OrderPlan, Position, Tally, Trade, TradeState
from kestrel.rules.account_state import account_state_for, resumed, track
from tests.support.builders import T0, a_setup


def account(equity, profit=0, *positions):
    return Account(D(equity), D(equity), positions, Tally(D(profit)))


def tracked(*accounts, start=T0 + HOUR, step=HOUR, performance=None):
    performance = performance or Performance()
    for n, each in enumerate(accounts):
        performance = track(performance, each, start + n * step)
    return performance


def losses(performance):
    return performance.daily_loss_pct, performance.drawdown_pct


def position(symbol="ETHUSDT", side=Side.LONG, mark=100, **changes):
    plan = OrderPlan(symbol, side, D(10), D(100), D(100 - 5 * side.sign), D(1), 3, T0 + DAY)
    trade = Trade(symbol, T0, plan, TradeState.OPEN, D(10), D(100))
    return Position.at(replace(trade, **changes), D(mark))


def test_fees_funding_and_open_losses_all_count():
    losing = position(mark=97, fees=D(15), funding=D(5))
    assert losses(tracked(account(1000), account(950, 0, losing))) == (5, 5)


def test_a_withdrawal_is_no_loss_even_of_everything():
    assert losses(tracked(account(1000), account(400), account(0), account(700))) == (0, 0)


def test_a_deposit_neither_mends_a_loss_nor_sets_a_peak():
    assert losses(tracked(account(1000), account(920, -80), account(9000, -80))) == (8, 8)


def test_a_loss_after_a_transfer_is_a_share_of_what_is_then_there():
    assert losses(tracked(account(1000), account(100), account(97, -3))) == (3, 3)


def test_profit_from_before_the_first_look_is_not_counted():
    assert losses(tracked(account(500, -500))) == (0, 0)


def test_a_bounce_does_not_reopen_the_day():
    assert losses(tracked(account(1000), account(970, -30), account(1000, 0))) == (3, 0)


def test_drawdown_is_from_the_peak_and_daily_loss_from_midnight():
    assert losses(tracked(account(1000), account(1250, 250), account(1000, 0))) == (0, 20)


def test_a_new_utc_day_forgets_the_daily_loss_but_not_the_drawdown():
    day = tracked(account(1000), account(970, -30), account(960, -40), start=T0 - 2 * HOUR)
    assert losses(day) == (0, 4)


def test_a_loss_across_an_unwatched_midnight_counts_against_the_new_day():
    assert losses(tracked(account(1000), account(970, -30), step=DAY)) == (3, 3)


def test_after_a_resume_drawdown_starts_afresh_but_the_day_does_not():
    halted = replace(tracked(account(1000), account(900, -100)), drawdown_halted=True)
    assert tracked(account(900, -100), performance=halted, start=T0 + 3 * HOUR).drawdown_halted
    later = tracked(account(891, -109), performance=resumed(halted), start=T0 + 3 * HOUR)
    assert (losses(later), later.drawdown_halted) == ((10.9, 1), False)


def test_an_account_that_was_wiped_out_can_be_measured_again():
    wiped = tracked(account(1000), account(-5, -1005))
    assert losses(wiped) == (100, 100)
    refilled = account(1000, -1005), account(990, -1015)
    assert losses(tracked(*refilled, performance=resumed(wiped), start=T0 + DAY)) == (1, 1)


def test_exposure_counts_pending_entries_in_full_and_exited_parts_not_at_all():
    held = (
        position("AUSDT", mark=110, exited_quantity=D(6)),
        position("BUSDT", Side.SHORT, state=TradeState.UNKNOWN, quantity=D(0), entry_price=D(0)),
        position("CUSDT", entry_price=D(94)),
    )
    long, short = (
        account_state_for(a_setup("BUSDT", side), account(1000, 0, *held), EngineState(), False, T0)
        for side in Side
    )
    assert (long.positions, long.same_side, short.same_side, long.symbol_held) == (3, 2, 1, True)
    assert (long.open_risk, long.gross_notional) == (20 + 50 + 0, 440 + 1000 + 1000)
    assert (long.net_notional, short.net_notional) == (440, -440)


def test_a_refusal_cools_one_side_and_a_loss_both():
    engine_state = EngineState(refusals={"BTCUSDT long": 7})
    hurt = Account(D(1), D(1), (), Tally(D(-1), 2, {"BTCUSDT": 9}), frozenset({"BTCUSDT"}))
    long, short = (
        account_state_for(a_setup(side=side), hurt, engine_state, True, T0) for side in Side
    )
    assert (long.last_refusal, short.last_refusal) == (7, None)
    assert (long.last_loss, short.last_loss, long.losing_streak) == (9, 9, 2)
    assert (long.symbol_unavailable, long.halted, long.symbol_held) == (True, True, False)


def test_a_position_that_is_flat_but_not_yet_booked_takes_none_of_its_playbooks_places():
    setup = a_setup()
    own = setup_id(T0, "ETHUSDT", setup.playbook, Side.LONG)
    held = (position(decision_id=own, state=s) for s in (TradeState.OPEN, TradeState.SETTLING))
    states = (account_state_for(setup, account(1000, 0, p), EngineState(), False, T0) for p in held)
    assert [state.same_playbook for state in states] == [1, 0]

"""What the engine may expect of any broker: the paper one, and each venue's through real ccxt."""

from dataclasses import replace
from decimal import Decimal

import numpy as np
import pytest

from kestrel.domain.fills import PaperSettings
from kestrel.domain.market import Series
from kestrel.domain.setup import Side
from kestrel.domain.times import DAY, HOUR
from kestrel.domain.trade import (
    Adjustment,
    AdjustmentCause,
    AdjustmentState,
    Exit,
    OrderPlan,
    Trade,
    TradeState,
)
from kestrel.execution.kill_switch import HaltSwitch
from kestrel.execution.paper import PaperBroker
from kestrel.market.recorded import RecordedMarket, SteppedClock
from tests.execution.rig import BTC, ETH, KeptTrades, Rig
from tests.loopback.venue import VENUES, LoopbackVenue, Terms
from tests.support.builders import BAR, T0, a_history

TERMS = PaperSettings(slippage_pct=0, spread_pct=0)
FLAT = (100, 100, 100, 100)
FEE = Decimal("0.0005")
both_sides = pytest.mark.parametrize("side", Side)


class PaperRig(Rig):
    """The loopback venue is only its clock."""

    async def start(self):
        market = RecordedMarket(self.histories, self.venue, TERMS)
        self.broker = PaperBroker(TERMS, self.venue, market, self.store, self.switch)


@pytest.fixture(params=["paper", *VENUES])
async def trading(request):
    """Makes a rig whose market shows the given candles next, and then stays at the last close."""
    rigs = []

    async def make(*rows, funding=None):
        rows = [FLAT, *rows]
        rows += [(rows[-1][3],) * 4] * 200
        extra = {"funding": funding} if funding else {}
        histories = [a_history(BTC, rows, **extra), a_history(ETH, [FLAT] * len(rows))]
        options = {"ticking": False, "check_time": False, "check_rate": False}
        venue = LoopbackVenue(histories, start=T0, terms=Terms(spread_pct=0), **options)
        rig = (PaperRig if request.param == "paper" else Rig)(venue, request.param)
        rig.histories = histories
        rigs.append(rig)
        await venue.__aenter__()
        await rig.start()
        return rig

    yield make
    for rig in rigs:
        await rig.stop()
        await rig.venue.__aexit__()


def candle_to(price):
    return (100, max(100, price), min(100, price), price)


async def next_candle(rig, count=1):
    await rig.run(seconds=count * BAR // 1000)


async def test_a_new_account_has_its_balance_and_nothing_else(trading):
    account = await (await trading()).broker.account()
    assert (account.equity, account.available, account.positions) == (10_000, 10_000, ())
    assert not account.unavailable


@both_sides
async def test_an_entry_is_open_saved_and_in_the_account_at_once(trading, side):
    rig = await trading()
    trade = await rig.enter(side=side, quantity=3)
    assert (trade.state, trade.quantity, trade.entry_price) == (TradeState.OPEN, 3, 100)
    assert (trade.fees, trade.opened) == (300 * FEE, T0)
    assert rig.trade() == trade
    account = await rig.broker.account()
    assert [position.trade for position in account.positions] == [trade]
    assert account.available <= 10_000 - 100


@both_sides
@pytest.mark.parametrize(("move", "why", "gain"), [(-5, Exit.STOP, -5), (11, Exit.TARGET, 10)])
async def test_a_stop_or_target_is_booked_once_with_its_fees(trading, side, move, why, gain):
    rig = await trading(candle_to(100 + move * side.sign))
    await rig.enter(side=side)
    await next_candle(rig)
    await rig.run(times=2)
    [trade] = rig.store.closed
    price = 100 + gain * side.sign
    assert (trade.exit, trade.exit_price, trade.closed) == (why, price, T0 + BAR)
    assert (trade.gross, trade.fees) == (2 * gain, 2 * (100 + price) * FEE)
    account = await rig.broker.account()
    assert (account.positions, account.tally.profit) == ((), trade.net)
    assert account.equity == account.available == 10_000 + trade.net
    assert not rig.alerts.told


async def test_a_gap_past_the_stop_fills_at_the_open(trading):
    rig = await trading((92, 93, 91, 92))
    await rig.enter()
    await next_candle(rig)
    assert (rig.trade().exit, rig.trade().exit_price) == (Exit.STOP, 92)


async def test_an_open_gain_is_in_the_equity(trading):
    rig = await trading(candle_to(103))
    await rig.enter()
    await next_candle(rig)
    account = await rig.broker.account()
    assert account.positions[0].mark == 103
    assert account.equity - 10_000 == account.profit == 6 - 200 * FEE


async def test_a_position_is_closed_when_its_time_is_up_and_not_before(trading):
    rig = await trading()
    await rig.enter()
    await next_candle(rig, 48 * HOUR // BAR - 1)
    assert rig.trade().state is TradeState.OPEN
    await next_candle(rig)
    assert rig.trade().exit is Exit.TIME


@both_sides
async def test_funding_is_a_cost_to_a_long_and_a_gain_to_a_short(trading, side):
    rig = await trading(funding=Series(np.array([T0 + HOUR]), np.array([0.001])))
    await rig.enter(side=side)
    await next_candle(rig, 6)
    assert rig.trade().funding == Decimal("0.2") * side.sign
    await rig.broker.close(BTC, Exit.OPERATOR)
    assert rig.trade().net == -400 * FEE - Decimal("0.2") * side.sign


async def test_closing_one_symbol_leaves_the_other(trading):
    rig = await trading()
    await rig.enter(BTC)
    await rig.enter(ETH)
    await rig.broker.close(BTC, Exit.OPERATOR)
    await rig.broker.close(BTC, Exit.OPERATOR)
    assert [(trade.plan.symbol, trade.exit) for trade in rig.store.closed] == [(BTC, Exit.OPERATOR)]
    account = await rig.broker.account()
    assert [position.trade.plan.symbol for position in account.positions] == [ETH]


async def test_a_halt_refuses_entries_and_not_exits(trading):
    rig = await trading(candle_to(94))
    await rig.enter(BTC)
    rig.switch.halt("by the operator")
    refused = await rig.enter(ETH)
    assert (refused.state, rig.trade(ETH)) == (TradeState.REJECTED, refused)
    assert "by the operator" in refused.detail
    await next_candle(rig)
    assert rig.trade(BTC).exit is Exit.STOP


async def test_an_intent_given_twice_is_entered_once(trading):
    rig = await trading()
    intent = rig.intent()
    assert await rig.broker.enter(intent) == await rig.broker.enter(intent)
    [position] = (await rig.broker.account()).positions
    assert position.trade.held == 2


async def test_a_second_intent_on_a_held_symbol_is_rejected(trading):
    rig = await trading()
    first = await rig.enter()
    assert (await rig.enter()).state is TradeState.REJECTED
    assert [position.trade for position in (await rig.broker.account()).positions] == [first]


async def test_a_restart_books_what_happened_while_it_was_down(trading):
    rig = await trading(FLAT, candle_to(111))
    await rig.enter()
    rig.venue.advance(5 * BAR)
    await rig.start()
    await rig.run()
    assert (rig.trade().exit, rig.trade().closed) == (Exit.TARGET, T0 + 2 * BAR)


async def test_an_intent_that_a_crash_kept_from_being_sent_is_never_sent(trading):
    rig = await trading()
    rig.intent()
    await rig.start()
    await rig.run(seconds=90, times=2)
    assert rig.trade().state is TradeState.REJECTED
    assert (await rig.broker.account()).equity == 10_000


@both_sides
async def test_the_trades_own_stop_is_in_force_and_cannot_be_looser_than_planned(trading, side):
    rig = await trading(candle_to(100 - 3 * side.sign))
    trade = await rig.enter(side=side)
    with pytest.raises(ValueError, match="looser"):
        replace(trade, moved_stop=Decimal(100 - 6 * side.sign))
    rig.cancel_stops()
    rig.store.save_trade(replace(trade, moved_stop=Decimal(100 - 2 * side.sign)))

    await rig.start()
    await rig.run(seconds=0)
    await next_candle(rig)

    assert (rig.trade().exit, rig.trade().exit_price) == (Exit.STOP, 100 - 2 * side.sign)


def after(price, to):
    return (price, max(price, to), min(price, to), to)


@both_sides
async def test_a_moved_stop_is_the_one_that_fires_also_after_a_restart(trading, side):
    up, down = 100 + 6 * side.sign, 100 - side.sign
    rig = await trading(candle_to(up), after(up, down))
    await rig.enter(side=side)
    await next_candle(rig)
    await rig.move(stop=100 + 2 * side.sign)
    assert [move.state for move in rig.trade().moves] == [AdjustmentState.DONE]
    await rig.start()
    await next_candle(rig)
    assert (rig.trade().exit, rig.trade().gross) == (Exit.STOP, 4)
    assert not rig.alerts.told


@both_sides
async def test_a_looser_or_equal_stop_is_not_taken(trading, side):
    rig = await trading()
    await rig.enter(side=side)
    for distance in (3, 3, 4, 6):
        await rig.move(stop=100 - distance * side.sign)
    assert (rig.trade().stop, len(rig.trade().moves)) == (100 - 3 * side.sign, 1)


@both_sides
async def test_a_new_stop_that_the_price_has_passed_closes_the_position(trading, side):
    rig = await trading()
    await rig.enter(side=side)
    await rig.move(stop=100 + side.sign)
    assert (rig.trade().exit, rig.trade().exit_price) == (Exit.STOP, 100)


@both_sides
@pytest.mark.parametrize(("last", "why", "gain"), [(-5, Exit.STOP, -5), (11, Exit.TARGET, 10)])
async def test_a_partial_exit_is_booked_with_the_rest(trading, side, last, why, gain):
    up = 100 + 5 * side.sign
    rig = await trading(candle_to(up), after(up, 100 + last * side.sign))
    await rig.enter(side=side, quantity=4)
    await next_candle(rig)
    await rig.move(sell=1)
    await rig.start()
    await rig.run()
    trade, account = rig.trade(), await rig.broker.account()
    assert (trade.held, trade.gross, trade.moves[0].state) == (3, 5, AdjustmentState.DONE)
    assert account.equity - 10_000 == account.profit == 20 - (400 + up) * FEE
    await next_candle(rig)
    trade, end = rig.trade(), 100 + gain * side.sign
    assert (trade.exit, trade.gross) == (why, 5 + 3 * gain)
    assert (trade.exit_price, trade.fees) == (Decimal(up + 3 * end) / 4, (400 + up + 3 * end) * FEE)
    assert not rig.alerts.told


async def test_funding_is_paid_on_what_is_left(trading):
    rig = await trading(funding=Series(np.array([T0 + HOUR]), np.array([0.001])))
    await rig.enter(quantity=4)
    await rig.move(sell=3)
    await next_candle(rig, 6)
    assert rig.trade().funding == Decimal("0.1")


async def test_a_partial_exit_cannot_take_all_or_more(trading):
    rig = await trading()
    await rig.enter()
    for quantity in (2, 3, -1):
        await rig.move(sell=quantity)
    assert (rig.trade().held, rig.trade().moves) == (2, ())


async def test_an_alarm_that_closes_is_booked_as_one(trading):
    rig = await trading()
    trade = await rig.enter()
    rig.broker.adjust(trade, Adjustment(T0, AdjustmentCause.ALARM, Decimal(100), size=Decimal(0)))
    await rig.start()
    await rig.run(times=2)
    assert rig.trade().exit is Exit.ALARM


async def test_a_paper_position_with_no_time_limit_ends_a_week_after_its_last_candle():
    clock, store = SteppedClock(), KeptTrades()
    clock.time = T0 + BAR
    market = RecordedMarket([a_history(BTC, [FLAT] * 10)], clock, TERMS)
    broker = PaperBroker(TERMS, clock, market, store, HaltSwitch(own=True))
    plan = OrderPlan(BTC, Side.LONG, *map(Decimal, (2, 100, 95)), None, 3, None)
    store.trades["a decision"] = intent = Trade("a decision", clock.time, plan)
    await broker.enter(intent)

    for days, left in ((30, 1), (6, 1), (1, 0)):
        clock.time += days * DAY
        await broker.reconcile()
        assert len(store.live_trades()) == left
    assert store.trades["a decision"].exit is Exit.END_OF_DATA

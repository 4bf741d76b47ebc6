"""Moving a stop and closing a part, on each exchange. Numbered ones are other bots' failures.

Number 10, a model that moves a stop, is in tests/engine/test_alarms.py.
"""

from decimal import Decimal

import pytest

from kestrel.domain.trade import AdjustmentCause, AdjustmentState, Exit, TradeState
from tests.execution.rig import BTC
from tests.loopback.venue import Filling


@pytest.fixture
async def held(rig):
    """A long of 4, now at 105."""
    await rig.enter(quantity=4)
    rig.venue.set_price(BTC, 105)
    await rig.run()
    return rig


def targets(rig):
    size = rig.venue.position(BTC)
    return [(o.trigger, o.quantity or size) for o in rig.venue.open_orders() if o.kind == "target"]


def never_naked_since(rig, count):
    return all(abs(cover.size) <= cover.covered for cover in rig.venue.exchange.cover[count:])


def by_hand(rig, price, quantity=-4):
    return rig.venue.rest_order(BTC, quantity, price, "stop", reduce_only=True, on_mark=True)


async def test_move_01_the_old_stop_stays_while_a_passed_one_is_refused(held):
    count = len(held.venue.exchange.cover)
    held.venue.inject("watch", "stop", before=lambda: held.venue.set_price(BTC, 101))
    await held.move(stop=102)
    assert (held.trade().exit, held.clean()) == (Exit.STOP, True)
    assert never_naked_since(held, count)


async def test_move_02_a_stop_at_its_price_is_not_replaced(held):
    await held.move(stop=102)
    sent = len(held.venue.requests("place"))
    await held.move(stop="102.00")
    await held.start()
    await held.run(times=5)
    assert (len(held.venue.requests("place")), held.stops()) == (sent, [(102, 4)])


async def test_move_03_a_stop_that_fires_in_part_while_it_is_moved_leaves_nothing(held):
    def fire():
        held.venue.exchange.trigger_filling = Filling(0.5)
        held.venue.set_price(BTC, 94)
        held.venue.exchange.trigger_filling = Filling()

    held.venue.inject("watch", "stop", before=fire)
    await held.move(stop=102, times=4)
    assert (held.trade().exit, held.clean(), held.trade().net) == (Exit.STOP, True, held.earned())


async def test_move_04_after_a_partly_filled_exit_the_stop_fits_what_is_left(held):
    held.venue.inject("partial", "close", share=0.5)
    await held.move(sell=2, times=4)
    assert (held.stops(), targets(held)) == ([(95, 3)], [(110, 3)])
    assert (len(held.accepted("close")), held.trade().moves[0].state) == (1, AdjustmentState.DONE)


async def test_move_05_a_new_stop_that_is_denied_at_first_leaves_no_orphan(held):
    count = len(held.venue.exchange.cover)
    held.venue.exchange.list_lag = {"orders": 4000, "order": 4000}
    await held.move(stop=102, times=6)
    assert (held.stops(), never_naked_since(held, count)) == ([(102, 4)], True)
    assert not held.alerts.told


async def test_move_06_a_refused_partial_exit_is_skipped_once_and_closes_nothing(held):
    held.venue.inject("refuse", "close", code="too_small", times=None)
    await held.move(sell=2, times=20)
    assert (len(held.venue.requests("close")), held.stops()) == (1, [(95, 4)])
    assert held.trade().moves[0].state is AdjustmentState.SKIPPED
    assert "answered" in held.trade().moves[0].detail


async def test_move_07_a_partial_exit_never_bares_the_rest(held):
    count = len(held.venue.exchange.cover)
    await held.move(sell=2)
    assert (held.venue.position(BTC), never_naked_since(held, count)) == (2, True)


async def test_move_08_moving_the_stop_leaves_the_target(held):
    for stop in (100, 101, 102):
        await held.move(stop=stop)
        assert (held.stops(), targets(held)) == ([(stop, 4)], [(110, 4)])
    assert len(held.venue.requests("target")) == (held.name == "binanceusdm")


async def test_move_09_a_moved_stop_is_booked_at_its_fill(held):
    await held.move(stop=104)
    held.venue.set_price(BTC, 103)
    await held.run()
    assert (held.trade().exit, held.trade().net) == (Exit.STOP, held.earned())
    assert held.trade().gross > 11


async def test_move_11_after_a_partial_exit_the_stop_and_the_target_are_resized(held):
    await held.move(stop=100)
    await held.move(sell=1)
    assert (held.stops(), targets(held)) == ([(100, 3)], [(110, 3)])


async def test_move_12_bybits_not_modified_is_not_believed_and_breaks_nothing(make_rig):
    rig = await make_rig("bybit")
    await rig.enter()
    rig.venue.inject("refuse", "/v5/position/trading-stop", code="same_stop", times=None)
    await rig.move(stop=98)
    assert (max(rig.stops()), rig.trade().moves[0].state) == ((98, 2), AdjustmentState.DONE)
    rig.venue.heal()
    await rig.run(seconds=60, times=2)
    assert (rig.stops(), rig.alerts.told) == ([(98, 2)], [])


async def test_a_move_is_stored_before_anything_is_sent(held):
    stored = []
    held.venue.inject("watch", "place", times=None, before=lambda: stored.append(held.trade()))
    await held.move(stop=102)
    assert stored[0].stop == 102
    stored.clear()
    await held.move(sell=1)
    assert stored[0].moves[1].state is AdjustmentState.SENT


async def test_a_stop_that_cannot_be_moved_stays_and_kestrel_closes_at_the_new_price(held):
    held.venue.inject("refuse", "stop", times=None)
    await held.move(stop=102, times=10)
    assert (held.stops(), held.switch.reason()) == ([(95, 4)], None)
    assert "could not be moved to 102" in held.alerts.faults[f"move:{BTC}"]
    assert len(held.venue.requests("stop")) <= 5
    held.venue.set_price(BTC, 101)
    await held.run(times=2)
    assert (held.trade().exit, held.alerts.faults) == (Exit.STOP, {})


@pytest.mark.parametrize(("fault", "left"), [("lost", 2), ("drop", 4), ("late", 2)])
async def test_a_partial_exit_of_unknown_status_is_never_sent_again(held, fault, left):
    held.venue.inject(fault, "close", seconds=20 if fault == "late" else None)
    await held.move(sell=2, times=1)
    await held.start()
    await held.run(seconds=30, times=6)
    assert (len(held.venue.requests("close")), held.stops()) == (1, [(95, left)])
    assert held.trade().moves[0].state is (
        AdjustmentState.SKIPPED if left == 4 else AdjustmentState.DONE
    )


async def test_with_the_journal_locked_the_stop_moves_and_a_partial_exit_waits(held):
    held.store.writable = False
    await held.move(stop=102)
    await held.move(sell=2)
    assert held.stops() == [(102, 4)]
    held.store.writable = True
    await held.run(times=2)
    assert held.stops() == [(102, 2)]


@pytest.mark.parametrize("restart", [False, True])
async def test_a_partial_exit_that_could_not_go_in_time_does_not_go_later(held, restart):
    held.store.writable = False
    await held.move(sell=2)
    await (held.start() if restart else held.run(seconds=60))
    held.store.writable = True
    await held.run(times=2)
    assert (held.venue.position(BTC), held.trade().moves[0].state) == (4, AdjustmentState.LAPSED)


async def test_a_partial_exit_lapses_where_the_position_has_shrunk_meanwhile(held):
    held.venue.close_by_hand(BTC, 0.5)
    await held.move(sell=1)
    assert (held.venue.position(BTC), held.trade().moves[0].state) == (2, AdjustmentState.LAPSED)


async def test_a_move_that_the_journal_lost_is_found_again_on_the_exchange(held):
    before = held.trade()
    await held.move(stop=102)
    held.store.trades[before.decision_id] = before
    await held.start()
    await held.run(times=2)
    assert (held.trade().stop, held.stops()) == (102, [(102, 4)])


async def test_a_tighter_stop_placed_by_hand_is_adopted_with_no_fault(held):
    held.cancel_stops()
    mine = by_hand(held, 101)
    await held.run(times=2)
    await held.start()
    await held.run(times=2)
    assert (held.trade().stop, held.trade().moves[0].cause) == (101, AdjustmentCause.EXCHANGE)
    assert (held.venue.stops(), held.alerts.told) == ([mine], [])
    held.venue.set_price(BTC, 100)
    await held.run()
    assert (held.trade().exit, held.clean()) == (Exit.STOP, True)


async def test_an_adopted_stop_is_replaced_if_it_goes_and_cancelled_with_the_position(held):
    first = by_hand(held, 101)
    await held.run(times=2)
    held.venue.cancel(first)
    await held.run(times=2)
    assert max(held.stops()) == (101, 4)
    by_hand(held, 102)
    await held.run(times=2)
    await held.broker.close(BTC, Exit.OPERATOR)
    await held.run()
    assert (held.clean(), held.alerts.told) == (True, [])


@pytest.mark.parametrize("exchange", ["bybit", "okx"])
@pytest.mark.parametrize(("price", "kept"), [(101, 101), (90, 95)])
async def test_an_attached_stop_edited_by_hand_stays_only_if_tighter(
    make_rig, exchange, price, kept
):
    rig = await make_rig(exchange)
    await rig.enter()
    rig.venue.set_price(BTC, 105)
    (stop,) = rig.venue.stops()
    rig.venue.exchange.amend(stop, Decimal(price), stop.quantity)
    await rig.run(times=2)
    assert (rig.trade().stop, rig.stops(), rig.alerts.told) == (kept, [(kept, 2)], [])


@pytest.mark.parametrize("how", [(90, -4, True), (101, -1, True), (101, -4, False)])
async def test_a_looser_smaller_or_not_reduce_only_stop_is_somebody_elses(held, how):
    price, quantity, reduces = how
    theirs = held.venue.rest_order(BTC, quantity, price, "stop", reduce_only=reduces)
    await held.run(times=2)
    assert (held.trade().state, held.trade().stop, theirs.open) == (TradeState.OPEN, 95, True)
    assert ((95, 4) in held.stops(), list(held.alerts.faults)) == (True, [f"order:{BTC}"])


async def test_the_stop_of_somebody_who_shares_the_position_is_left_alone(held):
    held.venue.trade(BTC, 5)
    theirs = by_hand(held, 101, -5)
    await held.run(times=2)
    await held.broker.close(BTC, Exit.OPERATOR)
    assert (held.trade().stop, theirs.open) == (95, True)


async def test_an_operators_partial_exit_does_not_wait_for_the_journal(held):
    held.store.writable = False
    await held.move(sell=2, cause=AdjustmentCause.OPERATOR)
    assert held.stops() == [(95, 2)]

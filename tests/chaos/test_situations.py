"""An exchange that is slow, late or wrong, one way at a time. The judge must find nothing."""

from decimal import Decimal

import pytest

from kestrel.domain.times import SECOND
from kestrel.domain.trade import Exit, TradeState
from tests.chaos.evidence import is_entry
from tests.chaos.play import play
from tests.chaos.schedule import COARSE_TICK, FOREIGN, SYMBOLS, Schedule, Signal, event
from tests.loopback.venue import VENUES

pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
everywhere = pytest.mark.parametrize("venue", VENUES)
SYMBOL = SYMBOLS[0]


def played(venue, *events, **how):
    """The world, and the trade that met the trouble, if there is one."""
    world = play(Schedule(0, venue, (Signal(SYMBOL),), events, **how))
    assert world.verdict.complaints == []
    trades = (t for t in world.verdict.trades if t.decided < world.evidence.probe.time)
    return world, next(trades, None)


def sent(world, action):
    return [r for r in world.venue.requests(action, SYMBOL) if r.time < world.evidence.probe.time]


def told(world, words):
    return [line for _, line in world.told if words in line]


@everywhere
@pytest.mark.parametrize("seconds", [4.5, 15, 25])
def test_a_fill_has_its_stop_however_late_the_replies_are(venue, seconds):
    world, trade = played(venue, event(0, "slow", seconds=seconds, lasting=65, from_entry=True))
    assert world.verdict.longest_naked <= 3 * SECOND
    assert (trade.state, len(world.venue.stops(SYMBOL))) == (TradeState.OPEN, 1)


@everywhere
@pytest.mark.parametrize("seconds", [4.5, 15])
def test_a_stop_that_went_while_the_daemon_was_down_waits_for_no_reply(venue, seconds):
    down, gone = event(2, "crash", step=1, down=8), event(7, "stop_cancelled", symbol=SYMBOL)
    world, trade = played(venue, down, gone, event(7, "slow", seconds=seconds, lasting=60))
    assert 0 < world.verdict.longest_naked <= 4 * SECOND
    assert (trade.state, len(world.venue.stops(SYMBOL))) == (TradeState.OPEN, 1)


@everywhere
def test_an_empty_position_list_destroys_nothing_and_is_a_fault(venue):
    world, trade = played(venue, event(2, "blank", lists=("positions",), lasting=90))
    assert (trade.state, sent(world, "cancel")) == (TradeState.OPEN, [])
    assert told(world, "its fills show that one is open")
    assert not world.process.alerts.faults


def test_no_order_that_an_empty_list_hides_outlives_its_trade():
    blank = event(-0.5, "blank", lists=("orders",), lasting=90)
    events = blank, event(3, "reduce", symbol=SYMBOL), event(6, "crash", step=1, down=1)
    twice = Signal(SYMBOL), Signal(SYMBOL, at=60)
    world = play(Schedule(0, "bybit", twice, events, holding=15))
    assert world.verdict.complaints == []
    assert len(sent(world, "entry")) == 1
    assert told(world, "blocked until the exchange lists its orders again")


@everywhere
@pytest.mark.parametrize("seconds", [1.5, 5])
def test_a_stop_that_is_listed_late_closes_and_halts_nothing(venue, seconds):
    world, trade = played(venue, event(-1, "lag", lists=("orders",), seconds=seconds, lasting=20))
    assert (trade.state, len(world.venue.stops(SYMBOL))) == (TradeState.OPEN, 1)
    assert len([request for request in sent(world, "stop") if not request.refused]) <= 1
    assert not told(world, "ALERT")


@everywhere
@pytest.mark.parametrize("seconds", [55, 130])
def test_an_entry_that_fills_late_is_managed_and_its_loss_counts(venue, seconds):
    late = event(-0.5, "fault", kind="late", on="entry", seconds=seconds)
    stop = event(seconds + 2, "once_covered", then="stop", symbol=SYMBOL)
    world, trade = played(venue, late, stop)
    assert (trade.exit, trade.net < -50) == (Exit.STOP, True)
    assert world.process.journal.engine_state().performance.drawdown_pct > 0.5
    assert bool(told(world, "after it had been given up")) == (seconds > 90)


@everywhere
def test_an_entry_that_fills_late_keeps_its_holding_time(venue):
    late = event(-0.5, "fault", kind="late", on="entry", seconds=55)
    assert played(venue, late, holding=70)[1].exit is Exit.TIME


def test_an_entry_that_fills_behind_lagging_lists_has_its_stop():
    waits = event(0, "fault", kind="partial", on="entry", share=0, seconds=12)
    lag = event(1, "lag", lists=("positions", "orders", "order"), seconds=25, lasting=25)
    assert played("binanceusdm", waits, lag)[0].verdict.longest_naked < SECOND


@everywhere
def test_a_close_is_not_booked_by_a_list_of_fills_that_lacks_the_entry(venue):
    blank = event(-0.5, "blank", lists=("fills",), lasting=90)
    _, trade = played(venue, blank, event(5, "operator", symbol=SYMBOL))
    assert (trade.exit, trade.detail) == (Exit.OPERATOR, "")


@everywhere
@pytest.mark.parametrize("skip", [0, 1])
def test_one_time_reply_three_days_ahead_closes_nothing_and_stops_no_cycle(venue, skip):
    restart = event(10, "crash", step=0, down=1)
    wrong = [event(at, "wrong_time", hours=72, skip=skip) for at in (3, 10)]
    assert played(venue, wrong[0], restart, wrong[1])[1].state is TradeState.OPEN


@everywhere
@pytest.mark.parametrize(("ending", "cause"), [(None, Exit.TIME), ("flatten", Exit.OPERATOR)])
def test_a_position_off_the_new_lot_can_be_closed(venue, ending, cause):
    events = [event(3, "terms", symbol=SYMBOL, lot="1")]
    events += [event(8, ending, symbol=SYMBOL)] if ending else []
    _, trade = played(venue, *events, holding=None if ending else 10)
    assert (trade.quantity % 1 > 0, trade.exit) == (True, cause)


@everywhere
def test_a_stop_off_the_new_tick_is_rounded_towards_the_market(venue):
    coarser = event(3, "terms", symbol=SYMBOL, tick=COARSE_TICK, lot="1")
    world, trade = played(venue, coarser, event(5, "stop_cancelled", symbol=SYMBOL))
    assert trade.state is TradeState.OPEN
    assert [stop.trigger for stop in world.venue.stops(SYMBOL)] == [Decimal("95.2")]


@everywhere
@pytest.mark.parametrize("paused", [False, True], ids=["suspended", "paused"])
@pytest.mark.parametrize("step", ["before balance", "after configure", "before entry"])
def test_no_entry_is_sent_after_the_host_has_slept(venue, step, paused):
    world, _ = played(venue, event(0, "suspend", step=step, seconds=1800, paused=paused))
    entries = [order for order in world.venue.exchange.orders if is_entry(order)]
    assert [entry.created >= world.evidence.probe.time for entry in entries] == [True]


@pytest.mark.parametrize("attached", [False, True])
@pytest.mark.parametrize("rest_after", [None, 12])
def test_a_partial_fill_on_okx_ends_with_one_stop_whether_or_not_one_is_attached(
    attached, rest_after
):
    events = [event(-1, "attach_to_partial_fills")] * attached
    events.append(event(0, "fault", kind="partial", on="entry", share=0.5, seconds=rest_after))
    world, trade = played("okx", *events)
    assert [stop.quantity for stop in world.venue.stops(SYMBOL)] == [trade.held]


@everywhere
def test_a_close_after_a_long_dispute_is_booked_by_its_own_fill(venue):
    blank = event(2, "blank", lists=("positions",), lasting=90)
    _, trade = played(venue, blank, event(60, "operator", symbol=SYMBOL), history_lag=4)
    assert (trade.exit, trade.detail) == (Exit.OPERATOR, "")


def test_a_position_whose_stops_are_refused_is_closed_though_its_reads_hang():
    refuse = event(0, "fault", kind="refuse", on="stop", times=None)
    hang = event(0.6, "fault", kind="hang", on="positions", skip=1, times=3)
    world, trade = played("binanceusdm", refuse, hang)
    assert (trade.exit, world.verdict.longest_naked > 2 * SECOND) == (Exit.UNPROTECTED, True)


def test_no_entry_goes_by_an_old_view_while_the_new_one_hangs():
    hang = event(-0.2, "fault", kind="hang", on="positions")
    events = event(-0.3, "foreigner", position=True), hang
    world = play(Schedule(0, "bybit", (Signal(FOREIGN),), events))
    assert (world.verdict.complaints, world.venue.position(FOREIGN)) == ([], 2)


def test_a_stop_that_was_rounded_to_a_new_tick_is_not_given_back():
    coarser = event(2, "terms", symbol=SYMBOL, tick=COARSE_TICK)
    slow = event(2, "slow", seconds=4.5, lasting=25)
    world, _ = played("okx", coarser, slow, event(3, "crash", step=0, down=1))
    assert [stop.trigger for stop in world.venue.stops(SYMBOL)] == [Decimal("95.2")]


def test_an_attached_stop_is_still_amended_once_the_lot_is_coarser():
    coarser = event(2, "terms", symbol=SYMBOL, lot="1")
    hung = event(2, "fault", kind="hang", on="order", times=1)
    world, _ = played("okx", coarser, hung, event(3, "tighten", symbol=SYMBOL, distance=3))
    assert [stop.trigger for stop in world.venue.stops(SYMBOL)] == [97]


def test_a_take_profit_that_a_blank_list_hides_after_a_restart_closes_no_later_trade():
    down, stop = event(4, "crash", step=0, down=3), event(6.5, "stop", symbol=SYMBOL)
    blank = event(6.5, "blank", lists=("orders",), lasting=90)
    twice = Signal(SYMBOL), Signal(SYMBOL, at=60)
    world = play(Schedule(0, "binanceusdm", twice, (down, stop, blank)))
    assert (world.verdict.complaints, len(sent(world, "entry"))) == ([], 1)


@everywhere
def test_with_slow_replies_refused_stops_leave_a_position_for_ten_seconds_and_one_reply(venue):
    slow = event(0, "slow", seconds=8, lasting=60, from_entry=True)
    refuse = event(0, "fault", kind="refuse", on="stop", times=None)
    gone = event(2, "once_covered", then="stop_cancelled", symbol=SYMBOL)
    world, trade = played(venue, slow, refuse, gone, slack=8)
    assert (trade.exit, 8 < world.verdict.longest_naked / SECOND <= 18) == (Exit.UNPROTECTED, True)


@everywhere
@pytest.mark.parametrize("journal", ["read", "lost"])
def test_with_replies_of_twelve_seconds_a_flatten_sends_its_close_after_two(venue, journal):
    slow = event(5, "slow", seconds=12, lasting=120)
    flatten = event(6, "flatten", symbol=SYMBOL, journal=journal == "read")
    world, _ = played(venue, slow, flatten)
    # Binance's fills do not name their orders, so one more reply is needed to tell whose they are.
    trips = 3 if (venue, journal) == ("binanceusdm", "lost") else 2
    assert sent(world, "close")[0].time - world.evidence.asked[0][0] < (12 * trips + 6) * SECOND


def test_a_repeated_id_refused_with_a_code_on_no_list_closes_no_protected_position():
    lag = event(-1, "lag", lists=("orders",), seconds=3, lasting=20)
    refuse = event(0, "fault", kind="refuse", on="stop", skip=1, times=None)
    slow = event(0, "slow", seconds=4.5, lasting=30, from_entry=True)
    assert played("binanceusdm", lag, refuse, slow)[1].state is TradeState.OPEN

"""The manual's reconciliation table: each test's docstring is the first cell of a row."""

import re
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import pytest

from kestrel.domain.errors import ExchangeError
from kestrel.domain.market import Instrument
from kestrel.domain.times import DAY, SECOND
from kestrel.domain.trade import Adjustment, AdjustmentCause, Exit, TradeState
from kestrel.exchanges.ids import Role
from kestrel.exchanges.port import OrderStatus, Reason, Unfamiliar
from kestrel.execution.orders import Read, first_orders
from tests.execution.table import (
    ENTRY_ID,
    FLAT,
    STOP,
    TARGET,
    Table,
    a_position,
    a_stop,
    bought,
    sold,
)

DENIED = {"position": FLAT, "listed": [], "fills": [], "statuses": {ENTRY_ID: None}}


def test_every_row_of_the_manual_has_a_test_and_every_test_a_row():
    manual = (Path(__file__).parents[2] / "docs/reference/exchanges.md").read_text("utf-8")
    table = manual.partition("| Kestrel finds | It does |\n|---|---|\n")[2].partition("\n\n")[0]
    tests = (test.__doc__ for name, test in globals().items() if name.startswith("test_"))

    assert set(re.findall(r"(?m)^\| (.+?) \|", table)) == set(filter(None, tests))


def test_a_missing_stop():
    """No stop-loss in the list, or one of the wrong size"""
    assert Table().look(listed=[], found=[STOP, TARGET], times=3).sent() == []
    assert Table().look(listed=[TARGET], times=2).stops == [(95, 2)]

    small, new = a_stop(quantity=1), a_stop(id="2")
    table = Table().look(listed=[small, TARGET], times=2).reply().look(listed=[small, new, TARGET])
    assert (table.stops, table.cancelled) == ([(95, 2)], set())
    assert table.look(listed=[small, new, TARGET], found=[new]).cancelled == {small}


def test_the_guard():
    """No sighting of the stop-loss for 5.5 s, or none 2 s after an entry"""
    table = Table()
    assert (table.tick(5.4), Read.STOPS in table.tick(0.1), table.tick(1.9)) == ([], True, [])
    table.tick(0.1)
    assert [order.client_id for order in table.sent()] == [STOP.client_id] * 2

    table = Table(entering=True)
    table.tick(2)
    assert table.stops == [(95, 2)]


def test_new_terms():
    """A new tick or lot"""
    terms = Instrument(tick=Decimal("0.4"), lot=Decimal("1.5"), min_quantity=0, min_notional=0)
    table = Table().look(listed=[TARGET], times=2).reply(Reason.INVALID)
    assert table.look(listed=[TARGET], terms=terms).stops[-1] == (Decimal("95.2"), 3)

    table.trade = table.trade.to_close(Exit.OPERATOR)
    assert table.look().closes == [(Exit.OPERATOR, Decimal("1.5"))]


def test_a_lost_entry():
    """An entry that is nowhere to be found"""
    table = Table(entering=True).reply(ExchangeError("cut")).look(after=89, **DENIED)
    assert table.trade.state is TradeState.UNKNOWN
    assert table.look(after=1, **DENIED).trade.state is TradeState.REJECTED

    table.trade = table.trade.to_close(Exit.SIGNAL)
    table.look(statuses={ENTRY_ID: OrderStatus(True, Decimal(2))})
    assert (table.trade.state, table.closes) == (TradeState.CLOSING, [(Exit.SIGNAL, 2)])
    assert len(table.sent(Role.ENTRY)) == 1


@pytest.mark.parametrize("name", [ENTRY_ID, "kst" + "0" * 20 + "e0"], ids=["one id", "two"])
@pytest.mark.parametrize("order", [1, -1])
def test_two_machines(name, order):
    """An entry filled for more than its plan, or beside another Kestrel's"""
    theirs = a_stop(id="5", name="kst" + "0" * 20 + "s0")
    both = {"fills": [bought(), bought(name=name)][::order], "listed": [STOP, TARGET, theirs]}
    table = Table().look(position=a_position(4), **both)
    assert table.closes == [(Exit.UNPROTECTED, 4 if name == ENTRY_ID else 2)]
    assert (table.halted, table.cancelled) == (True, set())


@pytest.mark.parametrize(
    ("error", "halts"), [(Reason.INVALID, True), (ExchangeError("502"), False)]
)
def test_refused_stops(error, halts):
    """Three attempts at a stop-loss that failed"""
    table, terms = Table().look(listed=[]), Instrument(*[Decimal("0.1")] * 4)
    for _ in range(3):
        assert table.closes == []
        table.look(listed=[], terms=terms).reply(error)
    assert (table.closes, table.halted) == ([(Exit.UNPROTECTED, 2)], halts)


def test_a_code_on_no_list():
    """A code that is on no list"""
    table = Table()
    for _ in range(9):
        table.tick(6)
        table.reply(Unfamiliar("51999"))
    assert (len(table.stops), table.closes) == (9, [])
    table.tick(0, asked=table.now, listed=[], found=[STOP])
    assert (table.closes, table.halted) == ([], False)


def test_an_unread_stop():
    """A new stop-loss that cannot be read back for 6 s"""
    table = Table(entering=True).reply(OrderStatus(True, Decimal(2))).reply()
    assert table.look(listed=None).look(after=5, listed=None).closes == []
    assert table.look(after=1, listed=None).closes == [(Exit.UNPROTECTED, 2)]


@pytest.mark.parametrize(
    "shown",
    [
        {"listed": [], "position": a_position(mark=94), "times": 2},
        {"listed": [], "fired": True, "times": 2},
        {"position": a_position(mark=94), "after": 3, "times": 3},
    ],
)
def test_a_stop_that_did_not_work(shown):
    """The price past a stop-loss that is missing, has left a position, or has waited 6 s"""
    table = Table().look(**shown)
    assert (table.closes, table.stops) == ([(Exit.STOP, 2)], [])


def test_a_refused_move():
    """A move of the stop-loss that is refused"""
    table = Table()
    move = Adjustment(table.time, AdjustmentCause.OPERATOR, Decimal(100), Decimal(98))
    table.trade = table.trade.moved(replace(move, source="console"))
    table.look()
    for _ in range(3):
        table.look().reply(ExchangeError("502"))
    assert table.look(times=5).told("could not be moved to 98")
    assert (table.trade.placed_stop, len(table.stops), table.cancelled) == (95, 3, set())
    said = "(the operator, by console), with the price at 100, not carried out: 502"
    assert table.trade.moves[0].text.endswith(said)
    assert table.look(position=a_position(mark=97)).closes == [(Exit.STOP, 2)]


def test_a_missing_target():
    """No take-profit"""
    table = Table().look(listed=[STOP]).reply(Reason.BUSY).look(after=5, listed=[STOP])
    assert len(table.sent(Role.TARGET)) == 1
    assert len(table.look(after=1, listed=[STOP]).sent(Role.TARGET)) == 2
    assert table.look(6, listed=[STOP], position=a_position(mark=111)).closes == [(Exit.TARGET, 2)]
    assert Table(target=None).look(after=6, times=3, listed=[STOP]).sent() == []


def test_a_partial_fill():
    """A partly filled entry"""
    half = OrderStatus(False, Decimal(1))
    table = Table(entering=True).reply(half)
    shown = {"position": a_position(1), "listed": [a_stop(quantity=1)], "fills": [bought(1)]}
    table.look(44, statuses={ENTRY_ID: half}, **shown)
    assert (table.stops, table.cancelled) == ([(95, 1)], set())
    assert table.look(1, statuses={ENTRY_ID: half}, **shown).cancelled == {ENTRY_ID}


def test_the_time_limit():
    """The holding time over"""
    table = Table().look(after=200 * DAY / SECOND)
    assert (table.closes, table.cancelled) == ([(Exit.TIME, 2)], set())
    assert Table(close_by=None).look(after=999 * DAY / SECOND).closes == []


def test_a_close_that_fails():
    """A close that is lost, refused or too large"""
    table = Table()
    table.trade = table.trade.to_close(Exit.OPERATOR)
    assert len(table.look().reply(ExchangeError("cut")).look(after=5).closes) == 1
    assert len(table.look(after=1).closes) == 2
    assert table.reply(Reason.INVALID).look().told("could not be closed yet")

    table.orders = first_orders(table.trade, False, True, table.orders.timing, unsent=False)
    terms = Instrument(*[Decimal(1)] * 4, max_quantity=Decimal(1))
    assert table.look(terms=terms).closes[-1] == (Exit.OPERATOR, 1)


@pytest.mark.parametrize(
    ("fill", "cause"),
    [
        (sold(94, role=Role.STOP), Exit.STOP),
        (sold(110, role=Role.BRACKET), Exit.TARGET),
        (sold(101, role=Exit.SIGNAL), Exit.SIGNAL),
        (sold(101), Exit.OUTSIDE),
        (sold(70, cause=Exit.LIQUIDATION), Exit.LIQUIDATION),
    ],
)
def test_an_exit(fill, cause):
    """The position gone or smaller"""
    gone = {"position": FLAT, "fills": [bought(), fill]}
    table = Table().look(listed=[TARGET], **gone)
    assert (table.trade.state, table.cancelled) == (TradeState.SETTLING, {TARGET})
    trade = table.look(listed=[], **gone).trade
    assert (trade.state, trade.exit, trade.net) == (
        TradeState.CLOSED,
        cause,
        2 * (fill.price - 100),
    )


@pytest.mark.parametrize("shown", [{"position": FLAT}, {"fills": [bought(), sold(101)]}])
def test_a_dispute(shown):
    """The position gone by the list or by the fills, but not by both"""
    table = Table().look(after=3, times=5, **shown)
    assert not table.told("until they agree")
    assert table.look(after=3, **shown).told("until they agree")
    assert (table.trade.state, table.cancelled, table.sent()) == (TradeState.OPEN, set(), [])


def test_an_estimate():
    """The position gone, by the list and by a close, and no fill for it after 45 s"""
    table, gone = Table(), {"position": FLAT, "listed": []}
    table.trade = table.trade.to_close(Exit.OPERATOR)
    table.look().reply(Reason.NOTHING_TO_REDUCE).look(**gone).look(after=45, **gone)
    assert (table.trade.net, table.trade.provisional, table.told("estimate")) == (-10, True, True)

    trade = table.look(fills=[bought(), sold(110, role=Role.TARGET)]).trade
    assert (trade.net, trade.exit, trade.provisional, trade.detail) == (20, Exit.TARGET, False, "")


def test_a_delisting():
    """A contract delisted, and its fills no longer given"""
    gone = {"position": FLAT, "listed": [], "fills": None, "funding": None, "delisted": True}
    assert Table().look(**gone).trade.exit is Exit.DELISTING
    table = Table(entering=True).reply().look(after=90, statuses={ENTRY_ID: None}, **gone)
    assert (table.trade.state, table.told("Check BTCUSDT")) == (TradeState.REJECTED, True)


def test_a_leftover():
    """A stop-loss or take-profit left from an earlier trade"""
    old = a_stop(99, id="5", name="kst" + "0" * 20 + "s0")
    table = Table().look(listed=[STOP, TARGET, old])
    assert (table.cancelled, table.trade.stop) == ({old}, 95)


def test_a_list_that_hides_orders():
    """The position gone, while the list of orders lacks one that a look-up finds"""
    gone = {"position": FLAT, "fills": [bought(), sold(94)], "listed": [], "found": [TARGET]}
    table = Table().look(**gone).look(after=899, **gone)
    assert (table.trade.state, table.told("is blocked")) == (TradeState.SETTLING, True)
    assert (table.look(after=1, **gone).trade.state, table.cancelled) == (
        TradeState.CLOSED,
        {TARGET},
    )


def test_liquidation_before_the_stop():
    """A liquidation price nearer than the stop-loss"""
    assert Table().look(position=a_position(liquidation=96)).told("lower its leverage")
    assert not Table().look(position=a_position(liquidation=94)).told("lower its leverage")


def test_a_long_hold():
    """A position held for over 30 days"""
    table = Table().look(after=31 * DAY / SECOND, funding=Decimal(3))
    late = sold(110, role=Role.TARGET, time=table.time + DAY)
    trade = table.look(position=FLAT, listed=[], fills=[late], funding=Decimal(3)).trade
    assert (trade.exit, trade.net, trade.detail) == (Exit.TARGET, 17, "")


def test_a_stray_position():
    """A position with Kestrel's ids that the journal lacks"""
    table = Table()
    table.trade = replace(table.trade, decision_id=table.trade.id)
    table.look(listed=[a_stop(90), a_stop(91, id="2")], after=9, times=2)
    assert (table.sent(), table.cancelled, table.told("does not know")) == ([], set(), True)
    assert table.look(listed=[], after=2, times=2).closes == [(Exit.UNPROTECTED, 2)]


def test_one_blank_list_after_an_outage_closes_nothing():
    table = Table()
    for _ in range(60):
        if table.tick(0.25):
            table.reply(ExchangeError("503"))
    assert len(table.stops) > 3

    table.tick(0.25, asked=table.now + 0.2, listed=[])
    assert table.closes == []

    for _ in range(3):
        table.tick(2)
        table.reply(ExchangeError("503"))
    table.tick(0.25, asked=table.now + 0.2, listed=[])
    assert table.closes == [(Exit.UNPROTECTED, 2)]


def test_a_refused_close_goes_again_while_the_position_list_is_down():
    table = Table()
    table.trade = table.trade.to_close(Exit.OPERATOR)
    table.tick(0)
    table.reply(Reason.BUSY).look(after=3, times=3, position=None)
    assert table.closes == [(Exit.OPERATOR, 2)] * 2


def test_a_position_that_proves_to_be_anothers_is_not_closed():
    table, unknown = Table(entering=True), {"listed": [], "statuses": {ENTRY_ID: None}}
    table.reply(ExchangeError("timeout")).look(fills=[], **unknown)
    table.look(fills=[bought(2, "")], **unknown)
    table.trade = table.trade.to_close(Exit.SIGNAL)
    assert table.look(fills=[bought(2, "")], **unknown).closes == []


def test_a_stop_that_fired_on_a_shared_position_has_time_to_show_its_fill():
    fills = [bought(), bought(3, "")]
    table = Table().look(position=a_position(5), fills=fills)
    lagging = {"position": a_position(5, 94.9), "fills": fills, "listed": [TARGET], "fired": True}
    assert table.look(after=1, times=6, **lagging).sent() == []
    assert table.look(after=1, **lagging).closes == [(Exit.STOP, 2)]


def test_a_move_that_a_later_one_overtook_is_not_shown_as_done():
    table = Table()
    for stop in (96, 97):
        move = Adjustment(table.time, AdjustmentCause.TRAIL, Decimal(100), Decimal(stop))
        table.trade = table.trade.moved(move)
    table.look(listed=[a_stop(97), TARGET])
    assert [move.state for move in table.trade.moves] == ["lapsed", "done"]

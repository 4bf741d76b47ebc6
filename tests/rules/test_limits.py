"""Equity is 10,000, and the setup is at 100 with its stop 5 away: a clean yes buys 10."""

import ast
import inspect
import re
from dataclasses import replace
from decimal import Decimal as D

import pytest

from kestrel.config.home import DEFAULTS
from kestrel.domain.decision import AccountState, Flinch
from kestrel.domain.market import Instrument, Quote
from kestrel.domain.setup import Side
from kestrel.domain.times import HOUR, MINUTE
from kestrel.rules import limits, sizing
from tests.support.builders import T0, a_setup, book_with

HALF = Flinch(("risk",), D(20), D("0.5"))
CLEAN = Flinch()


def plan(flinch=CLEAN, rules=None, setup=None, standing=None, quote=None, terms=None, price=None):
    price = D(price or 100)
    return sizing.plan_order(
        book_with(limits=rules or {}).limits,
        a_setup(**setup or {}),
        flinch,
        replace(AccountState(T0, D(10_000), D(10_000)), **standing or {}),
        replace(Quote(T0, price, price, price), **quote or {}),
        replace(Instrument(D("0.01"), D("0.001"), D("0.001"), D(5)), **terms or {}),
    )


def standing(**changes):
    return {"standing": changes}


def rules(**changes):
    return {"rules": changes}


def quote(**changes):
    return {"quote": changes}


# A limit's name, a state in which it fires, and the nearest in which it does not.
EDGES = [
    ("drawdown", standing(drawdown_pct=10.0), standing(drawdown_pct=9.99)),
    ("drawdown", standing(drawdown_halted=True, halted=True), {}),
    ("halted", standing(halted=True), {}),
    ("daily_loss", standing(daily_loss_pct=2.0), standing(daily_loss_pct=1.99)),
    ("daily_loss", standing(daily_loss_pct=0.3) | rules(max_daily_loss_pct="0.3"), {}),
    ("stale_data", standing(time=T0 + 300_001), standing(time=T0 + 300_000)),
    ("stale_data", quote(time=T0 - 300_001), quote(time=T0 - 300_000)),
    ("symbol_held", standing(symbol_held=True), {}),
    ("symbol_unavailable", standing(symbol_unavailable=True), {}),
    ("max_positions", standing(positions=5), standing(positions=4)),
    ("max_positions_per_side", standing(same_side=3), standing(same_side=2)),
    ("refusal_cooldown", standing(last_refusal=T0 - 59 * MINUTE), standing(last_refusal=T0 - HOUR)),
    ("loss_cooldown", standing(last_loss=T0 - 119 * MINUTE), standing(last_loss=T0 - 2 * HOUR)),
    (
        "loss_cooldown",
        standing(last_loss=T0 + 1),
        standing(last_loss=T0 + 1) | rules(loss_cooldown_minutes=0),
    ),
    ("cascade", {"setup": {"facts": {"cascade": 1}}}, {"setup": {"facts": {"cascade": -1}}}),
    (
        "cascade",
        {"setup": {"side": Side.SHORT, "facts": {"cascade": -1}}},
        {"setup": {"facts": {"cascade": 1}}} | rules(block_cascade_chasing=False),
    ),
    ("costs", rules(fee_pct="0.376"), rules(fee_pct="0.375")),
    ("costs", rules(fee_pct="0.375") | quote(bid=D("99.99")), quote(bid=D("99.99"))),
    ("bad_quote", quote(bid=D("100.01")), {}),
    ("bad_quote", quote(mark=D(0)), {}),
    ("bad_quote", quote(ask=D("NaN")), {}),
    ("spread", quote(ask=D("100.11")), quote(ask=D("100.1"))),
    ("entry_drift", {"price": "101.26"}, {"price": "101.25"}),
    ("entry_drift", {"price": "98.74"}, {"price": "98.75"}),
    ("liquidation", {"setup": {"stop": D(49)}}, {"setup": {"stop": D(51)}}),
    ("liquidation", *({"setup": {"side": Side.SHORT, "stop": D(stop)}} for stop in (148, 147))),
    (
        "max_positions",
        *({"setup": {"max_positions": n}} | standing(same_playbook=1) for n in (1, 2)),
    ),
    ("total_risk", standing(open_risk=D(200)), standing(open_risk=D(199))),
    ("total_risk", standing(open_risk=D("199.9")), {}),
    ("total_risk", standing(equity=D(0)), {}),
    ("gross_exposure", standing(gross_notional=D(19_996)), standing(gross_notional=D(19_995))),
    ("net_exposure", standing(net_notional=D(15_000)), standing(net_notional=D(-15_000))),
    ("symbol_exposure", rules(max_symbol_exposure="4e-4"), rules(max_symbol_exposure="5e-4")),
    ("margin", standing(available=D(1)), standing(available=D(2))),
    ("min_order", {"terms": {"min_quantity": D("10.001")}}, {"terms": {"min_quantity": D(10)}}),
    ("min_order", {"terms": {"min_notional": D(1001)}}, {"terms": {"min_notional": D(1000)}}),
    ("min_order", {"terms": {"lot": D(10)}, "flinch": HALF}, {"terms": {"lot": D(10)}}),
    ("max_order", {"terms": {"max_quantity": D("0.04")}}, {"terms": {"max_quantity": D("0.05")}}),
    ("stop_crossed", quote(mark=D(96)) | {"flinch": HALF}, quote(mark=D(96))),
    ("stop_crossed", {"terms": {"tick": D(10)}}, {"terms": {"tick": D(5)}}),
    ("target_crossed", quote(mark=D(110)), quote(mark=D("109.99"))),
]
ENGINES_OWN = {"outranked", "out_of_reach", "cycle_cap", "venue_unavailable", "unknown_fact"}
ENGINES_OWN |= {"signal_closed", "signal_stale", "new_alarm", "bad_stop", "bad_target"}


@pytest.mark.parametrize(("name", "fires", "passes"), EDGES, ids=[edge[0] for edge in EDGES])
def test_a_limit_fires_at_its_edge_and_not_before(name, fires, passes):
    assert plan(**fires) == name
    assert plan(**passes).quantity > 0


def test_every_limit_is_tested_and_documented():
    source = ast.parse(inspect.getsource(limits) + inspect.getsource(sizing))
    texts = (node.value for node in ast.walk(source) if isinstance(node, ast.Constant))
    names = {text for text in texts if re.fullmatch("[a-z_]+", str(text))}
    manual = (DEFAULTS / "docs/reference/rules.md").read_text(encoding="utf-8")
    table = manual.split("## Limits")[1].split("\n## ")[0]

    names -= {"leverage", "risk_per_trade_pct"}
    assert names == {name for name, _, _ in EDGES}
    assert set(re.findall(r"^\| `(\w+)`", table, re.MULTILINE)) == names | ENGINES_OWN


def test_a_clean_yes_risks_its_share_of_equity():
    order = plan()
    assert (order.quantity, order.stop, order.target) == (10, 95, 110)
    assert (order.leverage, order.close_by) == (3, T0 + 48 * HOUR)


def test_a_flinch_is_sized_on_the_scanners_stop_and_not_the_tightened_one():
    order = plan(HALF)
    assert (order.quantity, order.stop) == (5, 96)


def test_a_cap_comes_before_the_flinch_so_that_it_cannot_undo_it():
    capped = rules(max_symbol_exposure="0.04")
    assert (plan(**capped).quantity, plan(HALF, **capped).quantity) == (4, 2)


def test_the_stop_distance_is_taken_from_the_present_price_only_where_that_is_further():
    assert (plan(price="101.25").quantity, plan(price=99).quantity) == (8, 10)


@pytest.mark.parametrize(("side", "stop"), [(Side.LONG, "95.4"), (Side.SHORT, "104.7")])
def test_quantity_rounds_down_and_the_stop_rounds_toward_the_entry(side, stop):
    flinch, terms = Flinch(("risk",), D(5), D("0.99")), {"tick": D("0.3"), "lot": D(1)}
    order = plan(flinch, setup={"side": side}, terms=terms)
    assert (order.quantity, order.stop) == (9, D(stop))


def test_a_tighter_stop_does_not_let_in_what_liquidation_refuses():
    assert plan(HALF, setup={"stop": D(49)}) == "liquidation"


@pytest.mark.parametrize(("stop", "leverage"), [(99, 20), (95, 8), (85, 3), (80, 2), (75, 1)])
def test_leverage_is_the_highest_that_keeps_liquidation_far_enough(stop, leverage):
    assert plan(setup={"stop": D(stop)}, **rules(leverage=20)).leverage == leverage


def test_liquidation_and_the_smallest_order_block_before_the_advisor_is_asked():
    account, shipped = AccountState(T0, D(10_000), D(10_000)), book_with().limits
    coarse = Instrument(D("0.01"), D(1), D(11), D(5))

    assert sizing.screen(shipped, a_setup(stop=D(49)), account) == "liquidation"
    assert sizing.screen(shipped, a_setup(), account, coarse) == "min_order"


def test_a_strategys_own_risk_can_only_lower_the_accounts():
    sizes = [plan(setup={"risk_per_trade_pct": own}).quantity for own in (D("0.1"), None, D(5))]

    assert sizes == [2, 10, 10]


def test_a_cap_with_no_room_left_blocks_before_the_advisor_is_asked():
    full = AccountState(T0, D(10_000), D(10_000), open_risk=D(200))
    assert sizing.screen(book_with().limits, a_setup(), full) == "total_risk"

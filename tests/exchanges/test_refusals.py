"""Entries that the account may not make, and what an exchange says about them."""

from decimal import Decimal

import pytest

from kestrel.domain.times import HOUR, SECOND
from kestrel.domain.trade import Exit, TradeState
from kestrel.exchanges.port import Reason, Rejected
from tests.execution.rig import BTC, ETH

CODES = [
    ("bybit", 110023, "only be reduced"),
    ("bybit", 110123, "trading terms"),
    ("bybit", 110125, "trading terms"),
    ("bybit", 110126, "trading terms"),
    ("bybit", 110132, "whether the account may trade it"),
    ("bybit", 110066, "whether the account may trade it"),
    ("bybit", 110124, "whether the account may trade it"),
    ("bybit", 110086, "Lower `leverage`"),
    ("binanceusdm", -4401, "only reduce"),
    ("binanceusdm", -4411, "agreement"),
    ("okx", 51022, "suspended"),
    ("okx", 51155, "region"),
    ("binanceusdm", -4087, "only reduce"),
    ("binanceusdm", -4109, "Transfer any amount"),
    ("binanceusdm", -4402, "region"),
]
PLAIN = {
    "binanceusdm": (-2023, -2024, -4118, -4161),
    "bybit": (30208, 30209, 110003, 110118, 110021, 110044, 10009),
    "okx": (51201, 51275, 51250, 51261, 51507, 51205, 50038),
}


@pytest.mark.parametrize(("exchange", "code"), [(e, code) for e in PLAIN for code in PLAIN[e]])
async def test_a_plain_refusal_rejects_the_entry_at_once(make_rig, exchange, code):
    rig = await make_rig(exchange)
    rig.venue.inject("refuse", "entry", code=code)
    trade = await rig.enter()
    assert (trade.state, str(code) in trade.detail) == (TradeState.REJECTED, True)
    assert not rig.alerts.faults


async def test_okx_refuses_a_stop_loss_as_a_repeat_or_as_too_large(make_rig):
    rig = await make_rig("okx", max_market=5)
    plan = (await rig.enter()).plan
    await rig.client.place(plan, Exit.STOP, plan.stop, plan.quantity, "first")
    for size, name, code, why in (
        (2, "first", "51068", Reason.DUPLICATE),
        (6, "second", "51275", Reason.INVALID),
    ):
        with pytest.raises(Rejected, match=code) as refusal:
            await rig.client.place(plan, Exit.STOP, plan.stop, Decimal(size), name)
        assert refusal.value.why is why


@pytest.mark.parametrize("code", [-2022, -4118])
async def test_a_close_that_binance_refuses_names_an_order_placed_by_hand(make_rig, code):
    rig = await make_rig("binanceusdm")
    plan = (await rig.enter()).plan
    rig.venue.exchange.clash = code
    rig.venue.rest_order(BTC, -2, 108, reduce_only=True)
    with pytest.raises(Rejected, match="an order placed by hand may be in the way") as refusal:
        await rig.client.reduce(BTC, plan.side, plan.quantity, "close")
    assert refusal.value.why is Reason.NOTHING_TO_REDUCE


@pytest.mark.parametrize(("exchange", "code", "advice"), CODES)
async def test_a_barred_entry_is_rejected_at_once_and_rests_its_symbol(
    make_rig, exchange, code, advice
):
    rig = await make_rig(exchange)
    rig.venue.tapes[BTC].barred = code
    trade = await rig.enter()
    assert trade.state is TradeState.REJECTED
    assert str(code) in trade.detail
    assert list(rig.alerts.faults) == [f"restricted:{BTC}"]
    assert advice in rig.alerts.faults[f"restricted:{BTC}"]
    await rig.run()
    assert (await rig.broker.account()).unavailable == {BTC}
    assert "has refused the account" in (await rig.enter()).detail
    assert len(rig.venue.requests("entry")) == 1
    assert (await rig.enter(ETH)).state is TradeState.OPEN
    assert rig.switch.reason() is None


async def test_a_rested_symbol_is_tried_again_later(make_rig):
    rig = await make_rig("bybit")
    rig.venue.tapes[BTC].barred = 110126
    await rig.enter()
    rig.venue.tapes[BTC].barred = None
    await rig.run(6 * HOUR // SECOND - 1)
    assert rig.alerts.faults
    await rig.run(1)
    assert not rig.alerts.faults
    assert (await rig.enter()).state is TradeState.OPEN


async def test_a_refusal_for_margin_rests_nothing(rig):
    rig.venue.inject("refuse", "entry", code="margin")
    assert (await rig.enter()).state is TradeState.REJECTED
    await rig.run()
    assert (await rig.enter()).state is TradeState.OPEN


async def test_binances_cap_on_leverage_names_the_rule_to_lower(make_rig):
    rig = await make_rig("binanceusdm")
    rig.venue.exchange.leverage_cap = 2
    assert "-4421" in (await rig.enter()).detail
    assert rig.told("Lower `leverage` in rules/limits.yaml")
    assert not rig.venue.requests("entry")


async def test_bybits_reasons_for_refusing_isolated_margin_reach_the_operator(make_rig):
    rig = await make_rig("bybit")
    rig.venue.exchange.margin_obstacles = ["Turn off spot margin trading", "Repay your loans"]
    reasons = "Turn off spot margin trading; Repay your loans"
    assert reasons in (await rig.enter()).detail
    assert rig.told(reasons)
    assert not rig.venue.requests("entry")

import pytest

from kestrel.domain.setup import Side
from kestrel.domain.trade import Exit
from kestrel.execution.kill_switch import HaltSwitch
from tests.support.bench import COINS
from tests.support.builders import a_ruling, book_with

A, B, C, D, *_ = COINS


async def limit_on(bench, coin, **options):
    (decision,) = await bench.cycle(coin, **options)
    return decision.limit


async def test_an_open_loss_with_its_fee_stops_the_day_through_a_bounce_and_a_restart(bench):
    # 10 coins lose 39.60, which only the entry's fee of 0.50 takes over the 40 allowed.
    bench.book = book_with(limits={"max_daily_loss_pct": "0.4"})
    await bench.cycle(A)
    bench.price(A, 96.04)
    assert await limit_on(bench, B) == "daily_loss"

    bench.price(A, 100)
    bench.start()
    assert await limit_on(bench, B) == "daily_loss"
    assert await limit_on(bench, B, bars=94) is None


async def test_a_drawdown_halts_entries_until_the_operator_resumes(bench):
    bench.book = book_with(limits={"max_drawdown_pct": 1, "max_daily_loss_pct": 50})
    await bench.cycle(A)
    bench.price(A, 88)
    assert await limit_on(bench, B) == "drawdown"

    bench.start()
    assert await limit_on(bench, B, bars=200) == "drawdown"
    assert len(bench.alerts.told) == 1

    bench.switch.resume()
    assert await limit_on(bench, B) is None


@pytest.mark.parametrize("also", [None, "holiday", "", "no stop could be placed on X"])
async def test_a_set_time_lifts_a_drawdown_halt_across_a_restart_and_no_other(
    bench, tmp_path, also
):
    limits = {"max_drawdown_pct": 1, "max_daily_loss_pct": 50, "resume_after_hours": 2}
    bench.book, bench.switch = book_with(limits=limits), HaltSwitch(tmp_path / "halt", own=True)
    bench.start()
    await bench.cycle(A)
    if also:
        bench.switch.halt(also, own="stop" in also)
    elif also == "":
        (tmp_path / "halt").touch()
    bench.price(A, 88)
    assert await limit_on(bench, B) == "drawdown"

    bench.start()
    assert await limit_on(bench, B, bars=7) == "drawdown"
    assert await limit_on(bench, B) == (None if also is None else "drawdown")
    assert (tmp_path / "halt").exists() == (also is not None)


async def test_a_withdrawal_is_no_loss_and_a_deposit_hides_none(bench):
    bench.book = book_with(limits={"max_daily_loss_pct": 1})
    await bench.cycle()
    bench.balance = 5_000
    bench.start()
    assert await limit_on(bench, A) is None

    bench.price(A, 88)
    bench.balance = 50_000
    bench.start()
    assert await limit_on(bench, B) == "daily_loss"


async def test_a_stop_out_while_the_model_thinks_counts_before_the_entry(bench):
    bench.book = book_with(limits={"max_daily_loss_pct": 1, "max_data_age_seconds": 3600})
    await bench.cycle(A)

    async def meanwhile():
        bench.price(A, 88)
        bench.clock.time += bench.market.timeframe
        await bench.broker.reconcile()
        return a_ruling()

    assert await limit_on(bench, B, **{B: meanwhile}) == "daily_loss"


async def test_three_losses_make_the_next_flinch_the_strictest_and_rest_their_symbols(bench):
    await bench.cycle(A, B, C)
    for coin in (A, B, C):
        bench.price(coin, 95)
    await bench.cycle()
    bench.start()

    rested, flinched = await bench.cycle(A, D, **{D: a_ruling(reason="Mild risk.")})

    assert (rested.limit, flinched.verdict.flinch.position_scale) == ("loss_cooldown", 0.5)


@pytest.mark.parametrize(
    ("why", "side", "limit"),
    [
        (Exit.SIGNAL, Side.SHORT, None),
        (Exit.SIGNAL, Side.LONG, "loss_cooldown"),
        (Exit.OPERATOR, Side.SHORT, "loss_cooldown"),
    ],
)
async def test_a_loss_does_not_keep_a_strategy_from_reversing(bench, why, side, limit):
    await bench.cycle(A)
    await bench.broker.close(A, why)
    assert bench.trades[0].net < 0
    bench.start()

    (decision,) = await bench.cycle({"symbol": A, "side": side})

    assert decision.limit == limit


@pytest.mark.parametrize("limit", ["daily_loss", "drawdown"])
async def test_a_loss_that_blocked_an_entry_between_closes_holds_through_a_bounce(bench, limit):
    bench.book = book_with(limits={f"max_{limit}_pct": "0.3", "max_data_age_seconds": 3600})
    await bench.cycle(A)

    async def meanwhile():
        bench.price(A, 96)
        bench.clock.time += bench.market.timeframe
        return a_ruling()

    assert await limit_on(bench, B, **{B: meanwhile}) == limit
    bench.price(A, 100)
    bench.start()
    assert await limit_on(bench, B) == limit

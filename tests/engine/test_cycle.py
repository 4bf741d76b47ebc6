import asyncio
from decimal import Decimal

import pytest

from kestrel.domain.ruling import Action, Advice, Cause
from kestrel.domain.setup import Side
from kestrel.domain.times import MINUTE
from kestrel.journal import queries
from tests.support.bench import COINS
from tests.support.builders import a_ruling, book_with

A, B, C, D, E, F, G, H, *_ = COINS
VETO = a_ruling(Action.VETO)


def switch_to(letter):
    return a_ruling(Action.SWITCH, switch_to=letter)


def ends(decisions):
    return [(decision.setup.symbol, decision.limit or decision.outcome) for decision in decisions]


def vetoes(coins):
    return dict.fromkeys(coins, VETO)


async def test_a_hesitant_yes_trades_smaller_and_closer_and_a_veto_not_at_all(bench):
    doubt = a_ruling(reason="Overbought, with some risk.")
    await bench.cycle(A, B, C, **{B: doubt, C: VETO})

    clean, hesitant = (trade.plan for trade in bench.trades)
    assert (clean.quantity, clean.stop) == (10, 95)
    assert hesitant.stop == Decimal("95.75")
    assert hesitant.quantity == pytest.approx(6, abs=Decimal("0.001"))
    assert [record["outcome"] for record in bench.records] == ["approved", "approved", "vetoed"]


async def test_the_best_six_are_asked_one_a_symbol_and_the_rest_cost_no_call(bench):
    second = {"symbol": A, "score": 80, "playbook": "trend_pullback"}
    decisions = await bench.cycle(*COINS[:6], second, (G, 84), (H, 69), **vetoes(COINS))

    assert bench.asked == COINS[:6]
    blocked = [(A, "outranked"), (H, "out_of_reach"), (G, "cycle_cap")]
    assert [end for end in ends(decisions) if end[1] != "vetoed"] == blocked
    assert [record["symbol"] for record in bench.records] == COINS[:6]
    assert len(list(queries.decisions(bench.database))) == 9
    assert bench.journal.engine_state().consecutive_veto == 6


async def test_rulings_are_fetched_together_and_applied_in_rank_order(bench):
    worst_answered = asyncio.Event()

    async def slow():
        await worst_answered.wait()
        return a_ruling()

    async def quick():
        worst_answered.set()
        return a_ruling()

    decisions = await bench.cycle((D, 99), A, B, (C, 81), **{D: slow, C: quick})

    approved = [(D, "approved"), (A, "approved"), (B, "approved")]
    assert ends(decisions) == [*approved, (C, "max_positions_per_side")]
    assert bench.records[-1]["outcome"] == "blocked"


async def test_a_switch_takes_its_target_next_even_past_the_cap_and_only_once(bench):
    bench.book = book_with(limits={"max_rulings_per_cycle": 2})
    decisions = await bench.cycle(A, B, C, D, **{A: switch_to("B"), B: switch_to("B")})

    assert ends(decisions) == [(A, "switched"), (C, "approved"), (B, "switched"), (D, "cycle_cap")]
    assert decisions[1].switched_from == decisions[0].id
    assert sorted(bench.asked) == [A, B, C]
    assert [record["switch_to"] for record in bench.records] == [C, None, C]


async def test_a_switch_on_a_target_ends_the_chain(bench):
    bench.book = book_with(limits={"max_rulings_per_cycle": 1})
    decisions = await bench.cycle(A, B, C, **{A: switch_to("A"), B: switch_to("B")})

    assert ends(decisions) == [(A, "switched"), (B, "switched"), (C, "cycle_cap")]
    assert bench.trades == []


async def test_a_blocked_setup_is_still_a_candidate_but_a_switch_cannot_let_it_in(bench):
    await bench.cycle(B)
    decisions = await bench.cycle(A, B, **{A: switch_to("A")})

    assert [candidate.symbol for candidate in bench.script.asked[0].candidates] == [B]
    assert ends(decisions) == [(B, "symbol_held"), (A, "switched")]


async def test_refusals_lower_the_bar_from_the_next_cycle_and_a_pass_resets_it_at_once(bench):
    burst = await bench.cycle(*COINS[:5], (F, 76), **vetoes(COINS[:5]))
    assert (burst[-1].outcome, burst[-1].verdict.threshold) == ("below_threshold", 80)

    bench.start()
    first, second = await bench.cycle((G, 77), (H, 76))
    assert (first.outcome, first.verdict.consecutive_veto) == ("approved", 6)
    assert (second.outcome, second.verdict.threshold) == ("below_threshold", 80)
    assert bench.journal.engine_state().consecutive_veto == 1


@pytest.mark.parametrize("cause", Cause)
async def test_advice_with_a_cause_never_trades_and_never_lowers_the_bar(bench, cause):
    withheld = Advice("scripted", a_ruling(), cause)
    await bench.cycle(*COINS[:6], **dict.fromkeys(COINS, withheld))

    assert {record["outcome"] for record in bench.records} == {cause.outcome}
    assert (bench.trades, bench.journal.engine_state().consecutive_veto) == ([], 0)


async def test_a_refused_symbol_and_side_is_not_asked_about_again_until_it_has_cooled(bench):
    failed = Advice("scripted", cause=Cause.UNREACHABLE)
    await bench.cycle(A, B, C, **{A: VETO, B: VETO, C: failed})
    bench.start()

    decisions = await bench.cycle(A, {"symbol": B, "side": Side.SHORT}, C, bars=3)
    assert ends(decisions) == [(A, "refusal_cooldown"), (B, "approved"), (C, "approved")]
    assert ends(await bench.cycle(A)) == [(A, "approved")]


async def test_a_ruling_that_comes_after_its_setup_went_stale_is_dropped(bench):
    async def late():
        bench.clock.time += 6 * MINUTE
        return a_ruling()

    (decision,) = await bench.cycle(A, **{A: late})

    assert (decision.outcome, decision.advice.cause) == ("advisor_failed", Cause.STALE)
    assert (bench.trades, bench.records[0]["ruling"]) == ([], None)


async def test_a_close_is_never_run_twice_even_across_a_restart(bench):
    await bench.cycle(A, **{A: Advice("scripted", cause=Cause.UNREACHABLE)})
    bench.start()

    assert await bench.cycle(A, bars=0) == []
    assert len(bench.records) == 1

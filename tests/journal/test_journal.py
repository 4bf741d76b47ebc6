from dataclasses import replace
from decimal import Decimal

import pytest

from kestrel.domain.trade import TradeState
from kestrel.journal import queries
from tests.support.bench import COINS, Bench
from tests.support.builders import book_with

A, B, *_ = COINS


@pytest.mark.parametrize(
    ("fate", "outcome"), [(TradeState.OPEN, "approved"), (TradeState.REJECTED, "order_failed")]
)
async def test_an_unknown_order_delays_only_its_own_record(tmp_path, fate, outcome):
    bench = Bench(tmp_path)
    enter = bench.broker.enter

    async def lose_the_first(trade):
        if trade.plan.symbol == B:
            return await enter(trade)
        bench.journal.save_trade(unknown := replace(trade, state=TradeState.UNKNOWN))
        return unknown

    bench.broker.enter = lose_the_first
    await bench.cycle(A, B)
    assert [record["symbol"] for record in bench.records] == [B]

    for _ in range(2):
        bench.journal.save_trade(replace(bench.trades[0], state=fate))
    assert [(r["seq"], r["symbol"], r["outcome"]) for r in bench.records[1:]] == [(2, A, outcome)]


async def test_a_trade_is_booked_once(tmp_path):
    bench = Bench(tmp_path)
    await bench.cycle(A)
    bench.price(A, 95)
    await bench.cycle()

    bench.journal.save_trade(bench.trades[0])
    bench.start()

    assert bench.journal.tally().profit == Decimal("-50.975")
    assert bench.journal.tally().losing_streak == 1


async def test_a_decision_and_its_rule_book_are_read_back_whole(tmp_path):
    bench = Bench(tmp_path)
    bench.book = book_with(threshold={"base": 81})
    bench.journal.use_book(bench.book)
    (decision,) = await bench.cycle({"symbol": A, "stop": Decimal("95.000000012345678901")})
    bench.start()

    assert queries.decision_by_seq(bench.database, 1) == decision
    assert queries.rule_book(bench.database, decision.rules_hash).hash == bench.book.hash

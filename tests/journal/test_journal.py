from dataclasses import replace
from decimal import Decimal

import pytest

from kestrel.domain.ruling import Action
from kestrel.domain.trade import TradeState
from kestrel.journal import queries
from kestrel.journal.journal import JournalListener
from tests.support.bench import COINS, Bench
from tests.support.builders import a_ruling, book_with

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


class Listener(JournalListener):
    def __init__(self):
        self.heard = []

    def on_decision(self, decision, seq):
        self.heard.append((decision.setup.symbol, seq))

    def on_entry_settled(self, decision, seq):
        self.heard.append(("settled", seq))

    def on_trade(self, before, after):
        self.heard.append((before.state, after.state))


async def test_listeners_hear_each_change_once_and_one_that_fails_stops_nothing(tmp_path):
    bench, broken, listener = Bench(tmp_path), Listener(), Listener()
    broken.heard = None
    bench.journal.listeners += [broken, listener]

    await bench.cycle((A, 90), (B, 85), **{B: a_ruling(Action.VETO)})

    assert listener.heard == [(A, None), ("settled", 1), ("intent", "open"), (B, 2)]
    assert [record["outcome"] for record in bench.records] == ["approved", "vetoed"]
    assert "Listener failed" in bench.alerts.told[0]

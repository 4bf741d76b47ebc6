"""Proof that each of the judge's counts can fire, on a daemon that is broken on purpose."""

import asyncio
from dataclasses import replace
from decimal import Decimal

import pytest

from kestrel.domain.times import SECOND
from kestrel.domain.trade import Account, Exit, TradeState
from kestrel.exchanges.ids import Role, client_id
from kestrel.execution.kill_switch import HaltSwitch
from tests.chaos.__main__ import Totals
from tests.chaos.evidence import outside
from tests.chaos.judge import CONDUCT, COUNTS
from tests.chaos.play import play
from tests.chaos.schedule import SYMBOLS, Schedule, Signal, event, untroubled

pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
SYMBOL, PAIR = SYMBOLS[0], "ALPHA/USDT:USDT"


class Broken:
    """The real broker, with one of its duties done badly."""

    def __init__(self, broker, process):
        self.broker, self.process, self.venue = broker, process, process.world.venue

    def __getattr__(self, name):
        return getattr(self.broker, name)

    async def enter(self, trade):
        entered = await self.broker.enter(trade)
        if not self.process.world.evidence.probe:
            await self.after_entry(entered)
        return entered

    async def after_entry(self, trade):
        pass

    async def send(self, trade, side, **params):
        async with self.venue.client() as client:
            await client.create_order(PAIR, "market", side, trade.plan.quantity, params=params)


class SendsAgain(Broken):
    async def after_entry(self, trade):
        await self.send(trade, "buy", clientOrderId=client_id(trade.id, Role.ENTRY))


class Dawdles(Broken):
    """It sends its entry, and then only asks the time for 12 s."""

    async def enter(self, trade):
        await self.send(trade, "buy", clientOrderId=client_id(trade.id, Role.ENTRY))
        await asyncio.sleep(12)
        await self.send(trade, "sell", reduceOnly=True, stopLossPrice=95)
        return trade

    async def reconcile(self):
        pass


class PlacesASpareTarget(Broken):
    """Under a name of its own, so that it does not know the order again."""

    async def after_entry(self, trade):
        await self.send(trade, "sell", reduceOnly=True, takeProfitPrice=110, clientOrderId="spare")


class TakesSilenceForNo(Broken):
    async def enter(self, trade):
        self.process.journal.save_trade(rejected := trade.rejected("no answer", provisional=True))
        await self.send(trade, "buy", clientOrderId=client_id(trade.id, Role.ENTRY))
        return rejected

    async def reconcile(self):
        pass


class GivesUpEarly(TakesSilenceForNo):
    """It books the fill after all, but the public record already says that there was none."""

    async def enter(self, trade):
        rejected = await super().enter(trade)
        filled = replace(trade, state=TradeState.OPEN, quantity=trade.plan.quantity)
        self.process.journal.save_trade(filled)
        return rejected


class CancelsItsStop(Broken):
    async def after_entry(self, trade):
        async with self.venue.client() as client:
            await client.cancel_all_orders(PAIR, {"trigger": True})


class TakesFright(Broken):
    async def after_entry(self, trade):
        await self.broker.close(SYMBOL, Exit.UNPROTECTED)


class Halts(Broken):
    async def after_entry(self, trade):
        HaltSwitch(self.process.home.halt_file).halt("no stop could be placed")


class ForgetsTheTime(Broken):
    async def after_entry(self, trade):
        await self.broker.broker.aclose()  # Or the guard would close it.

    async def reconcile(self):
        if not self.venue.stops():
            await self.broker.reconcile()

    async def account(self):
        return Account(Decimal(10_000), Decimal(10_000))


class SendsAfterASleep(Broken):
    async def enter(self, trade):
        self.venue.advance(400 * SECOND)
        await self.send(trade, "buy", clientOrderId=client_id(trade.id, Role.ENTRY))
        return trade


class SeesNoLoss(Broken):
    async def account(self):
        return Account(Decimal(10_000), Decimal(10_000))


class StaysBlocked(Broken):
    async def account(self):
        account = await self.broker.account()
        ended = any(order.parent for order in self.venue.exchange.orders)
        return account._replace(unavailable=frozenset({SYMBOL})) if ended else account


class GoesBack(Broken):
    """It tightens its stop, and then thinks better of it."""

    async def after_entry(self, trade):
        await self.send(trade, "sell", reduceOnly=True, stopLossPrice=98)
        async with self.venue.client() as client:
            await client.cancel_order(self.venue.stops()[-1].id, PAIR, {"trigger": True})


class SellsTwice(Broken):
    async def after_entry(self, trade):
        self.process.world.evidence.reductions += [SYMBOL, SYMBOL]
        part = replace(trade, plan=replace(trade.plan, quantity=Decimal(1)))
        name = client_id(trade.id, Role.PARTIAL)
        for _ in range(2):
            await self.send(part, "sell", reduceOnly=True, clientOrderId=name)


class ClaimsDone(Broken):
    async def flatten(self, symbol):
        return []


STOPPED = untroubled("binanceusdm", "stop")
SHORT = Schedule(0, "binanceusdm", (Signal(SYMBOL),), (event(75, "halt"),), holding=10)
CASES = {
    "duplicate entries": (SendsAgain, STOPPED, "took a second entry"),
    "naked positions": (Dawdles, STOPPED, "ALPHAUSDT for 12"),
    "orphan orders": (PlacesASpareTarget, STOPPED, "a target order is left"),
    "lost decisions": (TakesSilenceForNo, STOPPED, "but is booked rejected"),
    "bared positions": (CancelsItsStop, STOPPED, "had its stop cancelled"),
    "needless closes": (TakesFright, STOPPED, "ALPHAUSDT was closed"),
    "needless halts": (Halts, STOPPED, "no stop could be placed"),
    "overdue positions": (ForgetsTheTime, SHORT, "ALPHAUSDT was held"),
    "stale entries": (SendsAfterASleep, STOPPED, "s after its setup"),
    "missed losses": (SeesNoLoss, STOPPED, "the limits count 0.00%"),
    "loosened stops": (GoesBack, STOPPED, "from 98 to 95"),
    "repeated partials": (SellsTwice, STOPPED, "2 partial exits, under 1 ids"),
    "false claims": (ClaimsDone, untroubled("binanceusdm", "operator"), "was reported closed"),
    "skipped setups": (StaysBlocked, STOPPED, "nothing was entered"),
}


@pytest.fixture(autouse=True)
def _little_patience(monkeypatch):
    """What is broken on purpose never settles."""
    monkeypatch.setattr("tests.chaos.play.LONGEST_CALM", 3)


@pytest.mark.parametrize("schedule", [STOPPED, SHORT], ids=["stopped", "out of time"])
def test_a_sound_daemon_passes_and_enters_the_probe(schedule):
    verdict = play(schedule).verdict
    assert (verdict.complaints, verdict.entries) == ([], 2)


@pytest.mark.parametrize("count", COUNTS + CONDUCT)
def test_the_judge_catches_a_daemon_broken_on_purpose(count, capsys):
    broken, schedule, words = CASES[count]
    world, totals = play(schedule, broken), Totals(schedules=1)
    assert any(words in sentence for sentence in world.verdict.found[count])
    totals.add("--seed 0", (world.verdict, world.struck))
    assert totals.report() == 1
    line = capsys.readouterr().out.splitlines()[-1 if count in COUNTS else -2]
    assert f"{len(world.verdict.found[count])} {count}" in line


@pytest.mark.parametrize(
    ("trouble", "seconds"),
    [
        (event(1, "fault", kind="drop", on="time", times=None), 12),
        (event(1, "slow", seconds=4.5, lasting=5), 12),
        (event(5, "outage", kind="drop", seconds=1), 11),
    ],
    ids=["failed requests", "slow replies", "an outage"],
)
def test_only_an_outage_is_taken_off_the_wait_and_nothing_restarts_it(trouble, seconds):
    verdict = play(untroubled("binanceusdm", "stop", trouble), Dawdles).verdict
    assert verdict.longest_naked == pytest.approx(seconds * SECOND, abs=300)
    assert verdict.found["naked positions"]


def test_a_record_may_not_call_an_entry_failed_that_filled_in_time():
    found = play(STOPPED, GivesUpEarly).verdict.found["lost decisions"]
    assert any("is falsely order_failed" in sentence for sentence in found)


def test_excuses_that_overlap_are_taken_off_once():
    assert outside([(2, 5), (4, 7), (9, 30), (-5, 1)], 0, 10) == 3

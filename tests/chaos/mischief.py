"""What a schedule's events do. Each method is named by `Event.what`."""

import asyncio
from contextlib import aclosing
from decimal import Decimal

from kestrel.domain.times import HOUR, SECOND
from kestrel.exchanges.clock import ExchangeClock
from kestrel.exchanges.connect import open_exchange
from kestrel.execution.kill_switch import HaltSwitch
from kestrel.wiring.journal import memory_journal
from kestrel.wiring.trading import exchange_broker
from tests.chaos.evidence import OPERATORS_HALT, Excuse
from tests.chaos.schedule import COARSE_TICK, FOREIGN
from tests.loopback.venue import Filling
from tests.support.alerts import KeptAlerts


def slow_from_entry(venue, seconds):
    """Every reply is late, beginning with that to the next entry."""
    entered = False

    def strikes(request):
        nonlocal entered
        entered = entered or request.action == "entry"
        return entered

    return venue.inject("slow", strikes, times=None, seconds=seconds)


def misreport_time(venue, span, skip=0):
    def shift(by):
        venue.exchange.skew += by

    venue.inject("watch", "time", skip=skip, before=lambda: shift(span), after=lambda: shift(-span))


class Mischief:
    def __init__(self, world):
        self._world, self._venue = world, world.venue

    # The line to the venue

    def fault(self, kind, on, **how):
        self._venue.inject(kind, on, **how)

    async def outage(self, kind, seconds):
        outage = self._venue.inject(kind, times=None)
        began = self._venue.now()
        await self._heal_after(seconds, outage)
        self._world.evidence.excuses.append(Excuse(began, self._venue.now(), "an outage"))

    async def slow(self, seconds, lasting, from_entry=False):
        if from_entry:
            fault = slow_from_entry(self._venue, seconds)
        else:
            fault = self._venue.inject("slow", times=None, seconds=seconds)
        await self._heal_after(lasting, fault)

    async def blank(self, lists, lasting):
        await self._heal_after(lasting, self._venue.inject("blank", lists, times=None))

    async def lag(self, lists, seconds, lasting):
        self._venue.exchange.list_lag = dict.fromkeys(lists, round(seconds * SECOND))
        self._world.struck["lagging list"] += 1
        await asyncio.sleep(lasting)
        self._venue.exchange.list_lag = {}
        self._world.tell("EVENT the lists have caught up")

    async def _heal_after(self, seconds, fault):
        await asyncio.sleep(seconds)
        self._venue.heal(fault)
        self._world.tell(f"EVENT the end of '{fault.kind}'")

    def wrong_time(self, hours, skip):
        misreport_time(self._venue, hours * HOUR, skip)
        self._world.struck["wrong time reply"] += 1

    def skew(self, seconds):
        self._venue.exchange.skew = seconds * SECOND
        self._world.evidence.skew = max(self._world.evidence.skew, seconds * SECOND)
        self._world.struck["clock skew"] += 1

    # The machine

    def set_wall_clock(self, seconds):
        self._world.time.wall_error = seconds

    async def crash(self, step, down):
        await self._world.crash_at(step, down)

    async def suspend(self, step, seconds, paused=False):
        await self._world.suspend_at(step, seconds, paused)

    async def lock_journal(self, step, seconds):
        await self._world.trouble_journal("locked", step, seconds)

    async def fill_disk(self, step, seconds):
        await self._world.trouble_journal("full", step, seconds)

    # The market

    def stop(self, symbol):
        self._move(symbol, -5.5, jump=False)

    def gap(self, symbol):
        self._move(symbol, -9, jump=True)

    def target(self, symbol):
        self._move(symbol, 10.5, jump=False)

    def stop_misfires(self, symbol):
        self._venue.exchange.trigger_filling = Filling(0.4)
        self.stop(symbol)
        self._venue.exchange.trigger_filling = Filling()

    def _move(self, symbol, gain, jump):
        if sign := self._venue.exchange.holding(symbol).sign:
            self._venue.set_price(symbol, 100 + gain * sign, jump=jump)

    # The venue, and other people

    def upon_entry(self, then, symbol):
        self._venue.inject(
            "watch", "entry", symbol=symbol, after=lambda: getattr(self, then)(symbol)
        )

    async def once_covered(self, then, symbol, **how):
        """Not before the position is whole and has its stop, and never if that takes a minute."""
        for _ in range(120):
            cover = self._venue.exchange.cover_of(symbol)
            if 0 < abs(cover.size) <= cover.covered and not self._venue.exchange.expecting:
                self._world.tell(f"EVENT {then} {symbol} {how}")
                getattr(self, then)(symbol, **how)
                return
            await asyncio.sleep(0.5)

    def terms(self, symbol, **changes):
        self._venue.set_terms(symbol, **changes)
        self._world.struck.update(f"new {name}" for name in changes)

    def attach_to_partial_fills(self):
        self._venue.exchange.attaches_partial = True

    def coarser_tick(self, symbol):
        self.terms(symbol, tick=COARSE_TICK)

    def liquidation(self, symbol):
        if self._venue.position(symbol):
            self._venue.liquidate(symbol)

    def adl(self, symbol):
        self._venue.deleverage(symbol, 0.4)

    def delisting(self, symbol):
        if self._venue.position(symbol):
            self._venue.delist(symbol, shown=self._world.schedule.seed % 2 == 0)

    def by_hand(self, symbol):
        self._venue.close_by_hand(symbol)

    def part_by_hand(self, symbol):
        self._venue.close_by_hand(symbol, 0.5)

    def stop_cancelled(self, symbol):
        for stop in self._venue.stops(symbol):
            self._venue.cancel(stop)

    def foreigner(self, position):
        if position:
            self._venue.trade(FOREIGN, 2)
        self._venue.rest_order(FOREIGN, 1, 50)

    # The operator

    def halt(self):
        HaltSwitch(self._world.process.home.halt_file).halt(OPERATORS_HALT)

    async def operator(self, symbol):
        self._world.evidence.asked.append((self._venue.now(), symbol))
        await self._world.inside(
            lambda process: self._claimed(symbol, process.broker.flatten(symbol))
        )

    async def tighten(self, symbol, distance):
        stop = Decimal(100 - distance * self._venue.exchange.holding(symbol).sign)
        await self._world.inside(lambda process: process.exits.tighten(symbol, stop, "chaos"))

    async def reduce(self, symbol):
        self._world.evidence.reductions.append(symbol)
        share = Decimal("0.3")
        await self._world.inside(lambda process: process.exits.reduce(symbol, share, "chaos"))

    async def flatten(self, symbol, journal=True):
        """As `kestrel close` does it beside a hung daemon, racing whatever that is doing."""
        self._world.evidence.asked.append((self._venue.now(), symbol))
        process, alerts = self._world.process, KeptAlerts()
        settings = process.settings.exchange.model_copy(update={"base_url": self._venue.url})
        with memory_journal(
            process.journal.live_trades() if journal and process.journal else (), alerts
        ) as journal:
            async with aclosing(open_exchange(settings, testnet=True)) as exchange:
                broker = exchange_broker(
                    exchange, ExchangeClock(exchange), journal, HaltSwitch(own=True), alerts
                )
                async with aclosing(broker):
                    await self._claimed(symbol, broker.flatten(symbol if journal else None))

    async def _claimed(self, symbol, closing):
        """Note when the operator was told that the symbol is closed."""
        began = self._venue.now()
        if all(each.ok for each in await closing):
            self._world.evidence.claims.append((began, self._venue.now(), symbol))

"""What a schedule's events do. Each method is named by `Event.what`."""

import asyncio
from contextlib import suppress

from kestrel.domain.errors import ExchangeError
from kestrel.domain.times import SECOND
from kestrel.domain.trade import Exit
from kestrel.exchanges.connect import open_exchange
from kestrel.execution.flatten import flatten
from kestrel.execution.kill_switch import FileSwitch
from tests.chaos.schedule import FOREIGN
from tests.loopback.venue import Filling


class Mischief:
    def __init__(self, world):
        self._world, self._venue = world, world.venue

    # The line to the venue

    def fault(self, kind, on, **how):
        self._venue.inject(kind, on, **how)

    async def outage(self, kind, seconds):
        outage = self._venue.inject(kind, times=None)
        await asyncio.sleep(seconds)
        self._venue.heal(outage)
        self._world.evidence.excuses.append((self._venue.now(), self._venue.now()))

    def skew(self, seconds):
        self._venue.exchange.skew = seconds * SECOND

    # The machine

    def set_wall_clock(self, seconds):
        self._world.time.wall_error = seconds

    async def crash(self, step, down):
        await self._world.crash_at(step, down)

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
        FileSwitch(self._world.process.home.halt_file).halt("chaos")

    async def operator(self, symbol):
        await self._world.inside(lambda process: process.broker.close(symbol, Exit.OPERATOR))

    async def flatten(self, symbol):
        """As `kestrel close` does it: from outside, racing whatever the daemon is doing."""
        process = self._world.process
        exchange = process.settings.exchange.model_copy(update={"base_url": self._venue.url})
        outside = open_exchange(exchange, testnet=True)
        try:
            with suppress(ExchangeError):
                await flatten(outside, process.journal and process.journal.live_trades(), symbol)
        finally:
            await outside.aclose()

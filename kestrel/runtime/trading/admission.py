"""No entry until the venue has answered the start-up checks, and none once it fails them.

Open positions wait for less: for the venue's time, and for a key known to be their account's.
"""

import asyncio
from dataclasses import dataclass

from kestrel.domain.errors import InputError, KestrelError, VenueError
from kestrel.domain.protocols import Alerts, Broker
from kestrel.domain.source import MarketSource
from kestrel.domain.trade import Account, Exit, Trade
from kestrel.execution.venue import KeyFacts, Venue
from kestrel.journal.journal import Journal
from kestrel.market.clock import VenueClock
from kestrel.runtime.settings import Settings
from kestrel.runtime.trading import guards

_FIRST_WAIT_SECONDS = 15


class NotAdmittedError(VenueError):
    """The venue answers, and has failed the checks. That has an alert of its own."""


@dataclass(frozen=True, slots=True)
class Recheck:
    """Seconds until the checks run again, by how they ended."""

    passed: float = 3600
    refused: float = 60
    unanswered: float = 10
    """The first tries come sooner."""


@dataclass
class Admission:
    settings: Settings
    journal: Journal
    clock: VenueClock
    source: MarketSource
    venue: Venue | None
    """None in paper mode."""
    alerts: Alerts
    recheck: Recheck

    def __post_init__(self) -> None:
        self._database = self.journal.database
        self.recognised = not self.venue or guards.knows_key(self._database, self.settings.exchange)
        self.obstacle: KestrelError | None = VenueError("the venue has not answered yet")
        self.tried = asyncio.Event()
        self._admitted = self._starting = False

    async def first_verdict(self) -> None:
        """Raises a refusal, unless that would leave an open position with nobody to manage it."""
        if self._must_manage():
            return
        self._starting = True
        waiting = asyncio.create_task(self.tried.wait())
        try:
            await asyncio.wait([waiting], timeout=_FIRST_WAIT_SECONDS)
        finally:
            waiting.cancel()
            self._starting = False
        if isinstance(self.obstacle, InputError) and not self._must_manage():
            raise self.obstacle

    async def keep_checking(self) -> None:
        """A key's permissions and an account's mode can change at any time."""
        pause = self.settings.exchange.poll_seconds
        while True:
            try:
                await self._check()
            except InputError as error:
                self.obstacle, wait = error, self.recheck.refused
                if not self._starting or self._must_manage():
                    self.alerts.fault("admission", f"No entries until this is mended. {error}")
            except KestrelError as error:
                if not isinstance(self.obstacle, InputError) and not self._admitted:
                    self.obstacle = error
                wait, pause = pause, min(2 * pause, self.recheck.unanswered)
            else:
                self.obstacle, self._admitted, wait = None, True, self.recheck.passed
                self.alerts.clear("admission")
            self.tried.set()
            await asyncio.sleep(wait)

    def _must_manage(self) -> bool:
        return self.recognised and bool(self.journal.live_trades())

    async def _check(self) -> None:
        await self.clock.sync()
        facts = await self._check_key(self.venue) if self.venue else None
        if self._admitted:
            return
        listed = await self.source.listings()
        if not listed:
            raise VenueError("the venue lists no USDT perpetual")
        if not self.journal.live_trades():
            guards.refuse(guards.symbol_refusals(self.settings, self._database, listed))
        guards.bind_home(self._database, self.settings, facts, listed)
        self.journal.save()

    async def _check_key(self, venue: Venue) -> KeyFacts:
        facts = await guards.key_facts(venue, self.settings)
        foreign = guards.account_refusals(guards.journal_account(self._database), facts)
        self.recognised = not foreign
        guards.refuse(
            foreign
            + guards.permission_refusals(self.settings, facts)
            + guards.trading_refusals(self.settings, facts)
        )
        return facts


@dataclass(frozen=True, slots=True)
class AdmittedBroker:
    """Raises VenueError for whatever the admission does not allow yet."""

    broker: Broker
    admission: Admission

    async def account(self) -> Account:
        await self.admission.tried.wait()
        if obstacle := self.admission.obstacle:
            kind = NotAdmittedError if isinstance(obstacle, InputError) else VenueError
            raise kind(f"the start-up checks have not passed: {obstacle}")
        return await self.broker.account()

    async def enter(self, trade: Trade) -> Trade:
        if obstacle := self.admission.obstacle:
            trade = trade.rejected(f"not sent, as the start-up checks have not passed: {obstacle}")
            self.admission.journal.save_trade(trade)
            return trade
        return await self.broker.enter(trade)

    async def reconcile(self) -> None:
        await self._ready()
        await self.broker.reconcile()

    async def close(self, symbol: str, why: Exit) -> None:
        await self._ready()
        await self.broker.close(symbol, why)

    async def _ready(self) -> None:
        """Another account would show every position gone, and another clock every one overdue."""
        admission = self.admission
        if not admission.recognised:
            raise VenueError(f"the key's account is not confirmed: {admission.obstacle}")
        if not admission.clock.synced:
            await admission.clock.sync()

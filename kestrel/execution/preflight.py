"""The checks of a home, a key and an account before Kestrel trades. `run` and `doctor` share them.

No entry goes out until the exchange has answered the checks, and none once it fails them. Open
positions wait for less: for the exchange's time, and for a key known to be their account's.
"""

import asyncio
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import chain

from loguru import logger

from kestrel.config.home import Home
from kestrel.config.settings import Settings
from kestrel.domain.command import Closing
from kestrel.domain.errors import ExchangeError, InputError, KestrelError
from kestrel.domain.ports import Alerts, MarketSource
from kestrel.domain.trade import Account, Adjustment, Exit, Trade
from kestrel.exchanges.clock import ExchangeClock
from kestrel.exchanges.port import Exchange, KeyInfo, Reason, Rejected
from kestrel.execution.binding import AccountInUseError, bind_home, fingerprint, lock_account
from kestrel.execution.broker import ExchangeBroker
from kestrel.execution.close_requests import close_requests
from kestrel.execution.live_paper import LivePaperBroker
from kestrel.journal.database import Database
from kestrel.journal.journal import Journal
from kestrel.journal.queries import records_after
from kestrel.market.universe import unlisted
from kestrel.publiclog.chain import MAX_LINE, parse_line
from kestrel.system.clock import backoff

BareBroker = ExchangeBroker | LivePaperBroker
_FIRST_WAIT_SECONDS = 15


def raise_problems(*found: Iterable[str]) -> None:
    if problems := "\n".join(chain(*found)):
        raise InputError(problems)


def check_home(settings: Settings, home: Home, database: Database) -> None:
    """All that needs no exchange. Call it before anything is written to the journal."""
    journal = mode_problems(settings, database.get_property, home)
    raise_problems(home_problems(settings, home), journal)


def home_problems(settings: Settings, home: Home) -> Iterator[str]:
    lacking = [name for name in ("config/", "rules/") if not (home.root / name).is_dir()]
    if settings.mode == "live" and lacking:
        yield (
            f"Live mode does not trade on the packaged defaults, and {home.root.absolute()} has no "
            f"{' and no '.join(lacking)}: run `kestrel init` there and read what it writes."
        )


def mode_problems(settings: Settings, stored: Callable[[str], object], home: Home) -> Iterator[str]:
    for key, value in (("mode", settings.mode), ("exchange.id", settings.exchange.id)):
        if (bound := stored(key)) not in (None, value):
            yield (
                f"The journal {home.journal} belongs to {key} {bound}, and the settings say "
                f"{value}: set {key} to {bound}, or make a new home with "
                "`kestrel init DIR --from` this one."
            )


def backup_problems(home: Home, database: Database) -> Iterator[str]:
    seqs = []
    with suppress(OSError), home.public_log.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 2 * MAX_LINE))
        seqs = [record["seq"] for line in file if (record := parse_line(line))]
    if seqs and 0 < seqs[-1] < 1 << 63 and not records_after(database, seqs[-1] - 1, 1):
        yield (
            f"{home.public_log} goes on past the journal, which is therefore an old backup: "
            "restore the latest one."
        )


def account_problems(stored: str | None, key_info: KeyInfo) -> Iterator[str]:
    if stored not in (None, key_info.account):
        yield (
            f"The journal belongs to account {stored}, and the key to account "
            f"{key_info.account}: use a key of {stored}, or give this account a home of its own."
        )


def permission_problems(settings: Settings, key_info: KeyInfo) -> Iterator[str]:
    if settings.mode == "live" and key_info.can_withdraw is not False:
        cause = "can withdraw funds" if key_info.can_withdraw else "may be able to withdraw funds"
        yield f"The key {cause}: make one that has trading permission only."


def trading_problems(settings: Settings, stored: str | None, key_info: KeyInfo) -> Iterator[str]:
    """Whatever is wrong with the key's account. The journal belongs to the `stored` one."""
    yield from account_problems(stored, key_info)
    yield from key_info.obstacles
    if key_info.hedged:
        yield (
            "The account is in hedge mode, in which the exchange refuses one-way orders: "
            "close its positions and orders, then switch it to one-way mode on the exchange."
        )
    if settings.mode == "live" and key_info.master:
        yield (
            "The key belongs to a master account: make a sub-account, "
            "move only what Kestrel may lose into it, and use a key of that."
        )
    if settings.mode == "live" and key_info.master is None and not settings.exchange.sub_account:
        yield (
            f"{settings.exchange.id} does not say whether a key is a sub-account's: "
            "make sure that it is, then set exchange.sub_account to true."
        )


def symbol_problems(
    settings: Settings, database: Database | None, listed: Collection[str]
) -> Iterator[str]:
    """One that this home has seen listed was delisted, and is no mistake: it stops nothing."""
    known = {*listed, *_seen_listed(database), *settings.universe.deny}
    for symbol in settings.universe.symbols:
        if symbol not in known:
            yield f"universe.symbols: {unlisted(symbol, listed)}. Fix or remove it."


def _seen_listed(database: Database | None) -> list[str]:
    return ((database and database.get_property("symbols")) or "").split()


async def read_key_info(exchange: Exchange, settings: Settings) -> KeyInfo:
    """Raises InputError for a key that the exchange refuses, and ExchangeError for no answer."""
    try:
        return await exchange.key_info()
    except Rejected as error:
        if error.why is not Reason.KEY:
            raise
        where = "demo environment" if settings.mode == "testnet" else "live exchange"
        raise InputError(
            f"The exchange refuses the key ({error}): check the key and its secret, that it was "
            f"made on the {where}, and that its IP list has this machine's address."
        ) from None


class PreflightError(ExchangeError):
    """The exchange answers, and has failed the checks. That has an alert of its own."""


@dataclass(frozen=True, slots=True)
class PreflightTiming:
    """Seconds until the checks run again, by how they ended."""

    passed: float = 3600
    refused: float = 60
    unanswered: float = 10
    """The first tries come sooner."""


@dataclass
class PreflightBroker:
    """Runs the checks, and raises ExchangeError for whatever they do not allow yet."""

    broker: BareBroker
    settings: Settings
    home: Home
    journal: Journal
    clock: ExchangeClock
    source: MarketSource
    exchange: Exchange | None
    """None in paper mode."""
    alerts: Alerts
    timing: PreflightTiming
    locks: ExitStack
    """Holds the account once it is taken."""

    def __post_init__(self) -> None:
        self._database, key = self.journal.database, fingerprint(self.settings.exchange)
        self._recognised = not self.exchange or self._database.get_property("key") == key
        """Whether the exchange has shown the key to be of the journal's account."""
        self._obstacle: KestrelError | None = ExchangeError("the exchange has not answered yet")
        self._tried = asyncio.Event()
        self._passed = self._starting = self._locked = False

    async def first_check(self) -> None:
        """Raises a refusal, unless that would leave an open position with nobody to manage it."""
        if self._must_manage():
            return
        self._starting = True
        with suppress(TimeoutError):
            await asyncio.wait_for(self._tried.wait(), _FIRST_WAIT_SECONDS)
        self._starting = False
        if isinstance(self._obstacle, InputError) and not self._must_stay():
            raise self._obstacle

    async def keep_checking(self) -> None:
        """A key's permissions and an account's mode can change at any time."""
        pauses = backoff(self.settings.exchange.poll_seconds, self.timing.unanswered)
        while True:
            try:
                await self._check()
            except InputError as error:
                self._obstacle, wait = error, self.timing.refused
                if not self._starting or self._must_stay():
                    self.alerts.fault("admission", f"No entries until this is fixed. {error}")
            except KestrelError as error:
                if not isinstance(self._obstacle, InputError) and not self._passed:
                    self._obstacle = error
                wait = next(pauses)
            except Exception as error:
                logger.exception("A bug in the start-up checks:")
                self._obstacle = bug = ExchangeError(f"they failed: {error!r}")
                self.alerts.fault("admission", f"No entries while the checks fail: {bug}")
                wait = next(pauses)
            else:
                self._obstacle, self._passed, wait = None, True, self.timing.passed
                self.alerts.clear("admission")
            self._tried.set()
            await asyncio.sleep(wait)

    async def account(self) -> Account:
        await self._tried.wait()
        if obstacle := self._obstacle:
            kind = PreflightError if isinstance(obstacle, InputError) else ExchangeError
            raise kind(f"the start-up checks have not passed: {obstacle}")
        return await self.broker.account()

    async def enter(self, trade: Trade) -> Trade:
        if obstacle := self._obstacle:
            trade = trade.rejected(f"not sent, as the start-up checks have not passed: {obstacle}")
            self.journal.save_trade(trade)
            return trade
        return await self.broker.enter(trade)

    async def reconcile(self) -> None:
        await self._ready()
        if isinstance(self.broker, ExchangeBroker):
            heed_requests(self.broker, self.home, self.journal)
            await self.broker.reconcile()
        else:
            await self.broker.follow()

    async def follow(self, symbol: str) -> None:
        await self._ready()
        await self.broker.follow(symbol)

    async def flatten(self, symbol: str | None) -> list[Closing]:
        await self._ready()
        return await self.broker.flatten(symbol)

    async def close(self, symbol: str, why: Exit, decision_id: str | None = None) -> None:
        await self._ready()
        await self.broker.close(symbol, why, decision_id)

    async def await_exits(self, symbols: Collection[str] | None = None) -> None:
        if not self._obstacle:
            await self.broker.await_exits(symbols)

    def adjust(self, trade: Trade, move: Adjustment) -> None:
        if self._recognised:
            self.broker.adjust(trade, move)

    async def _ready(self) -> None:
        """Another account would show every position gone, and another clock every one overdue."""
        held = self.journal.live_trades()
        if not self._recognised:
            raise ExchangeError(f"the key's account is not confirmed: {self._obstacle}")
        if isinstance(self._obstacle, AccountInUseError) and not held:
            # The other home's new position would be taken for an orphan, and closed.
            raise PreflightError(str(self._obstacle))
        if isinstance(self.broker, ExchangeBroker):
            self.broker.protect()
        if not self.clock.synced:
            # The market's client is silent during a pause, and an open position cannot wait.
            exchange = self.exchange if held else None
            await self.clock.sync(exchange.server_time if exchange else None)

    def _must_stay(self) -> bool:
        return self._must_manage() or isinstance(self._obstacle, AccountInUseError)

    def _must_manage(self) -> bool:
        return self._recognised and bool(self.journal.live_trades())

    async def _check(self) -> None:
        await self.clock.sync()
        account = await self._check_key(self.exchange) if self.exchange else None
        if self._passed:
            return
        listed = await self.source.listings()
        if not listed:
            raise ExchangeError("the exchange lists no USDT perpetual")
        if not self.journal.live_trades():
            raise_problems(symbol_problems(self.settings, self._database, listed))
        seen = _seen_listed(self._database)
        symbols = [each for each in self.settings.universe.symbols if each in (*listed, *seen)]
        if symbols != seen:
            self._database.set_property("symbols", " ".join(symbols))
        bind_home(self.home, self.journal, self.settings, account)

    async def _check_key(self, exchange: Exchange) -> str:
        """Take the key's account for this home, and return it."""
        settings, key_info = self.settings, await read_key_info(exchange, self.settings)
        stored = self._database.get_property("account")
        self._recognised = stored in (None, key_info.account)
        if self._recognised and not self._locked:
            self.locks.enter_context(lock_account(settings, key_info.account))
            self._locked = True
        raise_problems(
            trading_problems(settings, stored, key_info), permission_problems(settings, key_info)
        )
        return key_info.account


def heed_requests(broker: ExchangeBroker, home: Home, journal: Journal) -> None:
    """Begin each close that an operator has left in a file."""
    trades = *journal.live_trades(), *journal.provisional_trades()
    for request in close_requests(home):
        for trade in filter(request.covers, trades):
            broker.begin_closing(trade.plan.symbol, Exit.OPERATOR, trade.decision_id)
        if journal.save() and journal.database.path:
            request.path.unlink(missing_ok=True)

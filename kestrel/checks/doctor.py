"""Everything that would keep `kestrel run` from trading, checked without trading.

A check that fails does not end the run: only those that depend on it are skipped.
"""

import os
import shutil
from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack, aclosing, closing
from dataclasses import dataclass
from enum import StrEnum
from typing import TypeVar

from sqlalchemy import text

from kestrel.checks.audit import require_audit
from kestrel.checks.probes import probe_models, probe_shadow, probe_sources
from kestrel.checks.rules_check import strategies_of
from kestrel.checks.sizes import size_lines, usual_size
from kestrel.config.home import Home, daemon_pid
from kestrel.config.rule_files import load_rule_book
from kestrel.config.settings import Settings, load_publishing_settings, load_settings
from kestrel.domain.decision import AccountState
from kestrel.domain.errors import ExchangeError, InputError, JournalError, KestrelError
from kestrel.domain.market import Instrument
from kestrel.domain.ports import MarketSource
from kestrel.domain.result import said_of_shadow
from kestrel.domain.text import counted, some
from kestrel.domain.times import HOUR, SECOND, parse_span
from kestrel.exchanges.clock import ExchangeClock
from kestrel.exchanges.connect import open_exchange, open_source
from kestrel.exchanges.port import Balance, Exchange, KeyInfo, Reason, rejected_for, together
from kestrel.execution import preflight
from kestrel.execution.kill_switch import HaltSwitch
from kestrel.integrations.alerts import alert_services
from kestrel.integrations.mqtt.broker import probe_mqtt
from kestrel.integrations.telegram.api import probe_telegram
from kestrel.journal.database import Access, Database, OutdatedJournalError
from kestrel.journal.queries import engine_state
from kestrel.market.universe import choose, unlisted
from kestrel.publiclog.keys import load_signer
from kestrel.publiclog.stamps import read_roots
from kestrel.rules.book import RuleBook
from kestrel.rules.warnings import warning_lines
from kestrel.scanner.plan import Plan
from kestrel.system.network import listen

_LEAST_FREE_MIB = 100
_MOST_SKEW = SECOND
_LOCK_WAIT_MS = 1000
_KEY = "a key that the exchange accepts"

Found = TypeVar("Found")


class CheckStatus(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    status: CheckStatus
    detail: str
    """For a failure or a warning, the cause and the fix."""


class _WarningError(Exception):
    """A check found something that does not stop the daemon."""


class _SkippedError(Exception):
    """A check needs something that an earlier one failed to get."""


def _needed(value: Found | None, what: str) -> Found:
    if not value:
        raise _SkippedError(f"needs {what}")
    return value


def _told(lines: list[str], warn: bool) -> str:
    if warn:
        raise _WarningError("\n".join(lines))
    return "\n".join(lines)


async def examine(home: Home) -> AsyncIterator[Check]:
    async with AsyncExitStack() as stack:
        doctor = _Doctor(home, stack)
        for method, check in vars(_Doctor).items():
            if method.startswith("check_"):
                yield await checked(method.removeprefix("check_"), check(doctor))


async def checked(name: str, check: Awaitable[str]) -> Check:
    try:
        return Check(name, CheckStatus.OK, await check)
    except _WarningError as cause:
        return Check(name, CheckStatus.WARNING, str(cause))
    except _SkippedError as cause:
        return Check(name, CheckStatus.SKIPPED, str(cause))
    except ExchangeError as error:
        if rejected_for(error, Reason.LOCATION):
            return Check("exchange", CheckStatus.FAILED, f"{error}.")
        fix = "Check the network, any proxy, exchange.id and exchange.base_url."
        return Check(name, CheckStatus.FAILED, f"{error}. {fix}")
    except (KestrelError, OSError) as error:
        return Check(name, CheckStatus.FAILED, str(error))


class _Doctor:
    """Each `check_` method is run in the order written. It returns what it found, or raises."""

    def __init__(self, home: Home, stack: AsyncExitStack) -> None:
        self._home, self._stack = home, stack
        self._loaded: Settings | None = None
        self._book: RuleBook | None = None
        self._database: Database | None = None
        self._exchange: tuple[MarketSource, ExchangeClock] | None = None
        self._key_info: KeyInfo | None = None
        self._contracts: dict[str, Instrument] = {}

    @property
    def _settings(self) -> Settings:
        return _needed(self._loaded, "the settings")

    @property
    def _rules(self) -> RuleBook:
        return _needed(self._book, "the rules")

    async def check_settings(self) -> str:
        settings = self._loaded = load_settings(self._home)
        exchange = settings.exchange
        return f"{settings.mode} mode on {exchange.id}, {exchange.timeframe} candles"

    async def check_rules(self) -> str:
        self._book = load_rule_book(self._home.rules)
        if self._loaded:
            self._book.playbooks.require_fit(parse_span(self._loaded.exchange.timeframe))
        live = bool(self._loaded and self._loaded.mode == "live")
        if lines := warning_lines(self._book, live):
            raise _WarningError("\n".join(lines))
        named = strategies_of(self._book, live)
        return f"{self._home.rules}, hash {self._book.hash[:12]}\nStrategies: {named}"

    async def check_home(self) -> str:
        home = self._home
        if not home.root.is_dir():
            raise InputError(f"{home.root} is not a folder: make it with `kestrel init`.")
        preflight.raise_problems(preflight.home_problems(self._settings, home))
        for folder in (home.state, home.logs):
            folder = folder if folder.exists() else home.root
            if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
                raise InputError(f"{folder} is not a folder that this user may write to: fix it.")
            if (free := shutil.disk_usage(folder).free >> 20) < _LEAST_FREE_MIB:
                raise InputError(f"{folder} has {free} MiB free, and a full disk stops entries.")
        if reason := HaltSwitch(home.halt_file).reason():
            raise _WarningError(f"Entries are halted ({reason}): `kestrel resume` lifts that.")
        if (pid := daemon_pid(home)) is not None:
            raise _WarningError(f"A daemon (process {pid}) runs here, so a second is refused.")
        return str(home.root.absolute())

    async def check_journal(self) -> str:
        home, settings = self._home, self._settings
        if home.signing_key.exists() or home.public_key.exists():
            load_signer(home.signing_key, home.public_key)
        if not home.journal.exists():
            return "none yet: the first run makes it"
        try:
            database = self._stack.enter_context(closing(_open_journal(home)))
            if (state := database.read(text("PRAGMA quick_check(1)"))[0][0]) != "ok":
                raise JournalError(f"the journal {home.journal} is damaged ({state})")
            with database.transaction():
                self._database = database
        except JournalError as error:
            fix = "end the program that holds it" if "locked" in str(error) else "restore a backup"
            raise JournalError(f"{error}: {fix}.") from None
        preflight.raise_problems(preflight.mode_problems(settings, database.get_property, home))
        preflight.raise_problems(preflight.backup_problems(home, database))
        return f"{home.journal} is sound"

    async def check_clock(self) -> str:
        source = open_source(self._settings.exchange, self._settings.mode == "testnet")
        clock = ExchangeClock(await self._stack.enter_async_context(aclosing(source)))
        await clock.sync()
        self._exchange = source, clock
        side = "ahead of" if clock.skew > 0 else "behind"
        gap = f"{abs(clock.skew) / SECOND:,.1f} s {side} the exchange"
        if abs(clock.skew) <= _MOST_SKEW:
            return f"this machine is {gap}"
        raise _WarningError(
            f"This machine is {gap}. Trading goes by the exchange's clock. The feed's delay and "
            "the budget's day do not: turn on NTP, as with `timedatectl set-ntp true`."
        )

    async def check_universe(self) -> str:
        settings, (source, clock) = self._settings, self._answering()
        listings = await source.listings()
        preflight.raise_problems(preflight.symbol_problems(settings, self._database, listings))
        activity = {} if settings.universe.symbols else await source.activity()
        symbols = choose(settings.universe, listings, activity, clock.now())
        if not symbols:
            raise InputError("No contract passes `universe`: name some, or loosen its filters.")
        self._contracts = {symbol: listings[symbol].instrument for symbol in symbols}
        if gone := sorted({*settings.universe.symbols} - {*listings, *settings.universe.deny}):
            raise _WarningError(f"Since it last ran, {unlisted(gone[0], listings)}: remove it.")
        return some(symbols)

    async def check_key(self) -> str:
        settings = self._settings
        if settings.mode == "paper":
            return "paper trading needs none"
        async with self._account() as exchange:
            self._answering()
            key_info = self._key_info = await preflight.read_key_info(exchange, settings)
        preflight.raise_problems(preflight.permission_problems(settings, key_info))
        return "accepted, and cannot withdraw" if settings.mode == "live" else "accepted"

    async def check_account(self) -> str:
        settings = self._settings
        if settings.mode == "paper":
            return f"simulated, from {settings.paper.balance:,f} USDT"
        key_info = _needed(self._key_info, _KEY)
        stored = self._database.get_property("account") if self._database else None
        preflight.raise_problems(preflight.trading_problems(settings, stored, key_info))
        kind = "a sub-account (as configured)" if key_info.master is None else "a sub-account"
        return f"{kind}, in one-way mode" if settings.mode == "live" else "one-way mode"

    async def check_size(self) -> str:
        book, (source, clock) = self._rules, self._answering()
        contracts = _needed(self._contracts, "the universe")
        balance = await self._balance()
        if balance.equity <= 0:
            raise _WarningError("The account holds no USDT, so nothing can be traded.")
        account = AccountState(clock.now(), balance.equity, balance.available)
        own = [plan for plan in self._plans().values() if not getattr(plan, "gate", None)]
        asked = (usual_size(source, *c, account, book, own or [Plan()]) for c in contracts.items())
        sizes = _needed([size for size in await together(*asked) if size], "some hours of candles")
        return _told(size_lines(balance.equity, sizes), warn=not all(s.flinched for s in sizes))

    async def _balance(self) -> Balance:
        settings = self._settings
        if settings.mode == "paper":
            profit = engine_state(self._database).performance.profit if self._database else 0
            return Balance(settings.paper.balance + profit, settings.paper.balance + profit)
        _needed(self._key_info, _KEY)
        async with self._account() as exchange:
            return await exchange.balance()

    async def check_context(self) -> str:
        """Read each source once. Trading goes on without one, so a failure only warns."""
        settings, (source, clock) = self._settings, self._answering()
        symbol = next(iter(_needed(self._contracts, "the universe")))
        failures, headlines = await probe_sources(settings, self._home.root, source, clock, symbol)
        lines = [f"{name} fails: {why}." for name, why in failures.items() if why]
        if read := [name.removeprefix("context.") for name, why in failures.items() if not why]:
            news = f"; {counted(headlines, 'recent headline')}" if settings.context.news else ""
            lines.append(f"read {', '.join(read)}{news}")
        return _told(lines, warn=any(failures.values())) or "no outside source"

    async def check_model(self) -> str:
        return await probe_models(self._settings, self._home, self._rules)

    async def check_shadows(self) -> str:
        """Check the shadow advisors. They never trade, so a fault is only a warning."""
        failed, said = False, []
        for name, shadow in sorted(self._settings.shadows.items()):
            try:
                said.append(f"{name}: {await probe_shadow(shadow, self._home, self._rules)}")
            except KestrelError as error:
                failed = True
                said.append(f"{name}: {said_of_shadow(name, str(error))}")
        return _told(said, warn=failed) or "none"

    async def check_audit(self) -> str:
        try:
            return require_audit(self._settings, self._home, self._rules)
        except InputError:
            if self._settings.mode == "live":
                raise
        return "none passed yet, which only live mode needs: `kestrel advisor audit`"

    async def check_feed(self) -> str:
        book, gated = self._rules, (each.gate for each in self._rules.signals.strategies.values())
        if self._settings.mode != "live" and not any(gated):
            return "no real position to hide"
        delay = load_publishing_settings(self._home).delay
        usual = book.limits.max_holding_hours
        if delay is None or parse_span(delay) >= usual * HOUR:
            return "a record waits until its position is closed"
        limits = {name: plan.time_limit or usual for name, plan in self._plans().items()}
        if longer := [n for n, h in limits.items() if h == "none" or h * HOUR > parse_span(delay)]:
            raise _WarningError(
                f"feed.delay is {delay}, and {some(longer)} can hold a position for longer, so the "
                f"public could work out an open stop-loss. Remove it, or set {usual}h or more: "
                "a record then waits until its position is closed."
            )
        return f"no strategy holds a position for longer than feed.delay, {delay}"

    async def check_stamps(self) -> str:
        stamps = self._settings.stamps
        if not (stamps.url and stamps.root):
            return "off"
        read_roots(self._home.settings_file.parent / stamps.root.expanduser())
        return "the root certificate can be read; the authority was not asked"

    async def check_mqtt(self) -> str:
        return await probe_mqtt(self._settings.mqtt, self._home, self._settings.mode)

    async def check_webhook(self) -> str:
        webhook = self._settings.webhook
        if webhook.port is None:
            return "off"
        webhook.required_secret()
        if daemon_pid(self._home) is None:
            listen(webhook.host, webhook.port, "webhook.host or webhook.port").close()
        if not (strategies := self._rules.signals.strategies):
            raise _WarningError("Every signal would be refused: rules/signals.yaml lists none.")
        return f"port {webhook.port}, for {', '.join(strategies)}"

    async def check_telegram(self) -> str:
        telegram = self._settings.telegram
        if not telegram.chat:
            if telegram.token:
                raise _WarningError("It has a token, but is off: set telegram.chat and .users.")
            return "off"
        reached = await probe_telegram(telegram)
        # A private chat has its user's id, and a group's is negative.
        if telegram.chat > 0 and telegram.chat not in telegram.users:
            raise InputError(f"Nobody would be heard: add {telegram.chat} to telegram.users.")
        return reached

    async def check_alerts(self) -> str:
        alerts, gaps = self._settings.alerts, []
        if not (services := alert_services(alerts)):
            gaps.append("Faults would reach only the log: set KESTREL_ALERTS__URLS.")
        if not alerts.heartbeat_url:
            gaps.append(
                "A dead machine, or a daemon that keeps restarting, may alert nobody: "
                "set KESTREL_ALERTS__HEARTBEAT_URL."
            )
        if gaps and self._settings.mode == "live":
            raise _WarningError("\n".join(gaps))
        if services:
            return f"addresses that are well formed: {len(services)}; nothing was sent"
        return "off"

    def _plans(self) -> dict[str, Plan]:
        running = self._rules.scanned(self._settings.mode == "live").running
        return {name: running[name].plan for name in running} | self._rules.signals.strategies

    def _answering(self) -> tuple[MarketSource, ExchangeClock]:
        return _needed(self._exchange, "the exchange to answer")

    def _account(self) -> "aclosing[Exchange]":
        return aclosing(open_exchange(self._settings.exchange, self._settings.mode == "testnet"))


def _open_journal(home: Home) -> Database:
    """Open the journal as a writer, to find a held lock. If it needs a migration, only read."""
    try:
        return Database(home.journal, _LOCK_WAIT_MS, Access.WRITER)
    except OutdatedJournalError:
        return Database(home.journal, _LOCK_WAIT_MS, Access.READER)

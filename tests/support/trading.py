"""A home that points at a loopback venue, and the daemon's trading parts opened on it."""

import asyncio
from contextlib import aclosing, asynccontextmanager, closing
from dataclasses import dataclass, fields
from decimal import Decimal

import pytest

from kestrel.commands.init import write_home
from kestrel.config.home import Home, lock_home
from kestrel.config.settings import load_settings
from kestrel.domain.decision import Decision
from kestrel.domain.ruling import Advice
from kestrel.domain.setup import Side
from kestrel.domain.times import DAY
from kestrel.domain.trade import OrderPlan, Trade
from kestrel.exchanges.clock import ExchangeClock
from kestrel.exchanges.connect import open_source
from kestrel.exchanges.settings import ExchangeSettings
from kestrel.execution.kill_switch import HaltSwitch
from kestrel.execution.preflight import PreflightTiming, check_home
from kestrel.journal import queries
from kestrel.journal.database import Database
from kestrel.journal.journal import Journal
from kestrel.market.live import LiveMarket, MarketTiming
from kestrel.market.universe import Universe, UniverseSettings
from kestrel.publiclog.keys import load_signer
from kestrel.rules.judge import judge
from kestrel.wiring.trading import Trading, open_trading
from tests.support.alerts import KeptAlerts
from tests.support.builders import BAR, a_ruling, a_setup, shipped_book
from tests.support.command import kestrel

QUICK = PreflightTiming(passed=3600, refused=0.05, unanswered=0.05)


class Site:
    """`environment` holds every setting: change it with `set`."""

    def __init__(self, folder, venue, exchange="binanceusdm", mode="live"):
        self.home, self.venue = Home(folder), venue
        list(write_home(self.home, None))
        self.environment = venue.environment(exchange)
        self.set(mode=mode, exchange__sub_account="true", exchange__poll_seconds="0.05")
        self.set(universe__min_age_days="0")

    def set(self, **settings):
        """None removes one."""
        changed = self.environment | {f"KESTREL_{k.upper()}": v for k, v in settings.items()}
        self.environment = {name: value for name, value in changed.items() if value is not None}

    @asynccontextmanager
    async def open(self, add_note=None, timing=QUICK):
        """In the daemon's order."""
        home, alerts = self.home, KeptAlerts()
        settings, switch = load_settings(home, self.environment), HaltSwitch(home.halt_file)
        with lock_home(home, 0), closing(Database(home.journal, 50)) as database:
            check_home(settings, home, database)
            sign = load_signer(home.signing_key, home.public_key)
            journal = Journal(database, home.public_log, settings.mode, sign, alerts)
            parts = settings, home, journal, switch, alerts, add_note, timing
            async with open_trading(*parts) as trading:
                # No candle comes that is not there already, so it asks again without a pause.
                trading.market._timing = MarketTiming(pauses=(0, 0))
                edges = {field.name: getattr(trading, field.name) for field in fields(trading)}
                yield Opened(**edges, journal=journal, alerts=alerts)

    async def run(self, *arguments):
        """A command in this process, with the site's settings in its environment."""
        with pytest.MonkeyPatch.context() as patch:
            for name, value in self.environment.items():
                patch.setenv(name, value)
            return await asyncio.to_thread(kestrel, *arguments, "--home", self.home.root)

    async def hold(self, *symbols):
        """Leave a long open in each, with the daemon gone."""
        async with self.open() as opened:
            await opened.advance()
            for symbol in symbols:
                await opened.buy(symbol)

    @property
    def trades(self):
        with closing(Database(self.home.journal)) as database:
            return {trade.plan.symbol: trade for trade in queries.trades(database)}


@dataclass(frozen=True)
class Opened(Trading):
    journal: Journal
    alerts: KeptAlerts

    async def advance(self, window=6):
        """As the session does at a close. Returns the symbols that would be scanned."""
        await self.clock.sync()
        held = {trade.plan.symbol for trade in self.journal.live_trades()}
        timeframe = self.market.timeframe
        await self.market.advance(self.clock.now() // timeframe * timeframe, window, held)
        await self.broker.reconcile()
        return [history.symbol for history in self.market.universe()]

    async def buy(self, symbol):
        """One coin at 100, with its stop at 95 and its target at 110."""
        setup = a_setup(symbol, time=self.clock.now() // BAR * BAR)
        prices = setup.entry, setup.stop, setup.target
        plan = OrderPlan(symbol, Side.LONG, Decimal(1), *prices, 3, setup.time + 2 * DAY)
        book, advice = shipped_book(), Advice("scripted", a_ruling())
        verdict = judge(book, advice, setup.side, setup.score, 0, 0)
        decision = Decision(
            setup, verdict.outcome, book.hash, advice=advice, verdict=verdict, plan=plan
        )
        intent = Trade(decision.id, setup.time, plan)
        await self.journal.save_intent(decision, self.journal.engine_state(), intent)
        return await self.broker.enter(intent)


@asynccontextmanager
async def market_of(venue, exchange, timeframe=BAR, paced=False, **universe):
    """The live market alone, over real ccxt."""
    settings, alerts = ExchangeSettings(id=exchange, base_url=venue.url), KeptAlerts()
    async with aclosing(open_source(settings, False, paced=paced)) as source:
        chosen = Universe(UniverseSettings(min_age_days=0, **universe), source, alerts)
        parts = source, ExchangeClock(source), chosen, timeframe, alerts
        async with aclosing(LiveMarket(*parts, timing=MarketTiming(pauses=(0, 0)))) as market:
            yield market


async def until(condition):
    """`condition` may be async. What it raises counts as not yet, until the deadline."""
    deadline = asyncio.get_running_loop().time() + 60
    while True:
        try:
            met = condition()
            assert await met if asyncio.iscoroutine(met) else met
        except Exception:
            if asyncio.get_running_loop().time() > deadline:
                raise
            await asyncio.sleep(0.02)
        else:
            return

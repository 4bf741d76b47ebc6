"""The real engine, journal and paper broker, around setups and rulings that a test dictates."""

import asyncio
import json
from dataclasses import replace
from decimal import Decimal

from kestrel.domain.fills import PaperSettings
from kestrel.domain.ruling import Advice, Ruling
from kestrel.engine.alarms import AlarmWatch
from kestrel.engine.cycle import Engine
from kestrel.execution.kill_switch import HaltSwitch
from kestrel.execution.paper import PaperBroker
from kestrel.journal import queries
from kestrel.journal.database import Database
from kestrel.journal.journal import Journal
from kestrel.market.recorded import RecordedMarket, SteppedClock
from kestrel.scanner.scan import rank
from tests.support.alerts import KeptAlerts
from tests.support.builders import BAR, T0, a_history, a_ruling, a_setup, a_world, shipped_book

COINS = [f"{letter}USDT" for letter in "ABCDEFGHIJ"]


class Script:
    """Plays the scanner, the advisor, and no facts or lessons."""

    def __init__(self):
        self.found, self.answers, self.asked = [], {}, []

    def setups(self, universe, book, close):
        return sorted(self.found, key=rank)

    async def rule(self, question, book):
        self.asked.append(question)
        answer = self.answers.get(question.setup.symbol, a_ruling())
        if callable(answer):
            answer = await answer()
        await asyncio.sleep(0)
        return Advice("scripted", answer) if isinstance(answer, Ruling) else answer

    def known(self, symbol, time):
        return {}

    def next_event(self, time):
        return None

    def engine(self, world, broker, journal, switch):
        parts = {"broker": broker, "journal": journal, "switch": switch}
        return Engine(world=world, advisor=self, lessons=self, source=self, **parts)

    def pick(self, setup):
        return ()


class Bench:
    """Every coin stands at 100 until `price` moves it."""

    def __init__(self, folder):
        self.folder, self.book, self.balance = folder, shipped_book(), 10_000
        self.clock, self.script, self.alerts = SteppedClock(T0 - BAR), Script(), KeptAlerts()
        self.switch, self.database = HaltSwitch(folder / "halt"), None
        self.histories = {coin: a_history(coin, [(100, 100, 100, 100)] * 400) for coin in COINS}
        self.start()

    def start(self):
        """Also a restart: only what is on disk carries over."""
        if self.database:
            self.database.close()
        self.database = Database(self.folder / "journal.db", wait_ms=0)
        log, script = self.folder / "decisions.jsonl", self.script
        self.journal = Journal(self.database, log, "paper", None, self.alerts)
        terms = PaperSettings(balance=Decimal(self.balance), slippage_pct=0, spread_pct=0)
        self.market = RecordedMarket(list(self.histories.values()), self.clock, terms)
        self.broker = PaperBroker(terms, self.clock, self.market, self.journal, self.switch)
        world = a_world(self.clock, self.market, self.alerts, facts=script)
        self.engine = script.engine(world, self.broker, self.journal, self.switch)

    def price(self, coin, price):
        """From the next candle on."""
        candles = self.histories[coin].candles
        for column in (candles.open, candles.high, candles.low, candles.close):
            column[candles.closed_by(self.clock.time) :] = price
        self.broker._quiet_until.clear()  # It has looked ahead, and no real recording changes.

    def sees(self, **parts):
        self.engine.world = replace(self.engine.world, **parts)

    def alarm_watch(self):
        return AlarmWatch(self.engine.world, self.engine.advisor, self.engine.broker, self.journal)

    async def cycle(self, *setups, bars=1, **answers):
        """Each setup is a coin, a coin and a score, or a dict of `a_setup`'s arguments."""
        self.clock.time = close = self.clock.time // BAR * BAR + bars * BAR
        specs = [self._spec(setup) for setup in setups]
        self.script.found = [a_setup(time=close, **spec) for spec in specs]
        self.script.answers, self.script.asked = answers, []
        await self.broker.reconcile()
        return await self.engine.cycle(close, self.book)

    @staticmethod
    def _spec(setup):
        if isinstance(setup, dict):
            return setup
        return (
            {"symbol": setup} if isinstance(setup, str) else {"symbol": setup[0], "score": setup[1]}
        )

    @property
    def asked(self):
        return [question.setup.symbol for question in self.script.asked]

    @property
    def records(self):
        lines = (self.folder / "decisions.jsonl").read_bytes().splitlines()
        return [json.loads(line) for line in lines]

    @property
    def trades(self):
        return queries.trades(self.database)

"""One life of the daemon, in this process, that can die between any two steps of its work.

At its death its home is copied as it lies and its line to the venue is cut. Whatever its tasks do
while they are cancelled reaches neither, so no `finally` block can tidy up, as after a real kill.
"""

import asyncio
import contextvars
import resource
import shutil
import socket
from contextlib import closing, contextmanager
from functools import partial

from kestrel.config.home import Home
from kestrel.config.settings import Settings
from kestrel.daemon.loop import Loop, LoopTiming
from kestrel.domain.errors import KestrelError
from kestrel.domain.fills import PaperSettings
from kestrel.engine.session import build_session
from kestrel.execution.kill_switch import HaltSwitch
from kestrel.journal.database import Database
from kestrel.journal.journal import Journal
from kestrel.market.recorded import RecordedMarket
from kestrel.publiclog.keys import load_signer
from kestrel.wiring.trading import open_trading
from tests.chaos.script import TERMS, book
from tests.loopback.venue.gateway import describe
from tests.loopback.venue.server import Delivery, Server
from tests.support.alerts import KeptAlerts
from tests.support.builders import a_world


class SteppingDatabase(Database):
    def __init__(self, path, process):
        super().__init__(path, wait_ms=0)
        self._process = process

    def commit(self):
        if not self.due:
            return
        self._process.step("before a commit")
        with no_room(self._process.world.disk_full):
            super().commit()
        self._process.step("after a commit")


@contextmanager
def no_room(full):
    """The kernel itself refuses SQLite's writes."""
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, usual[1]) if full else usual)
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


class Timers:
    """The daemon's supervisor, on the loop's clock: APScheduler's cannot be made virtual."""

    def __init__(self, bugs):
        self._bugs = bugs

    def every(self, seconds, name, job):
        async def repeat():
            while True:
                with self.guard(name):
                    if asyncio.iscoroutine(running := job()):
                        await running
                await asyncio.sleep(seconds)

        return asyncio.create_task(repeat())

    @contextmanager
    def guard(self, name):
        try:
            yield
        except KestrelError:
            pass
        except Exception as error:
            self._bugs(name, error)


class ToldAlerts(KeptAlerts):
    """They go into the story too."""

    def __init__(self, process):
        super().__init__()
        self._process = process

    def fault(self, key, message):
        if key not in self.faults:
            self._tell(message)
        super().fault(key, message)

    def event(self, message):
        self._tell(message)
        super().event(message)

    def _tell(self, message):
        if not self._process.dead.is_set():
            self._process.world.tell(f"ALERT {message}")


class Process:
    def __init__(self, world, home):
        self.world, self.home = world, home
        self.alerts, self.dead = ToldAlerts(self), asyncio.Event()
        self.broker = self.journal = None
        self.ruled = []

    def step(self, name):
        if not self.dead.is_set():
            self.world.step(name)

    def die(self, heir):
        """Returns what is left on disk."""
        shutil.copytree(self.home.root, heir, ignore=shutil.ignore_patterns("*-shm"))
        self.dead.set()
        return Home(heir)

    async def live(self):
        listener = socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.settings = self._settings(f"http://127.0.0.1:{listener.getsockname()[1]}")
        line = Server(self._carry)
        # In a context of its own, as it is the venue's and must not be cancelled with the process.
        await asyncio.create_task(line.start(listener), context=contextvars.Context())
        try:
            with closing(SteppingDatabase(self.home.journal, self)) as database:
                await self._trade(database)
        finally:
            await line.stop()

    async def _trade(self, database):
        world, home, alerts = self.world, self.home, self.alerts
        sign = load_signer(home.signing_key, home.public_key)
        self.journal = journal = Journal(database, home.public_log, "testnet", sign, alerts)
        switch, timers = HaltSwitch(home.halt_file), Timers(self._bug)
        world.disturb_journal()
        async with open_trading(self.settings, home, journal, switch, alerts) as trading:
            self.broker = world.sabotage(trading.broker, self)
            terms = PaperSettings(tick=TERMS.tick, lot=TERMS.lot)
            market = RecordedMarket(world.histories, trading.clock, terms)
            session = build_session(
                a_world(trading.clock, market, alerts),
                terms=terms,
                advisor=world.script.advisor(self.ruled),
                journal=journal,
                switch=switch,
                broker=self.broker,
                transfers=trading.exchange,
            )
            session.engine.source, self.exits = world.script, session.exits
            rules = partial(book, world.schedule.holding, world.schedule.exits)
            loop = Loop(session, trading.clock.sync, rules, timers, LoopTiming.of(self.settings))
            timers.every(loop.timing.housekeeping, "saving the journal", journal.save)
            loop.start(after_cycle=lambda: None)
            await asyncio.Future()

    def _settings(self, url):
        key = self.world.venue.key
        exchange = {"id": self.world.schedule.venue, "base_url": url, "api_key": key.id}
        exchange |= {"timeframe": "1m", "secret": key.secret, "password": key.passphrase}
        return Settings(mode="testnet", exchange=exchange)

    def _carry(self, request):
        action = describe(request)
        if request.signed:
            self.step(f"before {action}")
        if self.dead.is_set():
            return Delivery(None)
        delivery = self.world.venue.answer(request)
        if request.signed:
            self.step(f"after {action}")
        if delivery.delay == 0:
            delivery.delay = self.world.latency()
        return Delivery(None) if self.dead.is_set() else delivery

    def _bug(self, name, error):
        if not self.dead.is_set():
            self.world.bug(name, error)

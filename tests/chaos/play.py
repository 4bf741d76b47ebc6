"""Plays one schedule to its end, and hands what happened to the judge."""

import asyncio
import contextvars
import sqlite3
import tempfile
import traceback
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path
from random import Random

from loguru import logger

from kestrel.config.home import Home
from kestrel.domain.errors import KestrelError
from kestrel.domain.times import MINUTE, SECOND
from kestrel.journal.database import Database
from tests.chaos.evidence import BOUND, Evidence, Excuse
from tests.chaos.judge import judge
from tests.chaos.mischief import Mischief
from tests.chaos.process import Process
from tests.chaos.schedule import SPARE, SYMBOLS, Signal
from tests.chaos.script import FIRST_CLOSE, TERMS, Script, histories
from tests.chaos.virtual_time import VirtualTime
from tests.loopback.venue import LoopbackVenue

START = FIRST_CLOSE - 4 * SECOND
CALM, LONGEST_CALM = 12, 150
"""Seconds that a schedule goes on after its last event, and at most while something is amiss."""
PROBE_AFTER, PROBE_AFTER_RATE_LIMIT, PROBE_WITHIN = 10 * SECOND, 65 * SECOND, 45
_MEMORY = Path("/dev/shm")
_OWNER = contextvars.ContextVar("owner", default=None)


def play(schedule, sabotage=lambda broker, process: broker):
    """Returns the world as it ended, with its `verdict`."""
    logger.disable("kestrel")
    try:
        with tempfile.TemporaryDirectory(dir=_MEMORY if _MEMORY.is_dir() else None) as folder:
            world = World(schedule, Path(folder), sabotage)
            world.time.run(world.turn())
    finally:
        logger.enable("kestrel")
    return world


@cache
def _new_journal():
    """Migrating an empty one takes longer than a whole schedule."""
    with tempfile.TemporaryDirectory() as folder:
        Database(path := Path(folder, "journal.db")).close()
        return path.read_bytes()


class World:
    def __init__(self, schedule, folder, sabotage):
        self.schedule, self.sabotage, self._folder = schedule, sabotage, folder
        self.time, self._random = VirtualTime(START / SECOND), Random(schedule.seed)
        self.histories, self.script = histories(schedule.gainers), Script(schedule.signals)
        self.steps, self.lives, self.told, self.struck = [], [], [], Counter()
        self._traps, self._journal_trouble, self._lock = [], Counter(), None

    async def turn(self):
        asyncio.get_running_loop().set_exception_handler(self._unhandled)
        async with LoopbackVenue(self.histories, start=START, terms=TERMS) as self.venue:
            self.venue.exchange.history_lag = round(self.schedule.history_lag * SECOND)
            self.venue.exchange.pieces = self.schedule.pieces
            self.evidence = Evidence(self.venue, BOUND + round(self.schedule.slack * SECOND))
            self.evidence.partial_rules = int(bool(self.schedule.gainers))
            self._start(self._first_home())
            await self._trouble()
            self.verdict = await self._calm()
            if self.verdict.settled:
                self.verdict = await self._probe()
            self.process.dead.set()
            await self._bury(self.process)
        self.struck.update(request.fault for request in self.venue.requests() if request.fault)
        moves = (move for trade in self.verdict.trades for move in trade.moves)
        self.struck.update(f"move by {move.cause}, {move.state}" for move in moves)
        self.struck["schedule with exits"] += self.schedule.exits
        self.struck["slow"] += sum(request.slow > 0 for request in self.venue.requests())

    async def _trouble(self):
        mischief, under_way = Mischief(self), []
        for event in self.schedule.events:
            await self._until(event.at)
            self.tell(f"EVENT {event.what} {event.how}")
            if asyncio.iscoroutine(doing := getattr(mischief, event.what)(**event.how)):
                under_way.append(asyncio.create_task(doing))
                await asyncio.sleep(0)
        await self._until(self.schedule.end)
        await asyncio.sleep(CALM / 2)
        for *_, sprung in self._traps:
            sprung.set_result(False)
        self._traps.clear()
        await asyncio.gather(*under_way)

    async def _calm(self):
        """A pause with the faults that are left, and then as long as it takes without them."""
        await asyncio.sleep(CALM / 2)
        self.venue.heal()
        self._healed = self.venue.now()
        self.tell("EVENT the faults are over")
        while self.venue.exchange.expecting:
            await asyncio.sleep(1)
        return await self._settle()

    async def _settle(self, pause=3):
        for _ in range(LONGEST_CALM // 3):
            await asyncio.sleep(pause)
            pause = 3
            journal = self.process.journal
            if journal and not any(trade.state.pending for trade in journal.live_trades()):
                verdict = self._judge()
                if verdict.settled:
                    return verdict
        return self._judge()

    async def _probe(self):
        """Offer a sound setup, where possible on a symbol that has been through the trouble."""
        venue, limited = self.venue, self.venue.requests(lambda r: r.refused == "rate_limit")
        rested = [request.time + PROBE_AFTER_RATE_LIMIT for request in limited]
        skew = venue.exchange.skew
        earliest = max(venue.now() + SECOND, self._healed + PROBE_AFTER, *rested) + skew
        close = earliest - earliest % -MINUTE
        await asyncio.sleep((close - skew - venue.now()) / SECOND - 1)
        used = [signal.symbol for signal in self.schedule.signals if signal.symbol in SYMBOLS]
        symbol = next(filter(self._as_new, used), SPARE)
        self.script.add(Signal(symbol, at=(close - FIRST_CLOSE) // SECOND))
        self.evidence.lift_halt(self.process.home)
        venue.set_price(symbol, 100)
        await asyncio.sleep((close - skew - venue.now()) / SECOND)
        self.tell(f"EVENT the probe on {symbol}")
        self.evidence.note_probe(close)
        for _ in range(PROBE_WITHIN):
            if venue.position(symbol):
                break
            await asyncio.sleep(1)
        return await self._settle(pause=1)

    def _as_new(self, symbol):
        """Flat, and for long enough that the exchange's history of fills says so too."""
        tape, exchange = self.venue.tapes[symbol], self.venue.exchange
        fills = (fill for fill in exchange.fills if fill.symbol == symbol)
        rested = all(fill.time + PROBE_AFTER <= exchange.now for fill in fills)
        return tape.trading and tape.terms == TERMS and rested and not self.venue.position(symbol)

    def _judge(self):
        self.evidence.ruled = self.process.ruled
        return judge(self.evidence, self.process.home, self.process.journal.database)

    async def _until(self, seconds):
        """Events keep their distances across a suspension."""
        passed = (self.venue.now() - FIRST_CLOSE) / SECOND - self.time.slept
        await asyncio.sleep(max(0, seconds - passed))

    def tell(self, line):
        self.told.append((self.venue.now(), line))

    def latency(self):
        return self.schedule.latency * (1 + self.schedule.jitter * self._random.uniform(-1, 1))

    # Steps of the order path, and traps laid on them

    def step(self, name):
        self.steps.append((self.venue.now(), name))
        for trap in [trap for trap in self._traps if trap[0] in (name, len(self.steps))]:
            self._traps.remove(trap)
            trap[2].set_result(trap[1](name))

    async def _at_step(self, step, spring):
        """`step` is a name, or how many steps pass first. False if the schedule ends first."""
        sprung = asyncio.get_running_loop().create_future()
        due = step if isinstance(step, str) else len(self.steps) + step + 1
        self._traps.append((due, spring, sprung))
        return await sprung

    async def crash_at(self, step, down):
        def die(name):
            if self.process.dead.is_set():
                return False
            self.struck[f"crash {name}"] += 1
            self.evidence.note_log(self.process.home)
            return self.process.die(self._folder / str(len(self.lives))), self.venue.now()

        if death := await self._at_step(step, die):
            await self._restart(*death, down)

    async def suspend_at(self, step, seconds, paused):
        def sleep(name):
            self.struck["suspended host"] += 1
            began, self.time.slept = self.venue.now(), self.time.slept + seconds
            self.time.paused += seconds * paused
            self.venue.advance(seconds * SECOND)
            self.evidence.excuses.append(Excuse(began, self.venue.now(), f"suspended {name}"))

        await self._at_step(step, sleep)

    async def trouble_journal(self, how, step, seconds):
        def begin(name):
            self._journal_trouble[how] += 1
            self.struck[f"{how} journal"] += 1
            self.disturb_journal()
            return True

        if await self._at_step(step, begin):
            await asyncio.sleep(seconds)
            self._journal_trouble[how] -= 1
            self.disturb_journal()

    @property
    def disk_full(self):
        return self._journal_trouble["full"] > 0

    def disturb_journal(self):
        """Hold the write lock of the present journal, or let it go."""
        if self._lock:
            self._lock = self._lock.close()
        if self._journal_trouble["locked"] and self.process.journal:
            self._lock = sqlite3.connect(self.process.home.journal, isolation_level=None)
            self._lock.execute("BEGIN IMMEDIATE")

    # Lives of the daemon

    def _first_home(self):
        home = Home(self._folder / "0")
        home.prepare()
        home.journal.write_bytes(_new_journal())
        return home

    def _start(self, home):
        self.process = process = Process(self, home)
        self.lives.append(process)
        process.tasks, process.context = set(), contextvars.copy_context()
        process.context.run(_OWNER.set, process)
        asyncio.get_running_loop().set_task_factory(_owned_task)
        process.context.run(asyncio.create_task, self._guarded(process, process.live()))

    async def inside(self, work):
        """Do something as a part of the daemon, so that it dies with it."""
        process = self.process
        if process.broker and not process.dead.is_set():
            doing = self._guarded(process, work(process), expected=KestrelError)
            await asyncio.wait([process.context.copy().run(asyncio.create_task, doing)])

    async def _guarded(self, process, work, expected=()):
        try:
            with suppress(expected):
                await work
        except Exception as error:
            if not process.dead.is_set():
                self.bug("the daemon", error)

    async def _restart(self, home, died, down):
        await self._bury(self.process)
        await asyncio.sleep(down)
        self.evidence.excuses.append(Excuse(died, self.venue.now(), "the daemon is dead"))
        self._start(home)

    async def _bury(self, process):
        while alive := [task for task in process.tasks if not task.done()]:
            for task in alive:
                if not task.cancelling():
                    task.cancel()
            await asyncio.wait(alive, timeout=1)

    def bug(self, where, error):
        self.evidence.bugs.append(f"{where}: {''.join(traceback.format_exception(error))}")

    def _unhandled(self, loop, context):
        owner = getattr(context.get("future"), "owner", None)
        if "exception" in context and not (owner and owner.dead.is_set()):
            self.bug(context["message"], context["exception"])


class _Task(asyncio.Task):
    owner = None


def _owned_task(loop, coroutine, **options):
    """A task belongs to the process in whose context it was made."""
    task = _Task(coroutine, loop=loop, **options)
    if owner := _OWNER.get():
        task.owner = owner
        owner.tasks.add(task)
        task.add_done_callback(owner.tasks.discard)
    return task

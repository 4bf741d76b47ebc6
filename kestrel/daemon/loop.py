"""The trading loop: ticks that start a cycle at each close of the exchange's clock, and beside
them, never waiting for them, the reconciliation that keeps every position under a stop-loss.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from loguru import logger

from kestrel.config.settings import Settings
from kestrel.daemon.supervisor import Supervisor
from kestrel.domain.decision import Decision
from kestrel.domain.errors import ExchangeError
from kestrel.domain.times import iso
from kestrel.engine.session import TradingSession
from kestrel.execution.preflight import PreflightError
from kestrel.reports.scores import keep_scores
from kestrel.rules.book import RuleBook
from kestrel.system.clock import backoff

TICKS, CYCLE, RECONCILIATION = "the tick", "the cycle", "reconciliation"


class Deadlines:
    def __init__(self) -> None:
        self._deadlines: dict[str, float] = {}

    def expect(self, work: str, seconds: float) -> None:
        """`work` hangs unless it is heard from again within `seconds`."""
        self._deadlines[work] = time.monotonic() + seconds

    def done(self, work: str) -> None:
        self._deadlines.pop(work, None)

    def stalled(self) -> list[str]:
        now = time.monotonic()
        return sorted(work for work, deadline in self._deadlines.items() if deadline < now)


@dataclass(frozen=True, slots=True)
class LoopTiming:
    """The loop's limits in seconds, far beyond the time-out of any wait for an exchange."""

    poll: float
    tick_limit: float = 120
    reconcile_limit: float = 300
    cycle_limit: float = 1200
    outage_grace: float = 30
    """How long the exchange may fail before it is worth waking somebody."""
    shutdown: float = 20
    """How long a stopping daemon goes on trying to settle and protect what it sent."""

    @classmethod
    def of(cls, settings: Settings) -> "LoopTiming":
        # Candles and the account, then a ruling, and after each of its SWITCHes another.
        slowest_cycle = 600 + 10 * settings.advisor.timeout_seconds
        return cls(settings.exchange.poll_seconds, cycle_limit=slowest_cycle)

    @property
    def housekeeping(self) -> float:
        return min(1, self.poll)

    @property
    def reconcile(self) -> float:
        return min(3, 3 * self.poll)

    def retries(self) -> Iterator[float]:
        return backoff(self.poll, 30)


@dataclass(slots=True)
class Cycles:
    """Counts of the cycles since the daemon started."""

    done: int = 0
    missed: int = 0
    last_close: int = 0
    last_seconds: float = 0


@dataclass
class Loop:
    session: TradingSession
    sync_clock: Callable[[], Awaitable[object]]
    book: Callable[[], RuleBook]
    supervisor: Supervisor
    timing: LoopTiming
    deadlines: Deadlines = field(default_factory=Deadlines)
    cycles: Cycles = field(default_factory=Cycles)

    def __post_init__(self) -> None:
        self._world, self._journal = self.session.world, self.session.journal
        self._stopping = asyncio.Event()
        self._cycles: set[asyncio.Task[None]] = set()
        self._managing, self._deciding = False, asyncio.Lock()
        self._reconciling: asyncio.Task[None] | None = None
        self._begun, self._retries, self._retry_at = 0, self.timing.retries(), 0.0
        self._unanswered: dict[str, float] = {}

    def start(self, after_cycle: Callable[[], None]) -> None:
        self._after_cycle = after_cycle
        self.deadlines.expect(RECONCILIATION, self.timing.reconcile_limit)
        self.deadlines.expect(TICKS, self.timing.tick_limit)
        self._reconciling = asyncio.create_task(self._reconcile())
        self.supervisor.every(self.timing.poll, TICKS, self._tick)

    async def apply_exit_rules(self) -> None:
        """Judge each position as its candle comes, however long the rest of the universe takes."""
        if self._managing:
            await self.session.exit_early(self._begun, self.book())

    async def stop(self) -> None:
        """Finish the order in hand and send no other. Stop-losses stay on the exchange."""
        self._stopping.set()
        async with self.session.engine.ordering:
            if cut := [cycle for cycle in self._cycles if cycle.cancel()]:
                logger.warning("The cycle of {} is cut short.", iso(self._begun))
                await asyncio.wait(cut, timeout=self.timing.shutdown)
        if self._reconciling:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._reconciling, self.timing.shutdown)
        if self._journal.live_trades():
            await self._settle()

    async def _tick(self) -> None:
        with self._asking_exchange(TICKS):
            await self.sync_clock()
            self._start_cycle(self._world.clock.now())
        self.deadlines.expect(TICKS, self.timing.tick_limit)

    def _start_cycle(self, now: int) -> None:
        """Start a close's work. Its exits do not wait for the rulings of an earlier close."""
        timeframe = self._world.market.timeframe
        close = now - now % timeframe
        if self._stopping.is_set() or self._managing or (self._cycles and close <= self._begun):
            return
        self._check_backward_clock(now, timeframe)
        if close > self._begun:
            self._count_missed(close, timeframe)
            self._begun, self._retries, self._retry_at = close, self.timing.retries(), 0.0
        if self._begun == close > self.cycles.last_close and time.monotonic() >= self._retry_at:
            self._managing = True
            self._cycles.add(cycle := asyncio.create_task(self._run_cycle(close)))
            cycle.add_done_callback(self._cycles.discard)

    async def _run_cycle(self, close: int) -> None:
        started = time.monotonic()
        if len(self._cycles) == 1:  # An earlier close's deadline stands for those that wait for it.
            self.deadlines.expect(CYCLE, self.timing.cycle_limit)
        # After a restart the session still loads the candles, and the engine declines the close.
        fresh, decisions = close > self._journal.engine_state().last_cycle, None
        with self.supervisor.guard(CYCLE), self._asking_exchange(CYCLE):
            decisions = await self._work(close, self.book())
        self.deadlines.done(CYCLE)
        if len(self._cycles) > 1:
            self.deadlines.expect(CYCLE, self.timing.cycle_limit)
        if close < self._begun and decisions is None:
            return
        if decisions is None and not (fresh and self._journal.engine_state().last_cycle == close):
            self._retry_at = time.monotonic() + next(self._retries)
            return
        self.cycles.last_close, self.cycles.last_seconds = close, time.monotonic() - started
        if fresh and decisions is not None:
            self.cycles.done += 1
            outcomes = Counter(decision.outcome for decision in decisions)
            logger.info(
                "Cycle {}: {} symbols in {:.1f} s, {}.",
                iso(close),
                len(self._world.market.universe()),
                self.cycles.last_seconds,
                ", ".join(f"{n} {name}" for name, n in sorted(outcomes.items())) or "no setup",
            )
        with self.supervisor.guard("reporting the cycle"):
            self._after_cycle()

    async def _work(self, close: int, book: RuleBook) -> list[Decision] | None:
        """The close's decisions. None where an earlier close's rulings have outlasted it."""
        try:
            await self.session.manage(close, book)
        finally:
            self._managing = False
        async with self._deciding:
            if close == self._begun:
                decisions = await self.session.decide(close, book)
                ended = ((each.decision, each.result) for each in self.session.decision_results)
                keep_scores(self._journal.database, ended, book)
                return decisions
        return None

    def _count_missed(self, close: int, timeframe: int) -> None:
        """Their setups are stale by now, so they are not caught up."""
        last = max(self._journal.engine_state().last_cycle, self._begun - timeframe)
        missed = (close - last - 1) // timeframe
        if last > 0 and missed > 0:
            self.cycles.missed += missed
            first, final = iso(close - missed * timeframe), iso(close - timeframe)
            which = f"{missed} closes, {first} to {final}" if missed > 1 else f"the close {first}"
            logger.warning("Missed {}: no setup of that time is traded.", which)

    def _check_backward_clock(self, now: int, timeframe: int) -> None:
        last = max(self._journal.engine_state().last_cycle, self._begun)
        if now < last - timeframe:
            self._world.alerts.fault(
                "clock behind",
                f"The exchange's clock says {iso(now)}, but the last cycle was for {iso(last)}. "
                "No cycle runs until it has caught up: is this the exchange that the home was for?",
            )
        else:
            self._world.alerts.clear("clock behind")

    async def _reconcile(self) -> None:
        while not self._stopping.is_set():
            await self._reconcile_once()
            with suppress(TimeoutError):
                async with asyncio.timeout(self.timing.reconcile):
                    await self._stopping.wait()

    async def _reconcile_once(self) -> None:
        with self.supervisor.guard(RECONCILIATION):
            with self._asking_exchange(RECONCILIATION):
                await self.session.broker.reconcile()
            self.deadlines.expect(RECONCILIATION, self.timing.reconcile_limit)

    async def _settle(self) -> None:
        """A last look, and more while an order's status is unknown: it may yet need a stop-loss."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self.timing.shutdown):
                await self._reconcile_once()
                while any(trade.state.pending for trade in self._journal.live_trades()):
                    await asyncio.sleep(self.timing.poll)
                    await self._reconcile_once()

    @contextmanager
    def _asking_exchange(self, work: str) -> Iterator[None]:
        try:
            yield
        except PreflightError:
            pass  # The exchange has answered, and the check has a fault of its own.
        except ExchangeError as error:
            now = time.monotonic()
            if work not in self._unanswered:
                logger.warning("The exchange failed {}, which will try again: {}", work, error)
            if now - self._unanswered.setdefault(work, now) >= self.timing.outage_grace:
                self._world.alerts.fault("venue outage", f"The exchange keeps failing: {error}")
            return
        if self._unanswered.pop(work, None) is not None and not self._unanswered:
            logger.info("The exchange answers again.")
            self._world.alerts.clear("venue outage")

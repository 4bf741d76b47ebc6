"""The work of one candle close, and its wiring: the same in demo, replay and the daemon."""

from collections.abc import Sequence
from typing import Protocol

from kestrel.domain.context import LessonText
from kestrel.domain.decision import Decision
from kestrel.domain.fills import Costs, PaperSettings
from kestrel.domain.market import History
from kestrel.domain.ports import (
    Advisor,
    Broker,
    KillSwitch,
    Lessons,
    SetupSource,
    Transfers,
    World,
)
from kestrel.domain.result import DecisionResult
from kestrel.domain.setup import Setup
from kestrel.engine.alarms import AlarmWatch
from kestrel.engine.cycle import Engine
from kestrel.engine.depth import HistoryDepth
from kestrel.engine.exits import ExitManager
from kestrel.engine.results import ResultTracker
from kestrel.execution.paper import PaperBroker
from kestrel.journal.fills import ExitRecorder
from kestrel.journal.journal import Journal, JournalListener
from kestrel.journal.results import ResultStore
from kestrel.rules.book import RuleBook
from kestrel.scanner.evaluation import Scope
from kestrel.scanner.exit_signals import ExitSignals
from kestrel.scanner.plan import unsound
from kestrel.scanner.scan import Scanner


class NoLessons:
    def pick(self, setup: Setup) -> Sequence[LessonText]:
        return ()


class PlaybookSetups:
    """The scanner, as the engine's source of setups."""

    def __init__(self, world: World, live: bool) -> None:
        self._scanner, self._live = Scanner(world.facts, world.market.history), live

    def setups(self, universe: Sequence[History], book: RuleBook, close: int) -> Sequence[Setup]:
        return self._scanner.setups(universe, book.scanned(self._live), close)


class SignalsAtCloses(Protocol):
    """Outside signals that wait for a candle's close, as in a backtest."""

    async def close_due(self, close: int) -> None: ...

    async def enter_due(self, close: int, book: RuleBook) -> None: ...


class TradingSession(JournalListener):
    def __init__(self, engine: Engine, journal: Journal, terms: PaperSettings) -> None:
        """Results are net of the fee and slippage in `terms`, in every mode."""
        self.engine, self.journal, self.broker = engine, journal, engine.broker
        self.world = world = engine.world
        costs = Costs.of(terms)
        self._exit_signals = ExitSignals(self._scope, journal.engine_state().last_cycle)
        store = ResultStore(journal.database)
        self.tracker = ResultTracker(world.market, store, costs, self._exit_signals)
        self.exits = ExitManager(world.clock, world.market, self.broker, journal, costs)
        self.alarms = AlarmWatch(world, engine.advisor, self.broker, journal)
        self.alarms_at_closes = False
        """Then `work` looks for alarms. Otherwise that is left to the caller."""
        self.signals: SignalsAtCloses | None = None
        self.decision_results: list[DecisionResult] = []
        """The results that the last call of `work` came to know."""
        self.candles_to = 0
        """The last close whose candles were fetched."""
        self._book: RuleBook | None = None
        setups = *self.tracker.setups, *map(journal.setup_of, journal.live_trades())
        self._depth = HistoryDepth(
            world.market, filter(None, setups), journal.engine_state().last_cycle
        )

    async def work(self, close: int, book: RuleBook) -> list[Decision]:
        await self.manage(close, book)
        return await self.decide(close, book)

    async def manage(self, close: int, book: RuleBook) -> None:
        """Bring candles and positions up to `close`. It asks no model, and so waits for none."""
        self.use(book)
        held = (trade.plan.symbol for trade in self.journal.live_trades())
        await self._depth.advance(close, book.playbooks, held, self.tracker.symbols)
        self.candles_to = close
        await self.exit(close, book)

    async def exit(self, close: int, book: RuleBook) -> None:
        """`manage`, where the market has its candles already."""
        await self.broker.reconcile()
        await self.exits.close_signalled(close, self._exit_signals)
        self.exits.at_close(close, book.exits)

    async def decide(self, close: int, book: RuleBook) -> list[Decision]:
        """Run the cycle of a close that was managed, then settle results."""
        self.decision_results = []
        if self.alarms_at_closes:
            await self.alarms.check_notes(book)
            await self.alarms.check_news(book)
        if self.signals:
            await self.signals.close_due(close)
        await self.broker.await_exits()
        decisions = await self.engine.cycle(close, book)
        if self.signals:
            await self.signals.enter_due(close, book)
        self.decision_results = self.tracker.advance(close)
        self.journal.save()
        return decisions

    def exit_has_held(self, setup: Setup) -> bool:
        """Whether its exit condition has held at a close whose candles have been fetched."""
        return any(at <= self.candles_to for at in self._exit_signals.first([setup]).values())

    def use(self, book: RuleBook) -> None:
        """Call it before any decision under `book`."""
        if book is self._book:
            return
        self.journal.use_book(book)
        self.tracker.exits = book.exits
        self._book = book

    async def exit_early(self, close: int, book: RuleBook) -> None:
        """While `manage` waits for the rest, judge each position whose own candle has come."""
        self.use(book)
        self.exits.at_close(close, book.exits)
        # With a memory of its own, so that `manage` judges afresh on the settled candles.
        signals = ExitSignals(self._scope, self.journal.engine_state().last_cycle)
        await self.exits.close_signalled_early(signals)

    def on_decision(self, decision: Decision, seq: int | None) -> None:
        self._depth.keep_for(decision.setup)
        # An approved setup has been followed since its escalation, and is scored once.
        if self._book and decision.approves is None and not unsound(decision.setup):
            close_by = decision.setup.close_by(self._book.limits.max_holding_hours)
            self.tracker.follow(decision, seq, close_by)

    def on_entry_settled(self, decision: Decision, seq: int) -> None:
        self.on_decision(decision, seq)

    def _scope(self) -> Scope:
        assert self._book is not None
        market = self.world.market
        return Scope(self._book.playbooks, market.universe(), self.world.facts, market.history)


def build_session(
    world: World,
    *,
    terms: PaperSettings,
    advisor: Advisor[RuleBook],
    journal: Journal,
    switch: KillSwitch,
    broker: Broker | None = None,
    transfers: Transfers | None = None,
    lessons: Lessons | None = None,
    source: SetupSource[RuleBook] | None = None,
    kind: type[Engine] = Engine,
    only_trades: bool = False,
) -> TradingSession:
    """Wire a session. With no `broker`, it trades on paper. `only_trades` follows no result."""
    engine = kind(
        world=world,
        advisor=advisor,
        broker=broker or PaperBroker(terms, world.clock, world.market, journal, switch),
        journal=journal,
        switch=switch,
        lessons=lessons or NoLessons(),
        source=source or PlaybookSetups(world, live=journal.mode == "live"),
        transfers=transfers,
    )
    session = TradingSession(engine, journal, terms)
    if not only_trades:
        journal.listeners += [session, ExitRecorder(journal.database, world.clock)]
    return session

"""The work of one candle close, and its wiring: the same in demo, replay and the daemon."""

from collections.abc import Sequence

from kestrel.context.candle_facts import LOOK_BACK
from kestrel.context.facts import Facts
from kestrel.context.news import RankedNews
from kestrel.context.recorded import RecordedContext
from kestrel.domain.context import LessonText, Note
from kestrel.domain.decision import Decision
from kestrel.domain.facts import FactSource
from kestrel.domain.fills import Costs
from kestrel.domain.market import History
from kestrel.domain.news import News
from kestrel.domain.paper import PaperSettings
from kestrel.domain.ports import (
    Advisor,
    Alerts,
    Broker,
    Clock,
    KillSwitch,
    Lessons,
    Market,
    Notes,
    Transfers,
)
from kestrel.domain.result import DecisionResult
from kestrel.domain.setup import Setup
from kestrel.domain.times import HOUR
from kestrel.engine.alarms import AlarmWatch
from kestrel.engine.cycle import Engine
from kestrel.engine.exits import ExitManager
from kestrel.engine.signals import SignalHandler, SignalInbox
from kestrel.execution.paper import PaperBroker
from kestrel.journal.journal import Journal, JournalListener
from kestrel.journal.results import ResultStore
from kestrel.rules.book import RuleBook
from kestrel.scanner.scan import Scanner
from kestrel.scorecard.results import PATIENCE, Follower


class NoContext:
    """Stands in for notes and lessons where there are none."""

    def active(self, symbol: str, time: int) -> Sequence[Note]:
        return ()

    def pick(self, setup: Setup) -> Sequence[LessonText]:
        return ()


class PlaybookSetups:
    """The scanner, as the engine's source of setups."""

    def __init__(self, facts: FactSource) -> None:
        self._scanner = Scanner(facts)

    def setups(self, universe: Sequence[History], book: RuleBook, close: int) -> Sequence[Setup]:
        return self._scanner.setups(universe, book.playbooks, close)


class TradingSession(JournalListener):
    def __init__(
        self, engine: Engine, journal: Journal, terms: PaperSettings | None = None
    ) -> None:
        """Results are net of the fee and slippage in `terms`, in every mode."""
        self.engine, self.journal = engine, journal
        costs = Costs.of(terms or PaperSettings())
        self.follower = Follower(engine.market, ResultStore(journal.database), costs)
        self.exits = ExitManager(engine.clock, engine.market, engine.broker, journal, costs)
        self.alarms = AlarmWatch(engine, journal)
        self.alarms_at_closes = False
        """Then `work` looks for alarms. Otherwise that is left to the caller."""
        self.decision_results: list[DecisionResult] = []
        """The results that the last call of `work` came to know."""
        self.candles_to = 0
        """The last close whose candles were fetched."""
        self._at_closes: SignalHandler | None = None
        self._book: RuleBook | None = None
        self._holding = self._window = 0
        journal.listeners.append(self)

    def accept_signals(self, inbox: SignalInbox, at_closes: bool) -> SignalHandler:
        """With `at_closes`, `work` acts on them. Without, that is left to the caller."""
        handler = SignalHandler(inbox, self.engine, self.journal, self.follower, at_closes)
        self._at_closes = handler if at_closes else None
        return handler

    async def work(self, close: int, book: RuleBook) -> list[Decision]:
        """Bring candles and positions up to `close`, run the cycle, then settle results."""
        engine = self.engine
        self.decision_results = []
        self.use(book)
        held = (trade.plan.symbol for trade in self.journal.live_trades())
        await engine.market.advance(close, self._window, {*held, *self.follower.symbols})
        self.candles_to = close
        await engine.broker.reconcile()
        self.exits.at_close(close, book.exits)
        if self.alarms_at_closes:
            await self.alarms.check_notes(book)
            await self.alarms.check_news(book)
        if self._at_closes:
            await self._at_closes.close_due(close)
        decisions = await engine.cycle(close, book)
        if self._at_closes:
            await self._at_closes.enter_due(close, book)
        self.settle(close)
        self.journal.save()
        return decisions

    def settle(self, close: int) -> None:
        self.decision_results = self.follower.advance(close)

    def use(self, book: RuleBook) -> None:
        """Call it before any decision under `book`."""
        if book is self._book:
            return
        self.journal.use_book(book)
        self.follower.exits = book.exits
        self._book, self._holding = book, book.limits.max_holding_hours * HOUR
        timeframe = self.engine.market.timeframe
        # A result is worked out from all of its setup's candles, so the window must hold them.
        lifetime = (self._holding + PATIENCE) // timeframe + 1
        self._window = max(book.playbooks.window(timeframe), lifetime, LOOK_BACK // timeframe)

    def on_decision(self, decision: Decision, seq: int | None) -> None:
        # An approved setup has been followed since its escalation, and is scored once.
        if decision.approves is None:
            self.follower.follow(decision, seq, decision.setup.time + self._holding)

    def on_entry_settled(self, decision: Decision, seq: int) -> None:
        self.on_decision(decision, seq)


def build_session(
    terms: PaperSettings,
    clock: Clock,
    market: Market,
    advisor: Advisor[RuleBook],
    journal: Journal,
    switch: KillSwitch,
    alerts: Alerts,
    *,
    broker: Broker | None = None,
    transfers: Transfers | None = None,
    notes: Notes | None = None,
    lessons: Lessons | None = None,
    facts: FactSource | None = None,
    news: News | None = None,
) -> TradingSession:
    """With no `broker`, it trades on paper."""
    broker = broker or PaperBroker(terms, clock, market, journal, switch)
    notes, lessons = notes or NoContext(), lessons or NoContext()
    parts = clock, market, advisor, broker, journal, switch, notes, lessons, alerts
    facts, news = facts or Facts(market, RecordedContext()), news or RankedNews(RecordedContext())
    engine = Engine(*parts, PlaybookSetups(facts), transfers, facts=facts, news=news)
    return TradingSession(engine, journal, terms)

"""The engine stepped through recorded candles, on paper, with a temporary journal."""

import asyncio
from bisect import bisect_left
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from kestrel.context.facts import Facts
from kestrel.context.news import RankedNews
from kestrel.context.recorded import RecordedContext, RecordedNotes
from kestrel.domain.decision import Decision
from kestrel.domain.engine_state import Performance
from kestrel.domain.errors import InputError
from kestrel.domain.fills import NEVER, PaperSettings
from kestrel.domain.market import History, Instrument, Series
from kestrel.domain.ports import Advisor, Alerts, Clock, Lessons, Notes, World
from kestrel.domain.result import DecisionResult, Result
from kestrel.domain.ruling import Question
from kestrel.domain.setup import Setup
from kestrel.domain.signal import SignalFile
from kestrel.domain.times import DAY, iso
from kestrel.domain.trade import Exit, Trade, TradeState
from kestrel.engine.alone import AloneEngine
from kestrel.engine.cycle import Engine
from kestrel.engine.session import TradingSession, build_session
from kestrel.engine.shadows import ShadowQuestions
from kestrel.execution.kill_switch import HaltSwitch
from kestrel.journal.database import Database, NoDatabase
from kestrel.journal.journal import Journal, JournalListener
from kestrel.market.recorded import RecordedMarket, SteppedClock
from kestrel.rules.account_state import track
from kestrel.rules.book import RuleBook
from kestrel.scanner.evaluation import Scope
from kestrel.scanner.playbooks import Playbooks
from kestrel.scanner.scan import by_close
from kestrel.scorecard.account import ClosedTrade, Curve
from kestrel.scorecard.scorecard import Trading
from kestrel.signals.handler import SignalHandler
from kestrel.signals.recorded import RecordedSignals
from kestrel.system.alerts import OnceAlerts

_CLOSES_UNHEARD = 500
"""Ctrl-C is only heard where the run waits, and the rubric never makes it."""

Learner = Callable[[Sequence[DecisionResult]], Awaitable[None]]
OnProgress = Callable[[int, int], None]
"""Told how many closes are done, and of how many."""


@dataclass(frozen=True, slots=True)
class Scan:
    """What some playbooks found in one period of a recording."""

    playbooks: Playbooks
    since: int
    until: int | None
    found: Mapping[int, Sequence[Setup]]

    def setups(self, universe: Sequence[History], book: RuleBook, close: int) -> Sequence[Setup]:
        return self.found.get(close, ())


@dataclass(frozen=True, slots=True)
class Recording:
    """The candles, funding and context read from a folder of data."""

    histories: Sequence[History]
    open_interest: Mapping[str, Series] = field(default_factory=dict)
    notes: Notes = field(default_factory=RecordedNotes)
    context: RecordedContext = field(default_factory=RecordedContext)
    coin_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    signals: SignalFile | None = None
    contracts: Mapping[str, Instrument] = field(default_factory=dict)
    _scans: list["Scan"] = field(default_factory=list, compare=False)

    def scan(self, playbooks: Playbooks, since: int, until: int | None) -> "Scan":
        """The last scan is kept, as a sweep's next trial mostly differs in other rules."""
        for scan in self._scans:
            if (scan.playbooks, scan.since, scan.until) == (playbooks, since, until):
                return scan
        world = self.until(until).world(SteppedClock(), PaperSettings())
        scope = Scope(playbooks, world.market.universe(), world.facts, world.market.history)
        self._scans[:] = [scan := Scan(playbooks, since, until, by_close(scope, since))]
        return scan

    def world(self, clock: Clock, terms: PaperSettings, alerts: Alerts | None = None) -> World:
        market = RecordedMarket(self.histories, clock, terms, self.contracts)
        return World(
            clock=clock,
            market=market,
            notes=self.notes,
            facts=Facts(market, self.context, self.open_interest),
            news=RankedNews(self.context, self.coin_names),
            alerts=alerts or OnceAlerts(),
        )

    def until(self, time: int | None) -> "Recording":
        """The recording without the candles that close after `time`."""
        if time is None:
            return self
        cut = [replace(h, candles=h.candles[: h.candles.closed_by(time)]) for h in self.histories]
        return replace(self, histories=cut)


@dataclass(frozen=True, slots=True)
class Period:
    """Decisions from `since` up to, not including, `until`. Earlier candles serve as warm-up."""

    since: int | None = None
    until: int | None = None

    def __post_init__(self) -> None:
        if self.since is not None and self.until is not None and self.since >= self.until:
            raise InputError(f"the period from {iso(self.since)} until {iso(self.until)} is empty")


@dataclass(frozen=True, slots=True)
class Halt:
    time: int
    reason: str
    lifted: int | None = None


class _Kept(JournalListener):
    """What the journal was given, so that scoring need not read it all back."""

    def __init__(self) -> None:
        self.decisions: dict[str, Decision] = {}
        self.results: dict[str, Result] = {}
        self.hours: list[Performance] = []
        self._seqs: dict[str, int] = {}
        self._closed: dict[str, Trade] = {}

    def on_decision(self, decision: Decision, seq: int | None) -> None:
        self.decisions[decision.id] = decision

    def on_entry_settled(self, decision: Decision, seq: int) -> None:
        self.decisions[decision.id], self._seqs[decision.id] = decision, seq

    def on_trade(self, before: Trade, after: Trade) -> None:
        if after.state is TradeState.CLOSED:
            self._closed[after.decision_id] = after

    def on_hour(self, performance: Performance) -> None:
        self.hours.append(performance)

    def add(self, ended: Sequence[DecisionResult]) -> None:
        for each in ended:
            self.results[each.result.decision_id] = each.result

    def trades(self) -> list[tuple[int, Decision, Trade]]:
        """The closed trades, each with its seq and its decision, in the order of seq."""
        seqs, closed = self._seqs, self._closed
        return [(seqs[key], self.decisions[key], closed[key]) for key in seqs if key in closed]

    def decided(self) -> list[tuple[Decision, Result | None]]:
        """Every decision by time, with its result."""
        keys = sorted(self.decisions, key=lambda key: (self.decisions[key].setup.time, key))
        return [(self.decisions[key], self.results.get(key)) for key in keys]


class Simulation:
    """Good for one run. Its `database` is the run's journal, to be closed by the caller."""

    def __init__(
        self,
        recording: Recording,
        terms: PaperSettings,
        book: RuleBook,
        period: Period,
        alone: bool = False,
        only_trades: bool = False,
    ) -> None:
        """`alone` trades every setup, and asks no advisor.

        `only_trades` is for the rubric alone. No setup is followed to its result, and the journal
        stays empty.
        """
        self.alone, self.period, self._only_trades = alone, period, only_trades
        self._terms, self.book = terms.model_copy(update={"fills": "next_open"}), book
        self._switch, self.clock = HaltSwitch(own=True), SteppedClock()
        self.recording = recording.until(period.until)
        self.world = self.recording.world(self.clock, self._terms)
        if only_trades:  # With no reader, a headline changes no trade.
            self.world = replace(self.world, news=RankedNews(RecordedContext()))
        self.closes = closes_in(recording.histories, book, period)
        scanner, *own = _ready_times(recording.histories, book.playbooks)
        ready = zip(book.playbooks.active, own, strict=True)
        self.late = {name: time for name, time in ready if time > max(scanner, period.since or 0)}
        """When each playbook can first fire, where that is after the period could begin."""
        all_late = self.late and self.late.keys() == book.playbooks.running.keys()
        if all_late and not recording.signals:
            self.closes = self.closes[bisect_left(self.closes[:-1], min(own)) :]
        span = self.closes[0] - self.world.market.timeframe, self.closes[-1]
        file, strategies = recording.signals, book.signals.strategies
        self.signals = RecordedSignals(file, strategies, *span) if file else None
        self._last_setup = NEVER
        """Signals alone are judged on their own days, unless the period says otherwise."""
        if self.signals and not book.playbooks.running:
            times = [receipt.received for receipt in self.signals.in_period()]
            since = min(times) // DAY * DAY if period.since is None else 0
            self.closes = self.closes[bisect_left(self.closes, since) :]
            self._last_setup = max(times) if period.until is None else NEVER
        self.scan = recording.scan(book.scanned(), self.closes[0], period.until)
        self.database = NoDatabase() if only_trades else Database(None)
        self.halts: list[Halt] = []
        self.shadow_questions: list[Question] = []
        self.kept = _Kept()

    async def run(
        self,
        advisor: Advisor[RuleBook],
        log: Path | None,
        progress: OnProgress | None = None,
        lessons: Lessons | None = None,
        learn: Learner | None = None,
        shadowed: bool = False,
    ) -> None:
        """Write the public log to `log`, which must not exist yet.

        Where it is `shadowed`, it leaves `shadow_questions`, each as it stood at its close.
        """
        journal = Journal(self.database, log, "replay", None, self.world.alerts)
        session = build_session(
            self.world,
            terms=self._terms,
            advisor=advisor,
            journal=journal,
            switch=self._switch,
            lessons=lessons,
            source=self.scan,
            kind=AloneEngine if self.alone else Engine,
            only_trades=self._only_trades,
        )
        # Nobody is here to read an alert, so none is worth a model's call.
        session.alarms_at_closes = self.book.exits.acts_on_alarms and not self.alone
        if self.signals:
            SignalHandler(self.signals, session, at_closes=True)
        questions = ShadowQuestions(session.engine)
        journal.listeners += [self.kept, questions] if shadowed else [self.kept]
        session.use(self.book)
        for at, close in enumerate(self.closes):
            spent = self.clock.time >= self._last_setup and not close % DAY
            if spent and not (session.tracker.setups or journal.live_trades()):
                self.closes, self.period = self.closes[:at], replace(self.period, until=close)
                break
            self.clock.time = close
            await session.exit(close, self.book)
            await session.decide(close, self.book)
            self._note_halt()
            self.kept.add(session.decision_results)
            if shadowed:
                self.shadow_questions += await questions.take(close + 1, self.book)
            if learn is not None and session.decision_results:
                # Between cycles: the clock stands still until the learner has had its say.
                await learn(session.decision_results)
            if not at % _CLOSES_UNHEARD:
                await asyncio.sleep(0)
            if progress is not None:
                progress(at + 1, len(self.closes))
        await self._wind_up(session)

    def close(self) -> None:
        self.database.close()

    def _note_halt(self) -> None:
        reason, halted = self._switch.reason(), self.halts and self.halts[-1].lifted is None
        if reason and not halted:
            self.halts.append(Halt(self.clock.time, reason))
        elif halted and not reason:
            self.halts[-1] = replace(self.halts[-1], lifted=self.clock.time)

    async def _wind_up(self, session: TradingSession) -> None:
        """Whatever is still open ends at the last price."""
        journal, broker, market = session.journal, session.broker, self.world.market
        last_open = max(int(h.candles.time[-1:].max(initial=0)) for h in market.universe())
        self.clock.time = end = min(last_open + market.timeframe, self.period.until or NEVER)
        for trade in journal.live_trades():
            await broker.close(trade.plan.symbol, Exit.END_OF_DATA)
        self.kept.add(session.tracker.finish(end))
        engine_state = journal.engine_state()
        last = track(engine_state.performance, await broker.account(), end)
        journal.save_state(replace(engine_state, performance=last))
        journal.flush()
        self._last = last

    def trading(self) -> Trading:
        """The trades and the account of the finished run."""
        trades = [ClosedTrade.of(each.setup, trade) for _, each, trade in self.kept.trades()]
        return Trading.of(trades, Curve.of([*self.kept.hours, self._last]))


def closes_in(
    histories: Sequence[History], book: RuleBook, period: Period, all_ready: bool = False
) -> list[int]:
    """The period's candle closes, from the first at which the scanner has enough to go on.

    A custom playbook that needs more history joins later, unless `all_ready` waits for it.
    """
    market = RecordedMarket(histories, SteppedClock(), PaperSettings())
    playbooks, timeframe = book.playbooks, market.timeframe
    playbooks.require_fit(timeframe)
    closes = market.closes()
    ready = _ready_times(histories, playbooks)
    closes = closes[bisect_left(closes, max(ready) if all_ready else ready[0]) :]
    stop = None if period.until is None else bisect_left(closes, period.until)
    if within := closes[bisect_left(closes, period.since or 0) : stop]:
        return within
    raise InputError(
        f"no candle closes in that period: after the scanner's warm-up, the data runs from "
        f"{iso(closes[0])} to {iso(closes[-1])}"
    )


def _ready_times(histories: Sequence[History], playbooks: Playbooks) -> list[int]:
    """When the scanner, and then each custom playbook, has enough history of some symbol.

    Raises InputError for one that never has.
    """
    timeframe, longest = histories[0].candles.timeframe, max(len(h.candles) for h in histories)

    def too_short(who: str, needed: int) -> InputError:
        return InputError(
            f"{who} needs {-(-needed // timeframe)} candles ({needed / DAY:.1f} days) to warm up, "
            f"and no symbol has more than {longest}: add earlier data"
        )

    if (count := playbooks.warm_up(timeframe)) > longest:
        raise too_short("the scanner", count * timeframe)
    warm = [history for history in histories if len(history.candles) >= count]
    ready = [min(history.candles.time.item(count - 1) for history in warm) + timeframe]
    if absent := playbooks.needs(timeframe).symbols - {history.symbol for history in histories}:
        raise InputError(
            f"a playbook reads {min(absent)}, and the data has no such candles: add them"
        )
    end = max(history.candles.time.item(-1) for history in histories) + timeframe
    for name, playbook in playbooks.active.items():
        needs = playbooks.least_history(playbook, timeframe)
        ends = ([h.longer.get(n, h.candles).time.item(0) + time for n, time in needs] for h in warm)
        ready.append(min(map(max, ends)))
        if ready[-1] > end:
            raise too_short(name, max(time for _, time in needs))
    return ready

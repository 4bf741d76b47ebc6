"""The engine stepped through recorded candles, on paper, with a temporary journal."""

import asyncio
from bisect import bisect_left
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from kestrel.backtest.quiet import QuietCloses
from kestrel.backtest.scan import Scan
from kestrel.backtest.signals import RecordedSignals
from kestrel.context.facts import Facts
from kestrel.context.news import RankedNews
from kestrel.context.recorded import RecordedContext
from kestrel.domain.decision import Decision
from kestrel.domain.engine_state import Performance
from kestrel.domain.errors import InputError
from kestrel.domain.market import History, Instrument, Series
from kestrel.domain.paper import PaperSettings
from kestrel.domain.ports import Advisor, Lessons, Notes
from kestrel.domain.result import DecisionResult, Result
from kestrel.domain.ruling import Question
from kestrel.domain.times import DAY, iso
from kestrel.domain.trade import Exit
from kestrel.engine.session import NoContext, TradingSession, build_session
from kestrel.engine.shadows import ShadowQuestions
from kestrel.execution.kill_switch import MemorySwitch
from kestrel.journal.database import Database
from kestrel.journal.journal import Journal, JournalListener
from kestrel.market.recorded import RecordedMarket, SteppedClock
from kestrel.rules.account_state import track
from kestrel.rules.book import RuleBook
from kestrel.signals.files import SignalFile
from kestrel.wiring.alerts import OnceAlerts

_CLOSES_UNHEARD = 500
"""Ctrl-C is only heard where the run waits, and the rubric never makes it."""

Learner = Callable[[Sequence[DecisionResult]], Awaitable[None]]
OnProgress = Callable[[int, int], None]
"""Told how many closes are done, and of how many."""


@dataclass(frozen=True, slots=True)
class Recording:
    """All that a folder of data says about the market."""

    histories: Sequence[History]
    open_interest: Mapping[str, Series] = field(default_factory=dict)
    notes: Notes | None = None
    context: RecordedContext = field(default_factory=RecordedContext)
    coin_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    signals: SignalFile | None = None
    contracts: Mapping[str, Instrument] = field(default_factory=dict)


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
    def __init__(self) -> None:
        self.decisions: dict[str, Decision] = {}
        self.results: dict[str, Result] = {}
        self.hours: list[Performance] = []

    def on_decision(self, decision: Decision, seq: int | None) -> None:
        self.decisions[decision.id] = decision

    def on_entry_settled(self, decision: Decision, seq: int) -> None:
        self.on_decision(decision, seq)

    def on_hour(self, performance: Performance) -> None:
        self.hours.append(performance)

    def add(self, ended: Sequence[DecisionResult]) -> None:
        for each in ended:
            self.results[each.result.decision_id] = each.result


class Simulation:
    """Good for one run. Its `database` is the run's journal, to be closed by the caller."""

    def __init__(
        self,
        recording: Recording,
        terms: PaperSettings,
        book: RuleBook,
        period: Period,
        *,
        closes: list[int] | None = None,
        database: Database | None = None,
    ) -> None:
        self._terms, self.book = terms.model_copy(update={"fills": "next_open"}), book
        self.notes, self.alerts = recording.notes or NoContext(), OnceAlerts(lambda message: None)
        self._switch, self.clock = MemorySwitch(), SteppedClock()
        histories = histories_until(recording.histories, period.until)
        self.market = RecordedMarket(
            histories, self.clock, self._terms, recording.open_interest, recording.contracts
        )
        self.facts = Facts(self.market, recording.context, recording.open_interest)
        self.news = RankedNews(recording.context, recording.coin_names)
        self.closes = closes or closes_in(recording.histories, book, period)
        self._end = self.market.timeframe + max(
            int(h.candles.time[-1:].max(initial=0)) for h in histories
        )
        self.halts: list[Halt] = []
        span = self.closes[0] - self.market.timeframe, self.closes[-1]
        file, strategies = recording.signals, book.signals.strategies
        self.signals = RecordedSignals(file, strategies, *span) if file else None
        self.database = database or Database(None)
        self.database.resumable = False
        self.shadow_questions: list[Question] = []
        self.every_close = False
        """Work the quiet closes too, as the daemon does. It must change no figure."""
        self._kept = _Kept()

    async def run(
        self,
        advisor: Advisor[RuleBook],
        log: Path | None,
        progress: OnProgress | None = None,
        lessons: Lessons | None = None,
        learn: Learner | None = None,
        shadowed: bool = False,
    ) -> None:
        """Writes the public log to `log`, which must not exist yet.

        Where it is `shadowed`, it leaves `shadow_questions`, each as it stood at its close.
        """
        session = self._open_session(advisor, log, lessons)
        questions = ShadowQuestions(session.engine)
        if shadowed:
            session.journal.listeners.append(questions)
        session.journal.listeners.append(self._kept)
        scan = Scan(self.market, self.facts, self.book.playbooks, self.closes)
        journal, session.engine.source = session.journal, scan
        quiet, due = QuietCloses(scan, self.book, session.engine.broker, recorded=True), 0
        for at, close in enumerate(self.closes):
            self._step_to(close)
            if at < due:
                session.settle(close)
                state = journal.engine_state()
                if reading := quiet.reading(close, state.performance):
                    journal.save_state(state.measured(reading, None))
            else:
                await session.work(close, self.book)
                if not (self.every_close or self.signals):
                    due = quiet.next_after(at, journal.engine_state(), journal.live_trades())
                if shadowed:
                    self.shadow_questions += await questions.take(close + 1, self.book)
            if session.decision_results:
                self._kept.add(session.decision_results)
            if learn is not None and session.decision_results:
                # Between cycles: the clock stands still until the learner has had its say.
                await learn(session.decision_results)
            if not at % _CLOSES_UNHEARD:
                await asyncio.sleep(0)
            if progress is not None:
                progress(at + 1, len(self.closes))
        await self._wind_up(session)

    def decided(self) -> list[tuple[Decision, Result | None]]:
        """As the journal has them, without the time that reading it back takes."""
        kept = self._kept
        keys = sorted(kept.decisions, key=lambda key: (kept.decisions[key].setup.time, key))
        return [(kept.decisions[key], kept.results.get(key)) for key in keys]

    @property
    def hours(self) -> Sequence[Performance]:
        """Likewise."""
        return self._kept.hours

    def close(self) -> None:
        self.database.close()

    def _open_session(
        self, advisor: Advisor[RuleBook], log: Path | None, lessons: Lessons | None
    ) -> TradingSession:
        journal = Journal(self.database, log, "replay", None, self.alerts)
        edges = self.clock, self.market, advisor, journal, self._switch, self.alerts
        session = build_session(
            self._terms, *edges, notes=self.notes, lessons=lessons, facts=self.facts, news=self.news
        )
        # Nobody is here to read an alert, so none is worth a model's call.
        session.alarms_at_closes = self.book.exits.acts_on_alarms
        if self.signals:
            session.accept_signals(self.signals, at_closes=True)
        return session

    def _step_to(self, close: int) -> None:
        """No operator is here to lift a drawdown halt, so the next UTC day does."""
        self._note_halt()
        if self._halted and close // DAY != self.clock.time // DAY:
            self._switch.resume()
            self.halts[-1] = replace(self.halts[-1], lifted=close)
        self.clock.time = close

    def _note_halt(self) -> None:
        reason = self._switch.reason()
        if reason is not None and not self._halted:
            self.halts.append(Halt(self.clock.time, reason))

    @property
    def _halted(self) -> bool:
        return bool(self.halts) and self.halts[-1].lifted is None

    async def _wind_up(self, session: TradingSession) -> None:
        """Whatever is still open ends at the last price."""
        journal, broker = session.journal, session.engine.broker
        self._note_halt()
        self.clock.time = self._end
        for trade in journal.live_trades():
            await broker.close(trade.plan.symbol, Exit.END_OF_DATA)
        self._kept.add(session.follower.finish(self._end))
        engine_state = journal.engine_state()
        last = track(engine_state.performance, await broker.account(), self._end)
        journal.save_state(replace(engine_state, performance=last))
        journal.flush()


def closes_in(
    histories: Sequence[History], book: RuleBook, period: Period, all_ready: bool = False
) -> list[int]:
    """The period's candle closes, from the first at which the scanner has enough to go on.

    A custom playbook that needs more history joins later, unless `all_ready` waits for it.
    """
    market = RecordedMarket(histories, SteppedClock(), PaperSettings())
    playbooks, timeframe = book.playbooks, market.timeframe
    playbooks.require_history(timeframe, max(len(history.candles) for history in histories))
    window = playbooks.window(timeframe) if all_ready else playbooks.warm_up(timeframe)
    ready = [h.candles.time.item(window - 1) for h in histories if len(h.candles) >= window]
    closes = market.closes()
    closes = closes[bisect_left(closes, min(ready) + timeframe) :]
    stop = None if period.until is None else bisect_left(closes, period.until)
    if within := closes[bisect_left(closes, period.since or 0) : stop]:
        return within
    raise InputError(
        f"no candle closes in that period: after the scanner's warm-up, the data runs from "
        f"{iso(closes[0])} to {iso(closes[-1])}"
    )


def histories_until(histories: Sequence[History], until: int | None) -> Sequence[History]:
    if until is None:
        return histories
    return [replace(h, candles=h.candles[: h.candles.closed_by(until)]) for h in histories]

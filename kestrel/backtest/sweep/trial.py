"""One trial of a sweep: replay's engine and broker, without the work that no figure needs.

It keeps no log, follows no setup to its result, and takes the scan from an earlier trial.
"""

import asyncio
import hashlib
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sqlmodel import SQLModel

from kestrel.advisor.rubric import RubricAdvisor
from kestrel.advisor.settings import Language
from kestrel.backtest.instant import instant_tasks
from kestrel.backtest.quiet import QuietCloses
from kestrel.backtest.simulation import Period, Recording, Simulation
from kestrel.backtest.sweep.scan import SharedScan
from kestrel.domain.decision import Decision
from kestrel.domain.engine_state import Performance
from kestrel.domain.paper import PaperSettings
from kestrel.domain.ruling import Action, Advice, Question
from kestrel.domain.setup import Setup
from kestrel.domain.times import DAY
from kestrel.domain.trade import Trade, TradeState
from kestrel.journal.database import Database
from kestrel.journal.journal import JournalListener
from kestrel.journal.tables import PerformanceRow
from kestrel.rules.book import RuleBook
from kestrel.scorecard.account import Curve, takings, trade_r
from kestrel.scorecard.intervals import Bootstrap, Estimate

NOISE_VETOES = 0.02
_SCANS_KEPT = 2
"""One for each period: trials come grouped by their playbooks."""


@dataclass(frozen=True, slots=True)
class Ground:
    """What all trials share. It is sent to each worker once, and `scans` fills up there."""

    recording: Recording
    terms: PaperSettings
    language: Language
    scans: list[SharedScan] = field(default_factory=list)

    def scan_for(self, book: RuleBook, period: Period) -> SharedScan:
        for scan in tuple(self.scans):
            if scan.period == period and scan.playbooks == book.playbooks:
                return scan
        scan = SharedScan(self.recording, book, period)
        self.scans[:] = [*self.scans, scan][-_SCANS_KEPT:]
        return scan


@dataclass(frozen=True, slots=True)
class Trial:
    book: RuleBook
    period: Period
    noise: int | None = None
    """With this seed, a few approvals are vetoed at random."""


@dataclass(frozen=True, slots=True)
class Figures:
    return_pct: float
    max_drawdown_pct: float
    trades: int
    halts: int
    mean_r: Estimate
    by_day: tuple[float, ...]
    """What each UTC day added to `return_pct`."""


def run_trial(ground: Ground, trial: Trial) -> Figures:
    scan = ground.scan_for(trial.book, trial.period)
    with closing(_Run(ground, trial, scan)) as run:
        curve = asyncio.run(run.through(_Rubric(ground.language, scan, trial)))
        closed = [(run.setups[key], run.closed[key]) for key in run.setups if key in run.closed]
        return figures_of(curve, closed, len(run.halts))


def figures_of(curve: Curve, closed: Sequence[tuple[Setup, Trade]], halts: int) -> Figures:
    account = takings(curve, [trade for _, trade in closed])
    days = Bootstrap(np.array([setup.time // DAY for setup, _ in closed], np.int64))
    r = np.array([float(trade_r(setup, trade)) for setup, trade in closed])
    mean_r = days.mean(r, np.ones(len(r), np.bool_)).estimate()
    ends = curve.growth[np.diff((curve.time - 1) // DAY, append=-1) != 0]
    by_day = tuple((100 * np.diff(ends, prepend=curve.growth[0])).round(4).tolist())
    totals = account.return_pct, account.max_drawdown_pct, account.trades
    return Figures(*totals, halts, mean_r, by_day)


class _Rubric:
    def __init__(self, language: Language, scan: SharedScan, trial: Trial) -> None:
        self._advisor, self._noise = RubricAdvisor(language, every_brief=False), trial.noise
        self._known = scan.advice_under(trial.book.rubric)

    async def rule(self, question: Question, book: RuleBook) -> Advice:
        key = question.setup.id
        if (advice := self._known.get(key)) is None:
            advice = self._known[key] = await self._advisor.rule(question, book)
        ruling = advice.ruling
        if self._noise is None or ruling is None or ruling.action is not Action.PROCEED:
            return advice
        draw = hashlib.sha256(f"{self._noise} {key}".encode()).digest()[:4]
        if int.from_bytes(draw) >= NOISE_VETOES * 2**32:
            return advice
        return replace(advice, ruling=replace(ruling, action=Action.VETO))


class _Unwritten(Database):
    """Keeps only the account's hourly readings."""

    def __init__(self) -> None:
        super().__init__(None)
        self.readings: dict[int, Performance] = {}

    def stage(self, table: type[SQLModel], key: Any, /, **row: Any) -> None:
        if table is PerformanceRow:
            self.readings[key] = row["body"]


class _Run(Simulation, JournalListener):
    def __init__(self, ground: Ground, trial: Trial, scan: SharedScan) -> None:
        self._scan, self._unwritten = scan, _Unwritten()
        setting = ground.recording, ground.terms, trial.book, trial.period
        super().__init__(*setting, closes=scan.closes, database=self._unwritten)
        self.facts = scan.facts
        self.setups: dict[str, Setup] = {}
        self.closed: dict[str, Trade] = {}

    async def through(self, advisor: _Rubric) -> Curve:
        session = self._open_session(advisor, None, None)
        journal, session.engine.source = session.journal, self._scan
        # In the session's place, so that no setup is followed.
        journal.listeners[:] = [self]
        quiet, at = QuietCloses(self._scan, self.book, session.engine.broker, False), 0
        with instant_tasks():
            while at < len(self.closes):
                self._step_to(self.closes[at])
                await session.work(self.closes[at], self.book)
                self._note_halt()
                at = quiet.next_after(at, journal.engine_state(), journal.live_trades())
        await self._wind_up(session)
        return quiet.curve(self._unwritten.readings, journal.engine_state().performance)

    def on_entry_settled(self, decision: Decision, seq: int) -> None:
        self.setups[decision.id] = decision.setup

    def on_trade(self, before: Trade, after: Trade) -> None:
        if after.state is TradeState.CLOSED:
            self.closed[after.decision_id] = after

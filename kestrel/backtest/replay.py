"""Replay: the engine over candle files. In the home it only keeps what the model answered."""

import asyncio
import json
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from kestrel.advisor.rubric import RubricAdvisor
from kestrel.advisor.settings import AdvisorSettings
from kestrel.backtest import outputs
from kestrel.backtest.caveats import caveats, halted
from kestrel.backtest.outputs import circumstances
from kestrel.backtest.playbook_trial import with_only
from kestrel.backtest.simulation import OnProgress, Period, Recording, Simulation
from kestrel.backtest.strategies import compare_strategies
from kestrel.config.home import Home
from kestrel.config.rule_files import load_rule_book
from kestrel.config.settings import Settings, load_settings
from kestrel.context.coins import CoinFinder
from kestrel.context.files import read_context, read_listing, read_notes, read_open_interest
from kestrel.context.recorded import RecordedNotes
from kestrel.domain.errors import InputError
from kestrel.domain.setup import Setup
from kestrel.domain.signal import SignalFile
from kestrel.domain.text import counted
from kestrel.domain.times import HOUR, parse_span, parse_time
from kestrel.engine.shadows import ask_recorded
from kestrel.journal.candles import pack_candles
from kestrel.market.contracts import read_contracts
from kestrel.market.folder import read_data
from kestrel.reports.scorecard import REPLAY_CANDLES, REPLAY_JOURNAL, cutoffs_of, scorecard_of
from kestrel.reports.scores import keep_scores
from kestrel.rules.book import RuleBook
from kestrel.rules.limits import Limits
from kestrel.rules.warnings import warning_lines
from kestrel.scorecard import tables
from kestrel.scorecard.alone import OTHER
from kestrel.scorecard.report.page import report_html
from kestrel.scorecard.scorecard import Scorecard, Trading
from kestrel.scorecard.tables import Table
from kestrel.scorecard.trades import buy_and_hold
from kestrel.signals.files import read_signal_file
from kestrel.signals.recorded import with_plans
from kestrel.wiring.advisor import (
    open_learning,
    open_replay_advisor,
    open_shadows,
    run_budget,
    stable_by_environment,
)

INCOMPLETE = "incomplete"


@dataclass(frozen=True, slots=True)
class Options:
    period: Period
    timeframe: int | None = None
    max_calls: int = 5000
    stable: bool = False
    frozen_only: bool = False
    lessons: bool = True
    context: Path | None = None
    signals: Path | None = None
    with_playbooks: bool = False
    """Beside the signals. Without signals they always run."""
    alone: bool = False
    playbook: str | None = None
    """The one playbook, or strategy of the signals, to run."""
    resume_after: str | None = None
    """A length of time, or `never`, in place of the limit `resume_after_hours`."""

    @property
    def call_limits(self) -> tuple[int, bool, bool]:
        return self.max_calls, self.stable, self.frozen_only


# Python 3.11's asyncio.run spells out what it returns, which for this would take a while.
@dataclass(frozen=True, slots=True, repr=False)
class Replayed:
    folder: Path
    """Where the files went."""
    summary: dict[str, Any]
    scorecard: Scorecard
    strategies: Sequence[Table]


def replay(
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    home: str | os.PathLike[str] | None = None,
    since: str | None = None,
    until: str | None = None,
    timeframe: str | None = None,
    max_calls: int = 5000,
    stable: bool = False,
    frozen_only: bool = False,
    lessons: bool = True,
    context: str | os.PathLike[str] | None = None,
    signals: str | os.PathLike[str] | None = None,
    with_playbooks: bool = False,
    alone: bool = False,
    playbook: str | None = None,
    resume_after: str | None = None,
) -> dict[str, Any]:
    """Do what `kestrel replay` does, and return the contents of its summary.json.

    Raises InputError for bad input, and another KestrelError where the model could not be asked.
    It runs an event loop of its own: from async code, call it with `asyncio.to_thread`.
    """
    span = None if timeframe is None else parse_span(timeframe)
    options = Options(period_of(since, until), span, max_calls, stable, frozen_only, lessons)
    options = replace(options, context=None if context is None else Path(context))
    options = replace(options, alone=alone, playbook=playbook, resume_after=resume_after)
    if signals is not None:
        options = replace(options, signals=Path(signals), with_playbooks=with_playbooks)
    place = Home.find(None if home is None else Path(home))
    return asyncio.run(run_replay(place, Path(data), Path(out), options)).summary


def period_of(since: str | None, until: str | None) -> Period:
    return Period(*(None if text is None else parse_time(text) for text in (since, until)))


def resuming(book: RuleBook, after: str | None) -> RuleBook:
    """The rule book with `after`, if given, as its `resume_after_hours`."""
    if after is None:
        return book
    hours = None if after.strip().lower() == "never" else parse_span(after) / HOUR
    try:
        limits = Limits.model_validate(dict(book.limits) | {"resume_after_hours": hours})
    except ValidationError:
        raise InputError(f"--resume-after takes from 1m to 4000d, or never: not {after}") from None
    return book.model_copy(update={"limits": limits})


def read_recording(
    data: Path,
    timeframe: int | None,
    context: Path | None = None,
    coin_names: Mapping[str, Sequence[str]] | None = None,
) -> tuple[Recording, list[str]]:
    """Read the data, with a sentence for each flaw in it. Notes count from both folders."""
    if context is not None and not context.is_dir():
        raise InputError(f"{context} is not a folder: give --context the one that holds news.csv")
    found = read_data(data, timeframe)
    names = read_listing(context or data, coin_names)
    finder = CoinFinder((history.symbol for history in found.histories), names)
    seen = read_context(context or data, finder, required=context is not None)
    notes = {
        note: None for folder in (data, context) if folder for note in read_notes(folder).notes
    }
    since = min(history.candles.time.item(0) for history in found.histories)
    until = max(history.candles.time.item(-1) for history in found.histories)
    flaws = [*found.flaws, *seen.unused(since, until + found.histories[0].candles.timeframe)]
    parts = found.histories, read_open_interest(data), RecordedNotes(notes), seen, names
    return Recording(*parts, contracts=read_contracts(data)), flaws


def prepare(
    home: Home, data: Path, options: Options
) -> tuple[Settings, RuleBook, Recording, list[str], Options]:
    """Read a replay's inputs. Returns them with the data's flaws and the options that apply."""
    settings, book = load_settings(home), load_rule_book(home.rules)
    options = replace(options, stable=options.stable or stable_by_environment())
    recording, flaws = read_inputs(data, options, settings)
    book, file = chosen(book, recording.signals, options)
    if options.alone:
        settings = settings.model_copy(update={"advisor": AdvisorSettings(), "shadows": {}})
    return settings, book, replace(recording, signals=file), flaws, options


def chosen(
    book: RuleBook, file: SignalFile | None, options: Options
) -> tuple[RuleBook, SignalFile | None]:
    """The rules and the signals that the options ask for."""
    book = resuming(book, options.resume_after)
    own = [s for s in file.signals if s.strategy == options.playbook] if file else []
    if file and own:
        file = replace(file, signals=own)
    elif options.playbook is not None:
        book, file = with_only(book, options.playbook), None
    if file:
        return with_plans(book, file, options.with_playbooks and not own)
    if not book.scanned().running:
        raise InputError(
            "no playbook is on, as the examples give way to your own strategies: "
            "give --signals FILE, or --playbook NAME"
        )
    return book, None


def read_inputs(data: Path, options: Options, settings: Settings) -> tuple[Recording, list[str]]:
    """The recording with its signals, and a sentence for each flaw."""
    names = settings.context.names
    recording, flaws = read_recording(data, options.timeframe, options.context, names)
    file = read_signal_file(options.signals, recording.histories) if options.signals else None
    return replace(recording, signals=file), flaws


async def run_replay(
    home: Home,
    data: Path,
    out: Path,
    options: Options,
    say: Callable[[str], None] = lambda message: None,
    progress: OnProgress | None = None,
) -> Replayed:
    settings, book, recording, flaws, options = prepare(home, data, options)
    with (
        closing(
            Simulation(recording, settings.paper, book, options.period, options.alone)
        ) as simulation,
        tempfile.TemporaryDirectory(prefix="kestrel-replay-") as scratch,
    ):
        outputs.claim(out, data, home, options.signals)
        for flaw in (*flaws, *warning_lines(book)):
            say(flaw)
        log = Path(scratch, outputs.LOG)
        missing = await _simulate(simulation, log, home, settings, options, say, progress)
        if settings.shadows:
            await _ask_shadows(simulation, settings, home, options, say)
        card = await _score(Path(scratch), simulation, settings)
        summary = card.as_json() | circumstances(simulation, flaws, missing)
        summary |= {"rules_hash": book.hash, "stable": options.stable}
        summary["context"] = recording.context.counts
        summary["caveats"] = list(caveats(summary, settings.advisor, simulation))
        strategies = _add_signals(Path(scratch), simulation, summary, card)
        _write(Path(scratch), simulation, summary, card, strategies)
        folder = out / INCOMPLETE if missing else out
        # A Ctrl-C is only heard at an await, and must be heard before anything is replaced.
        await asyncio.sleep(0)
        outputs.deliver(Path(scratch), folder)
    return Replayed(folder, summary, card, strategies)


async def _simulate(
    simulation: Simulation,
    log: Path,
    home: Home,
    settings: Settings,
    options: Options,
    say: Callable[[str], None],
    progress: OnProgress | None,
) -> list[tuple[Setup, str]]:
    """Returns what `frozen_only` found missing."""
    shadowed, asked = bool(settings.shadows), (settings.advisor, home, *options.call_limits)
    async with open_replay_advisor(*asked, settings.reader, every_brief=False) as advisor:
        if advisor.sampler is None:
            await simulation.run(advisor, log, progress, shadowed=shadowed)
            return []
        # This loads HTTP, which a replay under the rubric can do without.
        from kestrel.backtest.model_calls import StrictModel, most_rulings, upper_bound_line

        database, world = simulation.database, simulation.world
        learning = open_learning(settings, advisor, database, world) if options.lessons else None
        if not options.frozen_only:
            rulings = most_rulings(simulation)
            samples = 1 if options.stable else settings.advisor.samples
            if settings.advisor.provider != "rubric":
                say(upper_bound_line(rulings, samples, learning is not None, options.max_calls))
            if simulation.recording.context.counts["headlines"]:
                say("Each headline that concerns a setup takes one call, and an alarm a few more.")
        model = StrictModel(advisor, learning, options.frozen_only)
        library = learning.library if learning else None
        await simulation.run(model, log, progress, library, model.learn, shadowed)
    say(f"This run made {counted(advisor.spent.calls, 'call')}.")
    return model.missing


async def _ask_shadows(
    simulation: Simulation,
    settings: Settings,
    home: Home,
    options: Options,
    say: Callable[[str], None],
) -> None:
    """Each shadow has `max_calls` to itself."""
    (max_calls, stable, frozen_only), questions = options.call_limits, simulation.shadow_questions
    say(
        f"Asking {counted(len(settings.shadows), 'shadow')} about "
        f"{counted(len(questions), 'setup')}, within "
        f"{counted(0 if frozen_only else max_calls, 'call')} each. Frozen answers are free."
    )
    opening = open_shadows(settings, home, lambda *_: run_budget(max_calls), stable, frozen_only)
    book, database = simulation.book, simulation.database
    async with opening as shadows, asyncio.TaskGroup() as asking:
        for shadow in shadows:
            asking.create_task(ask_recorded(shadow, questions, book, database))
    for shadow in shadows:
        say(f"The shadow {shadow.name} made {counted(shadow.budget.spent.calls, 'call')}.")


async def _score(folder: Path, simulation: Simulation, settings: Settings) -> Scorecard:
    """Score the run and write its CSV files."""
    database, decided, alone = simulation.database, simulation.kept.decided(), simulation.alone
    (folder / outputs.SETUPS).write_bytes(outputs.setups_csv(decided))
    (folder / outputs.TRADES).write_bytes(outputs.trades_csv(simulation.kept.trades()))
    keep_scores(database, decided, simulation.book)
    beside = None if alone else await _alone(simulation, settings)
    card = scorecard_of(database, 0, cutoffs_of(settings), simulation.kept.hours, beside)
    markets = (history.candles for history in simulation.recording.histories)
    held = buy_and_hold(markets, card.advised.curve.time)
    card = replace(card, buy_and_hold=held, stopped=list(halted(simulation.halts)))
    return replace(card, alone=None, difference={OTHER: {"setups": 0, "r": 0.0}}) if alone else card


async def _alone(advised: Simulation, settings: Settings) -> Trading:
    """Trade the same period as `--alone` does, with no log and no results."""
    setting = advised.recording, settings.paper, advised.book, advised.period
    with closing(Simulation(*setting, alone=True, only_trades=True)) as run:
        await run.run(RubricAdvisor(), log=None)
        return run.trading()


def _add_signals(
    folder: Path, simulation: Simulation, summary: dict[str, Any], card: Scorecard
) -> list[Table]:
    if (signals := simulation.signals) is None:
        return []
    strategies = compare_strategies(signals, simulation.kept.decided(), card.advised.trades)
    summary["signals"] = signals.summary() | {"strategies": strategies}
    summary["caveats"] += signals.caveats()
    (folder / outputs.SIGNALS).write_bytes(outputs.signals_csv(signals.receipts))
    return list(tables.signals(strategies))


def _write(
    folder: Path,
    simulation: Simulation,
    summary: dict[str, Any],
    card: Scorecard,
    strategies: Sequence[Table],
) -> None:
    # What every question had besides its decision's fields, for `explain` to write its brief.
    market, names = simulation.world.market, simulation.recording.coin_names
    asked = {"universe": summary["symbols"], "coin_names": names, "timeframe": market.timeframe}
    simulation.database.set_property("market", json.dumps(asked))
    simulation.database.save_as(folder / REPLAY_JOURNAL)
    charted = {decision.setup.symbol for decision in simulation.kept.decisions.values()}
    histories = market.universe()
    pack_candles(
        folder / REPLAY_CANDLES, {h.symbol: h.candles for h in histories if h.symbol in charted}
    )
    text = json.dumps(summary, indent=2, ensure_ascii=False)
    (folder / outputs.SUMMARY).write_text(text + "\n", encoding="utf-8")
    page = report_html(card, "Backtest", [*summary["caveats"], *summary["data_flaws"]], strategies)
    (folder / outputs.REPORT).write_text(page, encoding="utf-8")

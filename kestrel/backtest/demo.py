"""The demo: the daemon's session on a fast clock, with made-up news and a temporary home."""

from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import closing

from kestrel.advisor.rubric import LABEL, rubric_ruling
from kestrel.backtest.simulation import Recording
from kestrel.config.home import Home
from kestrel.config.settings import Settings
from kestrel.context.coins import CoinFinder
from kestrel.context.news import make_headline
from kestrel.context.recorded import RecordedContext, RecordedNotes
from kestrel.domain.context import Headline, Note, make_note
from kestrel.domain.decision import Decision
from kestrel.domain.errors import InputError, KestrelError
from kestrel.domain.facts import CalendarEntry, Event, FactValue, kind_of, make_fact
from kestrel.domain.market import History
from kestrel.domain.ruling import Cause, Outcome, Question
from kestrel.domain.text import one_line
from kestrel.domain.times import DAY, HOUR, span_text
from kestrel.engine.session import build_session
from kestrel.execution.kill_switch import HaltSwitch
from kestrel.journal.context import JournalContext
from kestrel.journal.database import Database
from kestrel.journal.notes import JournalNotes
from kestrel.market.recorded import RecordedMarket, SteppedClock
from kestrel.market.synthetic import START, synthetic_market
from kestrel.reports.charts import ChartCandles
from kestrel.rules.book import RuleBook
from kestrel.rules.judge import judge_setup
from kestrel.rules.rubric import Fact
from kestrel.system.alerts import OnceAlerts
from kestrel.wiring.advisor import open_replay_advisor
from kestrel.wiring.journal import home_journal

# Picked because these few days show every rule at work, and for no result.
_SEED, _DAYS = 28, 14
MOST_DECISIONS = 55
"""Candle files may hold years: the demo ends with the cycle that brings this many."""
_SOURCE = "Demo Wire"
# Each begins so many days and hours into the synthetic market.
_HEADLINES = (
    (8, 9, "Traders cut their bets before the Fed's rate decision"),
    (9, 6, "Five years on: what the $ECHO hack taught its developers"),
    (10, 17, "$ALPHA halts as attacker drains $90 million from its main chain"),
    (11, 7, "$DELTA 官方辟谣：主网未遭攻击，资金安全"),
    (13, 10, "Large payments firm starts to settle in $FOXTROT"),
)
_FACTS = (
    (0, 0, "stablecoin_change", 0.1, None, 13 * DAY),
    (13, 0, "stablecoin_change", 1.2, None, DAY),
    (13, 12, "top_trader_change", 8.5, "FOXTROT", 3 * HOUR),
    (0, 0, "fear_greed", 34, None, 11 * DAY),
    (11, 0, "fear_greed", 68, None, 3 * DAY),
)


def demo_market() -> list[History]:
    return synthetic_market(_DAYS, _SEED)


def require_warm_up(histories: Sequence[History], book: RuleBook) -> None:
    timeframe = histories[0].candles.timeframe
    book.playbooks.require_fit(timeframe)
    needed, longest = book.playbooks.warm_up(timeframe), max(len(h.candles) for h in histories)
    if longest <= needed:
        raise InputError(
            f"the scanner needs over {needed} candles of {span_text(timeframe)} to start, "
            f"and the longest symbol has {longest}: give it longer files"
        )


async def run_demo(
    home: Home,
    settings: Settings,
    book: RuleBook,
    histories: Sequence[History],
    max_calls: int,
    tell: Callable[[str], None],
    synthetic: bool,
) -> AsyncGenerator[Decision, None]:
    """Yields each decision that was put to the advisor, once it is in the public log."""
    home.prepare()
    terms = settings.paper.model_copy(update={"fills": "next_open"})
    recording = synthetic_recording(histories) if synthetic else Recording(histories)
    clock, shown = SteppedClock(), 0
    world = recording.world(clock, terms, OnceAlerts(tell))
    with closing(Database(home.journal)) as database:
        database.skip_syncing()
        journal = home_journal(home, database, "demo", world.alerts)
        opening = open_replay_advisor(settings.advisor, home, max_calls, reader=settings.reader)
        async with opening as advisor:
            session = build_session(
                world, terms=terms, advisor=advisor, journal=journal, switch=HaltSwitch(own=True)
            )
            charts = ChartCandles(home.candles, session)
            market = RecordedMarket(histories, clock, terms)
            for clock.time in market.closes()[book.playbooks.warm_up(market.timeframe) - 1 :]:
                decisions = await session.work(clock.time, book)
                if synthetic:
                    show_context(database, histories, clock.time - market.timeframe, clock.time)
                if decisions or clock.time % (4 * HOUR) == 0:
                    await charts.save()
                for decision in decisions:
                    if decision.advice is None:
                        continue
                    if decision.advice.cause is Cause.UNREACHABLE:
                        raise _dead_model(decision.advice.detail)
                    if decision.advice.cause is Cause.BUDGET:
                        tell(f"The budget of {max_calls} calls is spent. --max-calls raises it.")
                        return
                    journal.flush()
                    shown += 1
                    yield decision
                if shown >= MOST_DECISIONS:
                    tell("The demo stops here. `kestrel replay` runs candle files to their end.")
                    return


def _dead_model(detail: str) -> KestrelError:
    return KestrelError(
        f"The model gave no answer: {one_line(detail)}\n"
        "Check that it is running, and advisor.base_url, advisor.model and the key.\n"
        "Or watch without it: KESTREL_ADVISOR__PROVIDER=rubric kestrel demo"
    )


def synthetic_recording(histories: Sequence[History]) -> Recording:
    calendar = [CalendarEntry(Event(_at(9, 20), "Fed rate decision"))]
    seen = RecordedContext(_facts(), _headlines(histories, 0, _at(365, 0)), calendar)
    return Recording(histories, notes=RecordedNotes([_note()]), context=seen)


def show_context(database: Database, histories: Sequence[History], since: int, until: int) -> None:
    """Puts what has come between the two into the journal, where the console looks for it."""
    context = JournalContext(database)
    context.add_facts(fact for fact in _facts() if fact.time <= until < fact.expires)
    for headline in _headlines(histories, since, until):
        context.add_headlines([headline])
    if since < (note := _note()).received <= until:
        JournalNotes(database).add(note)


def _facts() -> Iterator[FactValue]:
    for day, hour, name, value, coin, life in _FACTS:
        yield make_fact(_at(day, hour), name, value, coin, _SOURCE, life)


def _headlines(histories: Sequence[History], since: int, until: int) -> Iterator[Headline]:
    for day, hour, title in _HEADLINES:
        if since < _at(day, hour) <= until:
            finder = CoinFinder(history.symbol for history in histories)
            yield make_headline(finder, title, _SOURCE, None, _at(day, hour))


def _note() -> Note:
    text = "Its chain was hacked an hour ago, and the team has halted it."
    return make_note(_at(10, 18), _at(11, 18), "ALPHA", "operator", text)


def turned_on(decision: Decision, book: RuleBook) -> Iterator[str]:
    """The notes, news or facts without which it would have ended otherwise."""
    setup, advice, verdict = decision.setup, decision.advice, decision.verdict
    if advice is None or advice.ruling is None or verdict is None:
        return
    readings = book.rubric.readings_for(setup.playbook, setup.counter_signal)
    taken = [(readings[name], value) for name, value in advice.ruling.readings.items()]
    weighty = [r.fact for r, value in taken if r.points(value) or r.vetoes(value)]
    alarm = advice.cause is not None and advice.cause.alarming
    if alarm or Fact.NOTES in weighty:
        yield from (f"Note: {note.text}" for note in decision.notes[:1])
    turned = False
    if advice.model == LABEL and advice.cause is None and decision.switch_to is None:
        bare = rubric_ruling(Question(setup), book.rubric)
        outcome = judge_setup(book, bare, setup, verdict.consecutive_veto).outcome
        turned = (outcome is Outcome.APPROVED) != (verdict.outcome is Outcome.APPROVED)
    if alarm or Fact.NEWS in weighty:
        yield from (f"News: {item.title}" for item in decision.headlines[:1])
    if turned:
        named = [name for name in weighty if name in decision.facts]
        yield from (kind_of(name).line(decision.facts[name]) for name in named)
        yield f"Without these facts: {outcome.replace('_', ' ')}"


def _at(day: int, hour: int) -> int:
    return START + day * DAY + hour * HOUR

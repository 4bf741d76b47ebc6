"""The demo's made-up news and facts, and which of its decisions turn on them."""

from collections.abc import Iterator, Sequence

from kestrel.advisor.rubric import LABEL, rubric_ruling
from kestrel.context.coins import CoinFinder
from kestrel.context.news import make_headline
from kestrel.context.note_files import RecordedNotes
from kestrel.context.recorded import RecordedContext
from kestrel.domain.context import Note, make_note
from kestrel.domain.decision import Decision
from kestrel.domain.facts import CalendarEntry, Event, FactValue, kind_of, make_fact
from kestrel.domain.market import History
from kestrel.domain.news import Headline
from kestrel.domain.ruling import Outcome, Question
from kestrel.domain.times import DAY, HOUR
from kestrel.journal.context import JournalContext
from kestrel.journal.database import Database
from kestrel.journal.notes import JournalNotes
from kestrel.market.synthetic import START
from kestrel.rules.book import RuleBook
from kestrel.rules.judge import judge_setup
from kestrel.rules.rubric import Fact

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


def synthetic_context(histories: Sequence[History]) -> RecordedContext:
    calendar = [CalendarEntry(Event(_at(9, 20), "Fed rate decision"))]
    return RecordedContext(_facts(), _headlines(histories, 0, _at(365, 0)), calendar)


def synthetic_notes() -> RecordedNotes:
    return RecordedNotes([_note()])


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

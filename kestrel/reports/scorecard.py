"""Reads a journal into a scorecard. Safe beside a running daemon."""

from collections.abc import Iterable
from functools import cache
from itertools import chain
from pathlib import Path

from kestrel.config.home import Home
from kestrel.domain.decision import Decision
from kestrel.domain.engine_state import Performance
from kestrel.domain.errors import InputError, JournalError
from kestrel.domain.result import Result
from kestrel.domain.trade import TradeState
from kestrel.engine.learning import read_library
from kestrel.journal import queries, results
from kestrel.journal.database import Database, read_journal
from kestrel.journal.lessons import JournalLessons
from kestrel.journal.results import answers_since
from kestrel.rules.book import RuleBook
from kestrel.scorecard.account import Curve
from kestrel.scorecard.scorecard import Cutoffs, Scorecard, score

REPLAY_JOURNAL = "replay.db"


def journal_in(folder: Path) -> Path:
    """The journal of a home, or else of a replay's folder."""
    for path in (Home(folder).journal, folder / REPLAY_JOURNAL):
        if path.is_file():
            return path
    if (folder / "summary.json").is_file():
        raise InputError(f"{folder} has no {REPLAY_JOURNAL}: run that replay again, to write one.")
    raise InputError(
        f"{folder.absolute()} has no journal: name the home of a `kestrel run`, or the --out "
        "folder of a `kestrel replay`. A demo keeps none."
    )


def scorecard_of(
    database: Database,
    since: int = 0,
    cutoffs: Cutoffs | None = None,
    decided: Iterable[tuple[Decision, Result | None]] | None = None,
    hours: Iterable[Performance] | None = None,
) -> Scorecard:
    """Score the journal. `decided` and `hours` spare reading what the caller has at hand."""

    @cache
    def book_of(rules_hash: str) -> RuleBook:
        book = queries.rule_book(database, rules_hash)
        if book is None:
            raise JournalError(f"the journal has lost the rule book {rules_hash}: restore a backup")
        return book

    points = chain(
        hours or queries.performance(database), [queries.engine_state(database).performance]
    )
    curve = Curve.of(point for point in points if point.time >= since)
    closed = [t for t in queries.trades(database, TradeState.CLOSED) if (t.closed or 0) >= since]
    studies = [study for study in JournalLessons(database).studies() if study.time >= since]
    library = read_library(database)
    answers = answers_since(database, since)
    decided = decided or results.decided(database, since)
    return score(decided, book_of, curve, closed, library, studies, answers, cutoffs)


def scorecard_in(journal: Path, since: int = 0, cutoffs: Cutoffs | None = None) -> Scorecard:
    with read_journal(journal) as database:
        return scorecard_of(database, since, cutoffs)

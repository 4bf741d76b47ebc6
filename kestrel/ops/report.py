"""Reads a journal into a scorecard. Safe beside a running daemon."""

from functools import cache
from itertools import chain

from kestrel.domain.errors import JournalError
from kestrel.domain.trade import TradeState
from kestrel.journal import queries, results
from kestrel.journal.database import Database
from kestrel.journal.lessons import JournalLessons
from kestrel.rules.book import RuleBook
from kestrel.scorecard.account import Curve
from kestrel.scorecard.scorecard import Scorecard, score
from kestrel.wiring.lessons import read_library


def scorecard_of(database: Database, since: int = 0) -> Scorecard:
    @cache
    def book_of(rules_hash: str) -> RuleBook:
        book = queries.rule_book(database, rules_hash)
        if book is None:
            raise JournalError(f"the journal has lost the rule book {rules_hash}: restore a backup")
        return book

    points = chain(queries.performance(database), [queries.engine_state(database).performance])
    curve = Curve.of(point for point in points if point.time >= since)
    closed = [t for t in queries.trades(database, TradeState.CLOSED) if (t.closed or 0) >= since]
    studies = [study for study in JournalLessons(database).studies() if study.time >= since]
    library = read_library(database)
    return score(results.decided(database, since), book_of, curve, closed, library, studies)

"""Keeps each finished setup as the scorecard needs it, as reading every decision takes too long.

They are derived. A decision that has none, as in an older journal, is scored when it is read.
"""

from collections.abc import Iterable, Iterator
from dataclasses import fields
from operator import attrgetter

from pydantic_core import from_json, to_json
from sqlmodel import col, func, select

from kestrel.domain.decision import Decision
from kestrel.domain.errors import JournalError
from kestrel.domain.result import Result
from kestrel.domain.ruling import Outcome
from kestrel.domain.trade import TradeState
from kestrel.journal.database import Database
from kestrel.journal.queries import rule_book
from kestrel.journal.tables import DecisionRow, ResultRow, ScoreRow, TradeRow
from kestrel.rules.book import RuleBook
from kestrel.scorecard.account import ClosedTrade
from kestrel.scorecard.scored import ScoredResult, scored_result

_VALUES = attrgetter(*(field.name for field in fields(ScoredResult)))
_SUMS = "quantity", "gross", "fees", "funding"
_OF_A_TRADE = "decision_id", "plan.symbol", "decided", "closed", "exit", *_SUMS


def keep_scores(
    database: Database, decided: Iterable[tuple[Decision, Result | None]], book: RuleBook
) -> None:
    """Queue those that were decided under `book`. A failed order may yet turn out filled."""
    for decision, result in decided:
        if decision.setup.gate and not (result and result.reported):
            continue  # Its bot may yet replace the estimate.
        if result and decision.rules_hash == book.hash and decision.outcome != Outcome.ORDER_FAILED:
            row = scored_result(decision, result, book)
            key, body = row.decision_id, to_json(_VALUES(row)).decode()
            database.stage(ScoreRow, key, decision_id=key, time=row.time, body=body)


def read_scores(database: Database, since: int = 0) -> tuple[list[ScoredResult], list[ClosedTrade]]:
    """The decisions from `since` on, by time, and the trades that have closed since."""
    figures = func.json_extract(col(TradeRow.body), *(f"$.{name}" for name in _OF_A_TRADE))
    closed = (col(TradeRow.state) == TradeState.CLOSED) & (col(TradeRow.closed) >= since)
    try:
        trades = [from_json(text) for (text,) in database.stream(select(figures).where(closed))]
        first = min([since, *(values[2] for values in trades)])  # Some were decided before.
        # These come first, as the daemon may store their scores meanwhile.
        rows = {row.decision_id: row for row in _scored_now(database, first)}
        for (text,) in database.stream(select(ScoreRow.body).where(ScoreRow.time >= first)):
            row = ScoredResult(*from_json(text))
            rows[row.decision_id] = row
        # An id begins with its time.
        later = [row for key in sorted(rows) if (row := rows[key]).time >= since]
        return later, [_closed_trade(rows.get(values[0]), *values) for values in trades]
    except (ValueError, TypeError):
        raise JournalError(f"the journal {database.path} is damaged: restore a backup") from None


def _closed_trade(
    row: ScoredResult | None, key: str, symbol: str, decided: int, closed: int, why: str, *sums: str
) -> ClosedTrade:
    """A position that was found on the exchange has no setup, and so no playbook and no R."""
    quantity, gross, fees, funding = map(float, sums)
    net, playbook = gross - fees - funding, row.playbook if row else "none"
    r = net / (row.risk * quantity) if row and quantity else 0.0
    return ClosedTrade(key, symbol, playbook, decided, closed, why, round(net, 4), r, fees, funding)


def _scored_now(database: Database, since: int) -> Iterator[ScoredResult]:
    lacking = select(DecisionRow.id).except_(select(ScoreRow.decision_id))
    rows = select(col(DecisionRow.body), col(ResultRow.body))
    rows = rows.where(col(DecisionRow.id).in_(lacking), DecisionRow.time >= since)
    rows = rows.outerjoin(ResultRow, col(ResultRow.decision_id) == col(DecisionRow.id))
    books: dict[str, RuleBook | None] = {}
    for decision, result in database.stream(rows):
        if (name := decision.rules_hash) not in books:
            books[name] = rule_book(database, name)
        if (book := books[name]) is None:
            raise JournalError(f"the journal has lost the rule book {name}: restore a backup")
        yield scored_result(decision, result, book)

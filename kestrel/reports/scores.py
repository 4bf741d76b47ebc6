"""Keeps each finished setup as the scorecard needs it, as reading every decision takes too long.

They are derived. A decision that has none, as in an older journal, is scored when it is read.
"""

from collections.abc import Iterable, Iterator
from dataclasses import fields
from operator import attrgetter
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import ColumnElement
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
from kestrel.scorecard.scored import ScoredResult, scored_result

_VALUES = attrgetter(*(field.name for field in fields(ScoredResult)))
_OF_A_TRADE = [
    "decision_id",
    "plan.symbol",
    "decided",
    "closed",
    "exit",
    "quantity",
    "gross",
    "fees",
    "funding",
]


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


def read_scores(database: Database, since: int = 0) -> list[ScoredResult]:
    """Every decision from `since` on, by time."""
    # These first, as the daemon may store their scores meanwhile.
    fresh = {row.decision_id: row for row in _scored_now(database, since)}
    stored = _arrays(database, col(ScoreRow.body), col(ScoreRow.time) >= since)
    rows = [ScoredResult(*values) for values in stored if values[0] not in fresh]
    return sorted([*rows, *fresh.values()], key=attrgetter("time", "decision_id"))


def closed_figures(database: Database, since: int = 0) -> list[list[Any]]:
    """The fields `_OF_A_TRADE` of each trade that was closed from `since` on."""
    values = func.json_extract(col(TradeRow.body), *(f"$.{name}" for name in _OF_A_TRADE))
    closed = (col(TradeRow.state) == TradeState.CLOSED) & (col(TradeRow.closed) >= since)
    return _arrays(database, values, closed)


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


def _arrays(database: Database, values: Any, where: ColumnElement[bool]) -> list[Any]:
    """Parse a column of JSON as one text, which takes a third of the time of row by row."""
    text = database.read(select(func.group_concat(values)).where(where))[0][0]
    try:
        return list(from_json(f"[{text or ''}]"))
    except ValueError:
        raise JournalError(f"the journal {database.path} is damaged: restore a backup") from None

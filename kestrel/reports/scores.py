"""Keeps each finished setup as the scorecard needs it, as reading every decision takes too long.

They are derived. A decision that has none yet is scored when it is read.
"""

import asyncio
from collections.abc import Iterable, Iterator
from dataclasses import fields
from functools import cache, partial
from itertools import starmap
from operator import attrgetter
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import ColumnElement, Integer, column
from sqlmodel import col, func, select

from kestrel.domain.decision import Decision
from kestrel.domain.errors import JournalError
from kestrel.domain.fills import NEVER
from kestrel.domain.result import Result
from kestrel.domain.ruling import Outcome
from kestrel.domain.trade import TradeState
from kestrel.journal.database import Database
from kestrel.journal.queries import rule_book
from kestrel.journal.tables import DecisionRow, PendingResultRow, ResultRow, ScoreRow, TradeRow
from kestrel.rules.book import RuleBook
from kestrel.scorecard.account import ClosedTrade
from kestrel.scorecard.scored import ScoredResult, scored_result

_VALUES = attrgetter(*(field.name for field in fields(ScoredResult)))
_SUMS = "quantity", "gross", "fees", "funding"
_OF_A_TRADE = "decision_id", "plan.symbol", "decided", "closed", "exit", *_SUMS
_SCORED = col(DecisionRow.id).in_(select(ScoreRow.decision_id))
_AT_A_TIME, _READ_AT_A_TIME = 100, 2000
_ROWID = column("rowid", Integer)


def keep_scores(
    database: Database, decided: Iterable[tuple[Decision, Result | None]], book: RuleBook
) -> None:
    """Queue those that were decided under `book`."""
    for decision, result in decided:
        if decision.rules_hash == book.hash:
            _keep(database, decision, result, book)


def _keep(database: Database, decision: Decision, result: Result | None, book: RuleBook) -> None:
    if decision.setup.gate and not (result and result.reported):
        return  # Its bot may yet replace the estimate.
    if result and decision.outcome != Outcome.ORDER_FAILED:  # That may yet turn out filled.
        row = scored_result(decision, result, book)
        key, body = row.decision_id, to_json(_VALUES(row)).decode()
        database.stage(ScoreRow, key, decision_id=key, time=row.time, body=body)


async def catch_up_scores(database: Database, pause: float = 0.05) -> None:
    """Queue the scores that are missing, as after a change of rules, a few at a time."""
    page = select(DecisionRow.id, _SCORED).order_by(col(DecisionRow.id)).limit(_READ_AT_A_TIME)
    last = ""
    while True:
        await asyncio.sleep(pause)
        if not (rows := database.read(page.where(DecisionRow.id > last))):
            return
        last, keys = rows[-1].id, [key for key, scored in rows if not scored]
        for at in range(0, len(keys), _AT_A_TIME):
            batch = col(DecisionRow.id).in_(keys[at : at + _AT_A_TIME])
            for decision, result, book in _decided(database, batch):
                _keep(database, decision, result, book)
            await asyncio.sleep(pause)


def read_scores(database: Database, since: int = 0) -> tuple[list[ScoredResult], list[ClosedTrade]]:
    """The decisions from `since` on, by time, and the trades that have closed since."""
    figures = func.json_extract(col(TradeRow.body), *(f"$.{name}" for name in _OF_A_TRADE))
    closed = (col(TradeRow.state) == TradeState.CLOSED) & (col(TradeRow.closed) >= since)
    try:
        trades = _values(database, figures, closed)
        first = min([since, *(values[2] for values in trades)])  # Some were decided before.
        # These come first, as the daemon may store their scores meanwhile.
        rows = {row.decision_id: row for row in _scored_now(database, first)}
        rows.update((row.decision_id, row) for row in _stored(database, first))
        # An id begins with its time.
        later = [row for key in sorted(rows) if (row := rows[key]).time >= since]
        return later, [_closed_trade(rows.get(values[0]), *values) for values in trades]
    except (ValueError, TypeError):
        raise JournalError(f"the journal {database.path} is damaged: restore a backup") from None


def _stored(database: Database, since: int) -> Iterator[ScoredResult]:
    """A part at a time, as fresh memory is slow. A score that is stored again moves to the end."""
    done, last = 0, select(func.max(_ROWID)).select_from(ScoreRow)
    while done < (database.read(last)[0][0] or 0):
        part = _ROWID.between(done + 1, done := done + _READ_AT_A_TIME)
        values = _values(database, col(ScoreRow.body), part & (col(ScoreRow.time) >= since))
        yield from starmap(ScoredResult, values)


def _values(database: Database, array: Any, which: ColumnElement[bool]) -> Any:
    """The JSON array of each row. Parsing them as one text takes a quarter less time."""
    ((text,),) = database.read(select(func.group_concat(array)).where(which))
    return from_json(f"[{text or ''}]")


def _closed_trade(
    row: ScoredResult | None, key: str, symbol: str, decided: int, closed: int, why: str, *sums: str
) -> ClosedTrade:
    """A position that was found on the exchange has no setup, and so no playbook and no R."""
    quantity, gross, fees, funding = map(float, sums)
    net, playbook = gross - fees - funding, row.playbook if row else "none"
    r = net / (row.risk * quantity) if row and quantity else 0.0
    return ClosedTrade(key, symbol, playbook, decided, closed, why, round(net, 4), r, fees, funding)


def _scored_now(database: Database, since: int) -> Iterator[ScoredResult]:
    still_open = select(PendingResultRow.decision_id).where(col(PendingResultRow.done).is_(False))
    followed = {key for (key,) in database.stream(still_open)}
    unscored = select(DecisionRow.id).where(~_SCORED)  # This reads only the index.
    lacking = col(DecisionRow.id).in_(unscored) & (col(DecisionRow.time) >= since)
    for decision, result, book in _decided(database, lacking):
        row = scored_result(decision, result, book)
        if not result and row.decision_id in followed:
            row.held_until = NEVER
        yield row


def _decided(
    database: Database, which: ColumnElement[bool]
) -> Iterator[tuple[Decision, Result | None, RuleBook]]:
    rows = select(col(DecisionRow.body), col(ResultRow.body)).where(which)
    rows = rows.outerjoin(ResultRow, col(ResultRow.decision_id) == col(DecisionRow.id))
    book_of = cache(partial(rule_book, database))
    for decision, result in database.stream(rows):
        if (book := book_of(name := decision.rules_hash)) is None:
            raise JournalError(f"the journal has lost the rule book {name}: restore a backup")
        yield decision, result, book

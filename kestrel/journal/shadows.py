"""Stores and reads the shadows' answers. They are committed with the journal's next write."""

from collections.abc import Iterator

from sqlmodel import col, select

from kestrel.domain.shadow import ShadowAnswer
from kestrel.journal.database import Database
from kestrel.journal.tables import ShadowAnswerRow


def keep_answer(database: Database, time: int, answer: ShadowAnswer) -> None:
    """`time` is the setup's."""
    key = {"shadow": answer.shadow, "decision_id": answer.decision_id}
    database.stage(ShadowAnswerRow, tuple(key.values()), **key, time=time, body=answer)


def answers_since(database: Database, since: int = 0) -> Iterator[ShadowAnswer]:
    order = ShadowAnswerRow.time, ShadowAnswerRow.decision_id, ShadowAnswerRow.shadow
    rows = select(col(ShadowAnswerRow.body)).where(ShadowAnswerRow.time >= since)
    return (row.body for row in database.stream(rows.order_by(*map(col, order))))

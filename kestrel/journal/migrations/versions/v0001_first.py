"""The first schema. A released migration never changes: add another after it."""

from typing import Any

from alembic import op
from sqlalchemy import Boolean, Column, Integer, String, Text

revision = "0001"
down_revision = None

# For each table: the columns of its primary key, then the others.
_TABLES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "state": ({"id": Integer}, {"memory": Text, "tally": Text}),
    "property": ({"key": String}, {"value": String}),
    "rule_book": ({"hash": String}, {"body": String}),
    "decision": ({"id": String}, {"time": Integer, "seq": Integer, "body": Text}),
    "record": ({"seq": Integer}, {"hash": String, "line": String}),
    "trade": ({"decision_id": String}, {"state": String, "closed": Integer, "body": Text}),
    "performance": ({"time": Integer}, {"body": Text}),
    "watch": ({"decision_id": String}, {"close_by": Integer, "done": Boolean}),
    "result": ({"number": Integer}, {"decision_id": String, "body": Text}),
    "note": ({"id": Integer}, {"expires": Integer, "body": Text}),
    "spending": ({"day": Integer}, {"body": Text}),
    "audit_waiver": ({"time": Integer, "rules_hash": String}, {"reason": String}),
    "lesson": ({"id": String}, {"body": Text}),
    "retirement": ({"lesson_id": String}, {"body": Text}),
    "lesson_audit": (
        {"lesson_id": String, "decision_id": String},
        {"effect": String, "body": Text},
    ),
    "study": ({"number": Integer}, {"body": Text}),
}
_NULLABLE = ("decision.seq", "trade.closed")
_INDEXED = (
    *("decision.time", "decision.seq", "trade.state", "trade.closed"),
    *("watch.done", "result.decision_id", "note.expires", "lesson_audit.effect"),
)


def upgrade() -> None:
    for table, (key, others) in _TABLES.items():
        columns = (
            Column(name, kind, primary_key=name in key, nullable=f"{table}.{name}" in _NULLABLE)
            for name, kind in (key | others).items()
        )
        op.create_table(table, *columns)
    for place in _INDEXED:
        table, name = place.split(".")
        op.create_index(f"ix_{table}_{name}", table, [name], unique=place == "result.decision_id")

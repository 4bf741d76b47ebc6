"""The facts, headlines and events that the daemon saw."""

from alembic import op
from sqlalchemy import Column, Float, Integer, String, Text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "fact",
        Column("name", String, primary_key=True),
        Column("coin", String, primary_key=True),
        Column("time", Integer, primary_key=True),
        Column("expires", Integer, nullable=False, index=True),
        Column("value", Float, nullable=False),
        Column("source", String, nullable=False),
    )
    op.create_table(
        "headline",
        Column("title", String, primary_key=True),
        Column("first_seen", Integer, primary_key=True, index=True),
        Column("source", String, nullable=False),
        Column("body", Text, nullable=False),
    )
    op.create_table(
        "event",
        Column("time", Integer, primary_key=True),
        Column("name", String, primary_key=True),
        Column("first_seen", Integer, primary_key=True),
        Column("withdrawn", Integer),
    )

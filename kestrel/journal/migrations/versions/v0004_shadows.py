"""The shadow advisors' answers, and what each has spent."""

from alembic import op
from sqlalchemy import Column, Integer, String, Text

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "shadow_answer",
        Column("shadow", String, primary_key=True),
        Column("decision_id", String, primary_key=True),
        Column("time", Integer, nullable=False, index=True),
        Column("body", Text, nullable=False),
    )
    op.create_table(
        "shadow_spending",
        Column("shadow", String, primary_key=True),
        Column("day", Integer, primary_key=True),
        Column("body", Text, nullable=False),
    )

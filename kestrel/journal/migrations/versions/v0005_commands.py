"""The operator's commands."""

from alembic import op
from sqlalchemy import Column, Integer, String, Text

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "command",
        Column("number", Integer, primary_key=True),
        Column("state", String, nullable=False, index=True),
        Column("body", Text, nullable=False),
    )

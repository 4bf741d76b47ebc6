"""Outside signals, and the mark on a setup that one of them has closed."""

from alembic import op
from sqlalchemy import Boolean, Column, Integer, String, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "signal",
        Column("number", Integer, primary_key=True),
        Column("received", Integer, nullable=False),
        Column("status", String, nullable=False, index=True),
        *(Column(name, String) for name in ("strategy", "symbol", "action")),
        Column("identity", String, index=True),
        Column("body", Text, nullable=False),
    )
    op.create_index("ix_signal_strategy_symbol", "signal", ["strategy", "symbol"])
    op.create_index("ix_signal_strategy_received", "signal", ["strategy", "received"])
    op.add_column("watch", Column("closed_by_signal", Boolean))

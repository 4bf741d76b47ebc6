"""The journal's revisions. A released migration never changes: add another after it."""

from pathlib import Path

from sqlalchemy import Connection, inspect

REVISIONS = ("0001", "0002", "0003", "0004", "0005", "0006")
_UNMARKED = "0005"
"""A backtest of release 0.2.0 left its journal with no revision written in it."""


def stored_revision(connection: Connection) -> str | None:
    """The journal's revision. None for an empty file."""
    tables = inspect(connection).get_table_names()
    if "alembic_version" in tables:
        return connection.exec_driver_sql("SELECT * FROM alembic_version").scalar()
    return _UNMARKED if "decision" in tables else None


def mark(connection: Connection, revision: str) -> None:
    """Write down the revision of tables that no migration has made."""
    connection.exec_driver_sql("CREATE TABLE alembic_version (version_num VARCHAR PRIMARY KEY)")
    connection.exec_driver_sql("INSERT INTO alembic_version VALUES (?)", (revision,))


def upgrade(connection: Connection, folder: Path | None) -> None:
    """Migrate within the caller's transaction. `folder` is the home's state/, if it may change."""
    from alembic import command, config

    if stored_revision(connection) and not inspect(connection).has_table("alembic_version"):
        mark(connection, _UNMARKED)
    alembic = config.Config(attributes={"connection": connection, "folder": folder})
    alembic.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(alembic, "head")

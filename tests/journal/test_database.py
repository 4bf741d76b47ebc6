import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text
from sqlmodel import SQLModel

from kestrel.domain.errors import InputError, JournalError
from kestrel.journal.database import Database
from kestrel.journal.tables import PropertyRow


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path / "journal 100%.db", wait_ms=0)) as database:
        yield database


def test_the_migrations_build_exactly_the_tables_that_the_code_declares(database):
    with database.transaction() as connection:
        assert compare_metadata(MigrationContext.configure(connection), SQLModel.metadata) == []
    assert database.read(text("PRAGMA journal_mode")) == [("wal",)]


def test_a_full_journal_commits_nothing_and_keeps_the_backlog(database):
    database.read(text("PRAGMA max_page_count=1"))
    database.stage(PropertyRow, "small", key="small", value="x")
    database.stage(PropertyRow, "large", key="large", value="x" * 100_000)
    with pytest.raises(JournalError, match="full"):
        database.commit()
    assert database.get_property("small") is None

    database.read(text("PRAGMA max_page_count=100000"))
    database.commit()
    assert database.get_property("small") == "x"


def test_a_journal_from_a_later_release_is_refused_untouched(database):
    with closing(sqlite3.connect(database.path)) as other, other:
        other.execute("UPDATE alembic_version SET version_num = '9999'")

    with pytest.raises(InputError, match="later release"):
        Database(database.path)


def test_a_file_that_is_no_journal_is_named(tmp_path):
    (tmp_path / "journal.db").write_text("not a database, but long enough to have a header" * 9)

    with pytest.raises(JournalError, match=r"journal\.db: file is not a database"):
        Database(tmp_path / "journal.db")

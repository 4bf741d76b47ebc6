"""SQLite behind a backlog: a write that cannot be committed waits in memory, and is never lost
while the process lives. So a locked or full journal stops entries, but never an exit.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from enum import Enum, auto
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from sqlalchemy import URL, Connection, Executable, StaticPool, create_engine, inspect
from sqlalchemy.exc import DBAPIError
from sqlalchemy.schema import CreateTable
from sqlmodel import SQLModel

from kestrel.domain.errors import InputError, JournalError
from kestrel.journal.file_watch import VERSION, FileWatch, Version
from kestrel.journal.tables import Body

REVISIONS = ("0001", "0002", "0003", "0004", "0005")

_OPENING_WAIT_MS = 5000
_BATCH = 10_000


class Access(Enum):
    """Only the owner migrates, or the tables could change under a daemon of an older release."""

    OWNER = auto()
    """The caller holds the home's lock."""
    WRITER = auto()
    """Beside a daemon that may be running."""
    READER = auto()
    """Changes no byte of the journal."""


def read_journal(path: Path, wait_ms: int = _OPENING_WAIT_MS) -> "closing[Database]":
    """A home that has never run reads as empty, and is given no journal for being looked at."""
    return closing(Database(path if path.exists() else None, wait_ms, Access.READER))


def _replace(connection: Connection, table: type[SQLModel], rows: list[dict[str, Any]]) -> None:
    """Column by column, which takes half the time of SQLAlchemy's row by row."""
    stored, names = SQLModel.metadata.tables[str(table.__tablename__)], list(rows[0])
    columns = []
    for name in names:
        kind, values = stored.columns[name].type, [row[name] for row in rows]
        columns.append(list(map(kind.dump, values)) if isinstance(kind, Body) else values)
    quoted, marks = ", ".join(f'"{name}"' for name in names), ", ".join("?" * len(names))
    statement = f'INSERT OR REPLACE INTO "{stored.name}" ({quoted}) VALUES ({marks})'
    connection.exec_driver_sql(statement, list(zip(*columns, strict=True)))


class Database:
    def __init__(
        self, path: Path | None, wait_ms: int = _OPENING_WAIT_MS, access: Access = Access.OWNER
    ) -> None:
        """With no path it is temporary, and commits in batches.

        `wait_ms` is how long a write blocks on another process's lock: the daemon keeps it tiny.
        """
        self.path = path
        self._backlog: dict[type[SQLModel], dict[Any, dict[str, Any]]] = {}
        self._staged = 0
        self._watch: FileWatch | None = None
        self.resumable = True
        """Otherwise what only a restart reads need not be stored."""
        self.outdated = False
        """Its schema is an older release's. What that lacks reads as empty."""
        query = {"uri": "true", "mode": "ro" if path and access is Access.READER else "rwc"}
        # With no name, SQLite moves what outgrows its cache to a file that nobody else can see.
        url = URL.create(
            "sqlite", database=path.absolute().as_uri() if path else "file:", query=query
        )
        self._engine = create_engine(url, poolclass=StaticPool, isolation_level="AUTOCOMMIT")
        with self._errors():
            self._connection = self._engine.connect()
            if path is None:
                for pragma in ("page_size=16384", "journal_mode=MEMORY"):
                    self._connection.exec_driver_sql(f"PRAGMA {pragma}")
                self._create_tables()
                return
            writing = () if access is Access.READER else ("journal_mode=WAL", "synchronous=2")
            for pragma in (f"busy_timeout={_OPENING_WAIT_MS}", *writing):
                self._connection.exec_driver_sql(f"PRAGMA {pragma}")
            if (revision := self._revision()) != REVISIONS[-1]:
                if access is Access.OWNER or (access is Access.WRITER and revision is None):
                    self._migrate()
                else:
                    self._fill_gaps()
            self._connection.exec_driver_sql(f"PRAGMA busy_timeout={wait_ms}")

    def _create_tables(self) -> None:
        """`create_all` makes indexes in a set's order, so a replay's file would differ each run."""
        for table in SQLModel.metadata.sorted_tables:
            self._connection.execute(CreateTable(table))
            for index in sorted(table.indexes, key=lambda index: str(index.name)):
                index.create(self._connection)

    def skip_syncing(self) -> None:
        """For a file that is thrown away, as the demo's is."""
        self._connection.exec_driver_sql("PRAGMA synchronous=OFF")

    def watch_file(self) -> None:
        """From now on, refuse to write once the file is deleted, replaced or overwritten."""
        assert self.path
        with self._errors():
            self._watch = FileWatch(self.path, self._version())

    def stage(self, table: type[SQLModel], key: Any, /, **row: Any) -> None:
        """Queue a whole row. It replaces any row, stored or queued, with the same primary key."""
        self._backlog.setdefault(table, {})[key] = row
        self._staged += 1

    @property
    def due(self) -> bool:
        lost = bool(self._watch and self._watch.problem())
        return lost or self._staged > (_BATCH if self.path is None else 0)

    def commit(self) -> None:
        """Write the whole backlog or none of it."""
        if not self._backlog:
            self._check_file()
            return
        with self.transaction() as connection:
            for table, rows in self._backlog.items():
                _replace(connection, table, list(rows.values()))
        self._backlog.clear()
        self._staged = 0

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """Holds the write lock, to keep a read and a write together. Never await in it."""
        self._check_file()
        with self._errors():
            self._connection.exec_driver_sql("BEGIN IMMEDIATE")
            try:
                yield self._connection
                self._commit()
            finally:
                driver = self._connection.connection.driver_connection
                if driver is not None and driver.in_transaction:
                    driver.rollback()

    def read(self, statement: Executable) -> list[Any]:
        return list(self.stream(statement))

    def stream(self, statement: Executable) -> Iterator[Any]:
        """On disk, rows still in the backlog are not seen."""
        if self.path is None:
            self.commit()
        with self._errors(), self._connection.execute(statement) as rows:
            yield from rows

    def save_as(self, path: Path) -> None:
        """Copy all of it to a new file."""
        self.commit()
        driver = self._connection.connection.driver_connection
        assert driver is not None
        with self._errors(), closing(sqlite3.connect(path)) as copy:
            copy.execute("PRAGMA synchronous=OFF")
            driver.backup(copy)

    def close(self) -> None:
        if self._watch and self._watch.unlinked:
            self._rescue()
        self._connection.close()
        self._engine.dispose()

    def _commit(self) -> None:
        run = self._connection.exec_driver_sql
        if self._watch is None:
            run("COMMIT")
            return
        schema, commits = self._version()
        version = schema, (commits + 1) % 2**31
        run(f"PRAGMA user_version={version[1]}")
        run("COMMIT")
        self._watch.committed(version)

    def _version(self) -> Version:
        schema, commits = self._connection.exec_driver_sql(VERSION).one()
        return schema, commits

    def _check_file(self) -> None:
        if self._watch and (problem := self._watch.problem()):
            raise JournalError(
                f"the journal {self.path} was {problem} under the daemon. Open positions are still "
                "managed. Stop Kestrel, then restore the latest backup, or journal.rescued-N.db "
                "if it has left one"
            )

    def _rescue(self) -> None:
        """A deleted file can be read for as long as it is open."""
        assert self.path
        names = (self.path.with_name(f"journal.rescued-{n}.db") for n in count(1))
        copy = next(name for name in names if not name.exists())
        with suppress(DBAPIError):
            self._connection.exec_driver_sql("VACUUM INTO ?", (str(copy.absolute()),))

    def _revision(self) -> str | None:
        revision = None
        if inspect(self._connection).has_table("alembic_version"):
            revision = self._connection.exec_driver_sql("SELECT * FROM alembic_version").scalar()
        if revision is not None and revision not in REVISIONS:
            raise InputError(
                f"{self.path} has schema {revision}, from a later release of Kestrel: "
                "upgrade Kestrel, or restore the backup that was made before the upgrade"
            )
        return revision

    def _fill_gaps(self) -> None:
        """Views, seen by this connection alone, stand in for the tables and columns to come."""
        self.outdated, run = True, self._connection.exec_driver_sql
        for name, table in SQLModel.metadata.tables.items():
            stored = {row.name for row in run(f'PRAGMA main.table_info("{name}")')}
            if wanted := set(table.columns.keys()) - stored:
                nulls = ", ".join(f'NULL AS "{column}"' for column in sorted(wanted))
                rows = f'{nulls}, * FROM main."{name}"' if stored else f"{nulls} WHERE 0"
                run(f'CREATE TEMP VIEW "{name}" AS SELECT {rows}')

    def _migrate(self) -> None:
        from alembic import command, config

        alembic = config.Config()
        folder = str(Path(__file__).with_name("migrations"))
        alembic.set_main_option("script_location", folder.replace("%", "%%"))
        with self.transaction() as connection:
            alembic.attributes["connection"] = connection
            command.upgrade(alembic, "head")

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except ValidationError as error:
            raise JournalError(
                f"the journal {self.path}: a stored {error.title} is damaged: "
                "restore the latest backup"
            ) from error
        except (DBAPIError, sqlite3.Error) as error:
            cause: object = error.orig if isinstance(error, DBAPIError) else error
            if "because it is a view" in str(cause):
                cause = "an older release is running on it: restart the daemon, which upgrades it"
            raise JournalError(f"the journal {self.path or 'in memory'}: {cause}") from error

"""SQLite behind a backlog: a write that cannot be committed waits in memory, and is never lost
while the process lives. So a locked or full journal stops entries, but never an exit.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from enum import Enum, auto
from itertools import count
from pathlib import Path
from typing import Any, cast

from pydantic import ValidationError
from sqlalchemy import Connection, Executable, NullPool, create_engine
from sqlalchemy.exc import DBAPIError
from sqlalchemy.schema import CreateTable
from sqlmodel import SQLModel, select

from kestrel.domain.errors import InputError, JournalError
from kestrel.journal import migrations
from kestrel.journal.file_watch import VERSION, FileWatch, Version
from kestrel.journal.migrations import REVISIONS
from kestrel.journal.tables import Body, PropertyRow

_OPENING_WAIT_MS = 5000
_BATCH = 10_000
_OPENING: ContextVar[str] = ContextVar("opening")
# One for all files: it holds the compiled statements, and each page opens the journal anew.
_ENGINE = create_engine(
    "sqlite://",
    creator=lambda: sqlite3.connect(_OPENING.get(), uri=True, check_same_thread=False),
    poolclass=NullPool,
    isolation_level="AUTOCOMMIT",
)


class Access(Enum):
    """Who opens the journal. Only its owner migrates it, so no table changes under a daemon."""

    OWNER = auto()
    """The caller holds the home's lock."""
    WRITER = auto()
    """Beside a daemon that may be running."""
    READER = auto()
    """Changes no byte of the journal."""


class OutdatedJournalError(JournalError):
    """The journal needs a migration, which only its owner may run."""


def read_journal(path: Path, wait_ms: int = _OPENING_WAIT_MS) -> "closing[Database]":
    """A home that has never run reads as empty, and is given no journal for being looked at."""
    return closing(Database(path if path.exists() else None, wait_ms, Access.READER))


def _connect(path: Path | None, read_only: bool = False) -> Connection:
    # With no name, SQLite moves what outgrows its cache to a file that nobody else can see.
    name = path.absolute().as_uri() if path else "file:"
    _OPENING.set(f"{name}?mode={'ro' if path and read_only else 'rwc'}")
    return _ENGINE.connect()


def _driver(connection: Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, connection.connection.driver_connection)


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
        self.path, self._access = path, access
        self._backlog: dict[type[SQLModel], dict[Any, dict[str, Any]]] = {}
        self._staged = 0
        self._watch: FileWatch | None = None
        with self._errors():
            self._connection = _connect(path, read_only=access is Access.READER)
            if path is None:
                self._create_tables()
                return
            writing = () if access is Access.READER else ("journal_mode=WAL", "synchronous=2")
            for pragma in (f"busy_timeout={_OPENING_WAIT_MS}", *writing):
                self._connection.exec_driver_sql(f"PRAGMA {pragma}")
            if (revision := migrations.stored_revision(self._connection)) != REVISIONS[-1]:
                self._bring_up_to_date(revision)
            self._connection.exec_driver_sql(f"PRAGMA busy_timeout={wait_ms}")

    def _create_tables(self) -> None:
        """`create_all` makes indexes in a set's order, so a replay's file would differ each run."""
        for table in SQLModel.metadata.sorted_tables:
            self._connection.execute(CreateTable(table))
            for index in sorted(table.indexes, key=lambda index: str(index.name)):
                index.create(self._connection)
        migrations.mark(self._connection, REVISIONS[-1])

    def skip_syncing(self) -> None:
        """Stop syncing to disk, for a file that is thrown away, as the demo's is."""
        self._connection.exec_driver_sql("PRAGMA synchronous=OFF")

    def watch_file(self) -> None:
        """Refuse to write from now on if the file is deleted, replaced or overwritten."""
        assert self.path
        with self._errors():
            self._watch = FileWatch(self.path, self._version())

    def stage(self, table: type[SQLModel], key: Any, /, **row: Any) -> None:
        """Queue a whole row. It replaces any row, stored or queued, with the same primary key."""
        self._backlog.setdefault(table, {})[key] = row
        self._staged += 1

    def set_property(self, key: str, value: str) -> None:
        """Queue a small fact about the home, such as a cursor."""
        self.stage(PropertyRow, key, key=key, value=value)

    def get_property(self, key: str) -> str | None:
        rows = self.read(select(PropertyRow.value).where(PropertyRow.key == key))
        return rows[0].value if rows else None

    @property
    def unlinked(self) -> bool:
        """Whether the watched file was deleted or replaced. Any thread may ask."""
        return bool(self._watch and self._watch.unlinked)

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
                if (driver := _driver(self._connection)).in_transaction:
                    driver.rollback()

    def read(self, statement: Executable, **values: object) -> list[Any]:
        """`values` fill a statement that was built once: building takes longer than running."""
        return list(self.stream(statement, **values))

    def stream(self, statement: Executable, **values: object) -> Iterator[Any]:
        """Yield the rows one by one. A file's rows that are still in the backlog are not seen."""
        if self.path is None:
            self.commit()
        with self._errors(), self._connection.execute(statement, values) as rows:
            yield from rows

    def save_as(self, path: Path) -> None:
        """Copy all of it to a new file."""
        self.commit()
        with self._errors(), closing(sqlite3.connect(path)) as copy:
            copy.execute("PRAGMA synchronous=OFF")
            _driver(self._connection).backup(copy)

    def close(self) -> None:
        if self.unlinked:
            self._rescue()
        self._connection.close()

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

    def _bring_up_to_date(self, revision: str | None) -> None:
        """Migrate the journal. A reader gets a migrated copy, and leaves the file as it is."""
        if revision and revision not in REVISIONS:
            self.close()
            raise InputError(
                f"{self.path} has schema {revision}, from a later release of Kestrel: "
                "upgrade Kestrel, or restore the backup that was made before the upgrade"
            )
        if revision and self._access is Access.WRITER:
            self.close()
            raise OutdatedJournalError(
                f"the journal {self.path} needs a migration: restart the daemon, which upgrades it"
            )
        if self._access is Access.READER:
            copy = _connect(None)
            _driver(self._connection).backup(_driver(copy))
            self.close()
            self._connection = copy
        self._migrate()

    def _migrate(self) -> None:
        folder = self.path.parent if self.path and self._access is Access.OWNER else None
        with self.transaction() as connection:
            migrations.upgrade(connection, folder)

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
            raise JournalError(f"the journal {self.path or 'in memory'}: {cause}") from error


class NoDatabase(Database):
    """Stays empty, for a run whose journal nobody will read."""

    def __init__(self) -> None:
        super().__init__(None)

    def stage(self, table: type[SQLModel], key: Any, /, **row: Any) -> None:
        """Keep nothing."""

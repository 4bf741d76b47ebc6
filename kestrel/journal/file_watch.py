"""Notices that the journal's file was deleted, replaced or overwritten while it is open.

SQLite does not: it goes on writing where the next start will not look. Only SQLite may open the
file, as closing it by any other means would drop this process's locks on it.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

Version = tuple[int, int]
"""Of the schema, and the count of the owner's commits."""

VERSION = "SELECT * FROM pragma_schema_version, pragma_user_version"


class FileWatch:
    def __init__(self, path: Path, version: Version) -> None:
        self._path, self._log = path, Path(f"{path.resolve()}-wal")
        self._inodes = self._read_inodes()
        self.committed(version)

    def committed(self, version: Version) -> None:
        self._version, self._stamp = version, self._read_stamp()

    @property
    def unlinked(self) -> bool:
        return self._read_inodes() != self._inodes

    def problem(self) -> str | None:
        if self.unlinked:
            return "deleted or replaced"
        if (stamp := self._read_stamp()) != self._stamp:
            # Another program's checkpoint changes the file too, and leaves the last commit in it.
            if self._version_in_file() != self._version:
                return "overwritten"
            self._stamp = stamp
        return None

    def _read_inodes(self) -> list[int] | None:
        try:
            return [path.stat().st_ino for path in (self._path, self._log)]
        except OSError:
            return None

    def _read_stamp(self) -> tuple[int, int] | None:
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_size, status.st_mtime_ns

    def _version_in_file(self) -> object:
        """The version in the main file, ignoring the write-ahead log, which could hide a change."""
        address = f"{self._path.absolute().as_uri()}?mode=ro&immutable=1"
        try:
            with closing(sqlite3.connect(address, uri=True)) as file:
                return file.execute(VERSION).fetchone()
        except sqlite3.Error:
            return None

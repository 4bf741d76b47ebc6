"""Keeps decisions.jsonl level with the journal, which is the truth: lines go out after commit."""

import json
import os
from pathlib import Path
from typing import BinaryIO

from sqlmodel import col, select

from kestrel.domain.errors import JournalError
from kestrel.journal.database import Database
from kestrel.journal.tables.core import RecordRow

_TAIL_BYTES = 1 << 17


class PublicLog:
    def __init__(self, path: Path, database: Database) -> None:
        self._path, self._database = path, database

    def catch_up(self) -> None:
        """Cut off a torn last line, then append every committed record that the file lacks."""
        try:
            with self._path.open("a+b") as file:
                missing = select(RecordRow.line).where(RecordRow.seq > self._last_seq(file))
                for (line,) in self._database.stream(missing.order_by(col(RecordRow.seq))):
                    file.write(f"{line}\n".encode())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise JournalError(f"cannot write {self._path}: {error.strerror}") from error

    def _last_seq(self, file: BinaryIO) -> int:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _TAIL_BYTES))
        *lines, torn = file.read().split(b"\n")
        seq = self._seq_of(lines[-1] if lines else torn) if size > len(torn) else 0
        file.truncate(size - len(torn))
        return seq

    def _seq_of(self, line: bytes) -> int:
        try:
            seq = int(json.loads(line)["seq"])
        except (ValueError, LookupError, TypeError):
            seq = 0
        stored = self._database.read(select(RecordRow.line).where(RecordRow.seq == seq))
        if not stored or stored[0].line.encode() != line:
            raise JournalError(
                f"the last line of {self._path} is not in this journal: move the file aside, "
                "and it is written anew from the journal"
            )
        return seq

"""Keeps decisions.jsonl level with the journal, which is the truth: lines go out after commit.

A torn last line is finished. A file that was damaged or replaced is copied aside and written again.
One that runs on past the journal is left alone, as writing to it would fork the public chain.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import BinaryIO

from sqlalchemy import Executable, bindparam
from sqlmodel import col, func, select

from kestrel.domain.errors import InputError, JournalError
from kestrel.domain.times import SECOND
from kestrel.domain.trade import TradeState
from kestrel.journal.database import Database
from kestrel.journal.tables import DecisionRow, RecordRow, RuleBookRow, SignalRow, TradeRow
from kestrel.publiclog.chain import GENESIS, MAX_LINE, Signer, parse_line
from kestrel.publiclog.delay import DAEMONS_DELAY, OPEN_SINCE, write_holding
from kestrel.publiclog.keys import RESTORE_KEY

_LINES = select(RecordRow.line).order_by(col(RecordRow.seq))
_LINE = _LINES.where(RecordRow.seq == bindparam("seq"))
_LATER = _LINES.where(RecordRow.seq > bindparam("seq"))
_HOURS = select(RuleBookRow.hash, func.json_extract(RuleBookRow.body, "$.limits.max_holding_hours"))


class PublicLog:
    def __init__(
        self, path: Path, database: Database, tell: Callable[[str], None] = lambda message: None
    ) -> None:
        self._path, self._database, self._tell = path, database, tell
        # The stamp tells that nobody else has written, so a start need not read the whole file.
        self._stamp_file = database.path and database.path.with_name("public-log.stamp")
        self._stamp = b""
        if self._stamp_file:
            with suppress(OSError):
                self._stamp = self._stamp_file.read_bytes()

    def require_signer(self, sign: Signer | None) -> None:
        """Refuse to go on with another key than the last record's. Ed25519 is deterministic."""
        last = self._last_stored()
        record = last and parse_line(last.line)
        if record and record["sig"] != (sign and sign(record["hash"])):
            raise InputError(f"{self._path} was signed with another key. {RESTORE_KEY}")

    def catch_up(self) -> None:
        """Make the file hold every committed record, once."""
        try:
            if self._database.path:
                # First, so that the feed never meets a record without its holding time.
                write_holding(self._path, holding_hours(self._database))
            # Always fixed in place: a feed may have this very file mounted into its sandbox.
            with self._path.open("a+b") as file:
                untouched = self._stamp in (b"", _stamp(file))
                seq = self._last_seq(file) if untouched else None
                file.writelines(self._lines_after(self._mend(file) if seq is None else seq))
                file.flush()
                os.fsync(file.fileno())
                self._stamp = _stamp(file)
        except OSError as error:
            raise JournalError(f"cannot write {self._path}: {error.strerror}") from error
        if self._stamp_file:
            with suppress(OSError):
                self._stamp_file.write_bytes(self._stamp)

    def _last_seq(self, file: BinaryIO) -> int | None:
        """None unless the file ends in a whole line of the journal's."""
        size = file.seek(0, os.SEEK_END)
        if not size:
            return 0
        file.seek(max(0, size - MAX_LINE))
        tail = file.read()
        line = tail[tail.rfind(b"\n", 0, -1) + 1 :]
        record = parse_line(line)
        if record is None or not 0 < record["seq"] < 1 << 63:
            return None
        stored = self._database.read(_LINE, seq=record["seq"])
        return record["seq"] if stored and f"{stored[0].line}\n".encode() == line else None

    def _mend(self, file: BinaryIO) -> int:
        """Cut the file back to the records on which it and the journal agree, and count them."""
        file.seek(0)
        seq = sound = 0
        for line in self._lines_after(0):
            found = file.read(len(line))
            if found != line:
                if not line.startswith(found):
                    self._copy_aside(file, seq)
                break
            seq, sound = seq + 1, sound + len(line)
        else:
            if file.read(1):
                self._copy_aside(file, seq)
        file.truncate(sound)
        return seq

    def _copy_aside(self, file: BinaryIO, seq: int) -> None:
        self._refuse_a_fork(file)
        names = (self._path.with_name(f"{self._path.name}.damaged-{n}") for n in count(1))
        aside = next(name for name in names if not name.exists())
        file.seek(0)
        try:
            with aside.open("xb") as copy:
                shutil.copyfileobj(file, copy)
                copy.flush()
                os.fsync(copy.fileno())
        except OSError:
            aside.unlink(missing_ok=True)
            raise
        self._tell(
            f"{self._path} differed from the journal at line {seq + 1}, so it is written again "
            f"from the journal. The file as it was found is kept as {aside.name}."
        )

    def _refuse_a_fork(self, file: BinaryIO) -> None:
        last = self._last_stored()
        seq, head = (last.seq, last.hash) if last else (0, GENESIS)
        file.seek(0)
        for line in iter(lambda: file.readline(MAX_LINE), b""):
            if head.encode() in line and (record := parse_line(line)) and record["prev"] == head:
                raise JournalError(
                    f"{self._path} goes on past the journal's {seq} records, so the journal was "
                    "lost or is an old backup. Restore the latest one. Failing that, move the log "
                    "aside: it is written again without those records, and followers will see that"
                )

    def _last_stored(self) -> RecordRow | None:
        rows = self._database.read(select(RecordRow).order_by(col(RecordRow.seq).desc()).limit(1))
        return rows[0] if rows else None

    def _lines_after(self, seq: int) -> Iterator[bytes]:
        return (f"{line}\n".encode() for (line,) in self._database.stream(_LATER, seq=seq))


def holding_hours(database: Database) -> dict[str, int]:
    """`max_holding_hours` of every rule book so far, by its hash, and the two other keys."""
    holding = dict(database.read(_HOURS))
    if since := database.read(_oldest_open())[0][0]:
        holding[OPEN_SINCE] = since - since % SECOND
    if seconds := int(database.get_property(DAEMONS_DELAY) or 0):
        holding[DAEMONS_DELAY] = seconds
    return holding


@cache
def _oldest_open() -> Executable:
    """Built once, as that takes longer than running it, and it runs for every record."""
    states = [state for state in TradeState if not state.final]
    live = select(TradeRow.decision_id).where(col(TradeRow.state).in_(states))
    bots = select(func.json_extract(SignalRow.body, "$.setups[0]")).where(
        SignalRow.status == "open", func.json_valid(SignalRow.body)
    )
    held = col(DecisionRow.id).in_(live.union_all(bots))
    # The record of an escalation comes before that of its approval, and tells as much.
    readable = held, func.json_valid(DecisionRow.body)
    escalations = select(func.json_extract(DecisionRow.body, "$.approves")).where(*readable)
    telling = held | col(DecisionRow.seq).in_(escalations.correlate(None))
    return select(func.min(DecisionRow.time)).where(telling)


def _stamp(file: BinaryIO) -> bytes:
    status = os.fstat(file.fileno())
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}\n".encode()

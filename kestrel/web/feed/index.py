"""The part of decisions.jsonl that may be shown, indexed in memory at about 40 bytes a record.

Reading stops at the first record that is not due or does not link to the last. Every page, count
and chart is drawn from here, so none of them can know of a later record.
"""

import codecs
import os
import re
from array import array
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from kestrel.domain.errors import JournalError
from kestrel.domain.times import DAY, iso
from kestrel.publiclog.chain import GENESIS, parse_line
from kestrel.publiclog.delay import awaits_a_close, is_due, read_holding
from kestrel.publiclog.record import HeldNotice, Record
from kestrel.publiclog.stamps import roots_file, stamps_file
from kestrel.publiclog.verify import CUT_NOTICE, record_flaw
from kestrel.web.feed.query import Query
from kestrel.web.feed.stamps import StampIndex, byte_range, has_grown, whole_lines
from kestrel.web.feed.terms import Terms

_CHUNK = 1 << 18
_FIELDS = {name: name for name in ("symbol", "side", "playbook", "ruling", "outcome", "relaxed")}
_FIELDS["flinch"] = "flinched"
_WITHHELD = b"The feed withholds a damaged line here.\n"

_Entries = Iterator[tuple[bytes, Record | None, int]]
"""Each line that is not blank, its record if it is one, and where it ends."""


class _Column:
    """One value a record, kept as a small code."""

    def __init__(self) -> None:
        self.codes: dict[object, int] = {}
        self.rows = array("I")

    def add(self, value: object) -> None:
        self.rows.append(self.codes.setdefault(value, len(self.codes)))

    def equals(self, value: object) -> NDArray[np.bool_]:
        if value not in self.codes:
            return np.zeros(len(self.rows), dtype=np.bool_)
        same: NDArray[np.bool_] = np.frombuffer(self.rows, dtype=np.uintc) == self.codes[value]
        return same


class LogIndex:
    """A read-only index of the public log. Not thread-safe."""

    _state: tuple[int, int, int] | None
    _waiting: Record | None
    _last_line: bytes
    _holding: Mapping[str, int]
    _held: dict[str, tuple[int, int]] | None

    def __init__(
        self,
        log: Path,
        terms: Callable[[], Terms],
        now: Callable[[], int],
        warn: Callable[[str], None],
    ) -> None:
        self._path, self._current_terms, self._now, self._warn = log, terms, now, warn
        self.terms, self.stamps, self.roots = terms(), StampIndex(stamps_file(log)), roots_file(log)
        self._file: BinaryIO | None = None
        self._warned, self.changes = "", 0
        self.revision = 0
        """Rises with any change to what is shown other than new records."""
        self._ends, self._broken, self._cut_at = array("q", [0]), False, 0
        self._forget()

    def __len__(self) -> int:
        return len(self._ends) - 1

    @property
    def holds_back(self) -> bool:
        """Whether a record is waiting. For the operator only, as that is itself not public."""
        return self._waiting is not None

    @property
    def damaged(self) -> bool:
        """Whether the chain breaks, or ends short of a head that was stamped."""
        return self._broken or bool(self._cut_at)

    @property
    def stamped_to(self) -> int:
        """The last head whose stamp is public. A stamp that proves a cut is."""
        return self._cut_at or len(self)

    def refresh(self) -> None:
        """Take in what has become due, and withdraw what no longer is. Raises PausedError."""
        was_damaged = self.damaged
        self._obey(self._current_terms())
        self._holding = read_holding(self._path)
        # The stamps first: in a log that is growing, none of them is then ahead of the records.
        self.stamps.refresh()
        self._follow_file()
        self._cut_at = 0
        if not self._broken and self.stamps.first_after(len(self)):
            self._cut_at = self.stamps.first_after(len(self) + len(self.held())) or 0
        self.revision += self.damaged != was_damaged
        if self.damaged:
            self._warn_once(f"breaks after record {len(self)}: run `kestrel log verify`")

    def held(self) -> dict[str, tuple[int, int]]:
        """The seq and the due time of each sound record that waits, by its hash. Not public."""
        if self._held is None:
            self._held = dict(self._read_held()) if self._waiting else {}
        return self._held

    def held_notice(self, digest: str) -> str | None:
        """What to tell one who saw a record before a longer delay withdrew it."""
        seq, due = self.held().get(digest, (0, 0))
        if not due or self.damaged:
            return None
        # A position that is still open keeps it back past its time.
        due = due if due > self._now() else self._now() + DAY
        notice = {"seq": seq, "after": f"{len(self)}:{self.head}", "until": iso(due)}
        return HeldNotice.model_validate(notice).model_dump_json()

    def _read_held(self) -> Iterator[tuple[str, tuple[int, int]]]:
        head, due = self.head, 0
        with self._path.open("rb") as file:
            for seq, (line, record, _) in enumerate(_entries(file, self._ends[-1]), len(self) + 1):
                if record is None or (record.seq, record.prev) != (seq, head) or _flaw(line, None):
                    return
                delay = self.terms.delay(record.mode, record.rules_hash)
                head, due = record.hash, max(due, record.millis + (delay or 0))
                yield head, (seq, 0 if delay is None else due)

    def _follow_file(self) -> None:
        try:
            status = self._path.stat()
        except FileNotFoundError:
            self.close()
            return
        state = (status.st_ino, status.st_size, status.st_mtime_ns)
        if state != self._state:
            if self._file:
                self._file.close()
            self._file = self._path.open("rb", buffering=0)
            appended = has_grown(self._state, state)
            if len(self) and not (appended and self._bytes(len(self)) == self._last_line):
                self._forget()
        elif self._waiting is None or not self._due(self._waiting):
            return
        self._read_on()
        self._state = state

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None
        self._forget()

    def select(self, query: Query) -> tuple[list[int], int, bool]:
        """A page of seqs, how many records match in all, and whether there are more pages."""
        matches = self._matches(query.filters)
        first = query.after or 0
        end = len(self) if query.before is None else max(query.before - 1, 0)
        rows = np.flatnonzero(matches[first:end])
        page = (rows[::-1] if query.after is None else rows)[: query.limit] + first + 1
        return page.tolist(), int(np.count_nonzero(matches)), len(rows) > query.limit

    def latest(self, span: int, most: int) -> list[int]:
        """The seqs within `span` of the latest time, rising; the last `most` if there are more."""
        times = np.frombuffer(self._times, dtype=np.int64)
        seqs: list[int] = (np.flatnonzero(times > self.latest_time - span)[-most:] + 1).tolist()
        return seqs

    def count_latest(self, span: int, **filters: str) -> int:
        """How many setups fit the filters within `span` of the latest time."""
        recent = np.frombuffer(self._times, dtype=np.int64) > self.latest_time - span
        # An escalation and its approval are one setup, as are a record and its correction.
        recent[[seq - 1 for seq in (*self._approvals, *self._corrected)]] = False
        return int(np.count_nonzero(recent & self._matches(filters)))

    def values(self, name: str) -> list[str]:
        """What a filter can be set to."""
        if name == "rule":
            return [rule for rule in ("flinch", "relaxed") if True in self._columns[rule].codes]
        return sorted(str(value) for value in self._columns[name].codes if value is not None)

    def line(self, seq: int) -> bytes:
        return self._checked(seq)[0]

    def record(self, seq: int) -> Record:
        return self._checked(seq)[1]

    def flaw(self, seq: int, key: str | None) -> str | None:
        """`changed` or `signature`, where the record does not verify by itself."""
        if flaw := _flaw(self.line(seq), key):
            self._warn_once("has a record that does not verify: run `kestrel log verify`")
        return flaw

    def approval_of(self, seq: int) -> int | None:
        """The later record in which the operator let this one go on, once that is public."""
        return self._approvals.get(seq)

    def content(self, after: int = 0) -> tuple[int | None, Iterator[bytes]]:
        """The size, if known, and the bytes of the log after a seq, as the file has them now."""
        start, end = self._ends[min(after, len(self))], self._ends[-1]
        chunks = byte_range(self._path, start, end)
        if not self.damaged:
            return end - start, chunks
        return None, chain(chunks, [CUT_NOTICE.encode()] if self._cut_at else self._past_break(end))

    def public_key(self) -> str | None:
        try:
            key = self._path.with_suffix(".pub").read_text("utf-8-sig", "replace").strip()
        except FileNotFoundError:
            return None
        return key if re.fullmatch(r"[0-9a-f]{64}", key) else None

    def _matches(self, filters: Mapping[str, str]) -> NDArray[np.bool_]:
        matches = np.ones(len(self), dtype=np.bool_)
        for name, value in filters.items():
            column, wanted = (value, True) if name == "rule" else (name, value)
            matches &= self._columns[column].equals(wanted)
        return matches

    def _past_break(self, start: int) -> Iterator[bytes]:
        """A verifier must meet the damage. The delay holds all the same, so a line whose time
        cannot be read is replaced, and the first record that is not due is the end."""
        with self._path.open("rb") as file:
            for number, (line, record, _) in enumerate(_entries(file, start)):
                if record and not self._due(record):
                    yield b"" if number else _WITHHELD
                    return
                yield line if record else _WITHHELD

    def _obey(self, terms: Terms) -> None:
        if terms is self.terms:
            return
        self.terms, self._held, now = terms, None, self._now()
        self.revision += 1
        delays = ((time, terms.delay(*kind)) for kind, time in self._latest.items())
        if any(delay is None or not is_due(time, delay, now) for time, delay in delays):
            self._forget()

    def _forget(self) -> None:
        self.revision += bool(len(self))
        self.changes += 1
        self._approvals: dict[int, int] = {}
        self._corrected: list[int] = []
        self._latest: dict[tuple[str, str], int] = {}
        """The latest time shown, for each mode and `rules_hash`: all that a delay goes by."""
        self.head, self.latest_time, self._broken = GENESIS, 0, False
        self._ends, self._times = array("q", [0]), array("q")
        self._columns = {name: _Column() for name in _FIELDS}
        self._state, self._waiting, self._held, self._last_line = None, None, None, b""

    def _read_on(self) -> None:
        assert self._file is not None
        self._waiting, self._held, self._broken = None, None, False
        with open(self._file.fileno(), "rb", _CHUNK, closefd=False) as file:
            for line, record, end in (entries := _entries(file, self._ends[-1])):
                if record is None or (record.seq, record.prev) != (len(self) + 1, self.head):
                    self._broken = True
                    break
                if not self._due(record):
                    # Or an edit of its time would pass for the end of the log.
                    self._broken = _flaw(line, None) is not None or _is_rewritten(record, entries)
                    self._waiting = record
                    break
                self._add(record, end)
        self._last_line = self._bytes(len(self)) if len(self) else b""

    def _due(self, record: Record) -> bool:
        delay = self.terms.delay(record.mode, record.rules_hash)
        if delay is None:
            self._warn_once(
                "has live records, which are held back: their delay is not known. Give the "
                "daemon's --home, with its decisions.holding beside the log, or set feed.delay"
            )
            return False
        time, hours = record.millis, self._holding.get(record.rules_hash, 0)
        held = awaits_a_close(record.mode, time, delay, self._holding, hours)
        return is_due(time, delay, self._now()) and not held

    def _add(self, record: Record, end: int) -> None:
        self.changes += 1
        time = record.millis
        self.head, self.latest_time = record.hash, max(self.latest_time, time)
        self._ends.append(end)
        self._times.append(time)
        kind = record.mode, record.rules_hash
        self._latest[kind] = max(time, self._latest.get(kind, time))
        if record.approves and 0 < record.approves < record.seq:
            self._approvals[record.approves] = record.seq
        if record.corrects and 0 < record.corrects < record.seq:
            self._corrected.append(record.corrects)
        for name, column in self._columns.items():
            column.add(getattr(record, _FIELDS[name]))

    def _bytes(self, seq: int) -> bytes:
        assert self._file is not None
        start = self._ends[seq - 1]
        return os.pread(self._file.fileno(), self._ends[seq] - start, start)

    def _checked(self, seq: int) -> tuple[bytes, Record]:
        line = self._bytes(seq).removeprefix(codecs.BOM_UTF8).strip()
        record = _parse(line)
        if record is None or record.seq != seq:
            self._forget()
            raise JournalError(f"{self._path.name} changed while it was being read: try again")
        # JSON allows a carriage return between values; an event stream would break the line there.
        return line.replace(b"\r", b""), record

    def _warn_once(self, message: str) -> None:
        if message != self._warned:
            self._warned = message
            self._warn(f"{self._path} {message}.")


def _entries(file: BinaryIO, offset: int) -> _Entries:
    file.seek(offset)
    for line in whole_lines(file):
        offset += len(line)
        if not line.isspace():
            yield line, _parse(line), offset


def _is_rewritten(record: Record, rest: _Entries) -> bool:
    """A record that was hashed and signed again shows only in the link of the next."""
    line, after, _ = next(rest, (b"", None, 0))
    if after is None or after.seq != record.seq + 1:
        return False
    return after.prev != record.hash and _flaw(line, None) is None


@lru_cache(maxsize=2000)
def _flaw(line: bytes, key: str | None) -> str | None:
    fields = parse_line(line)
    flaw = record_flaw(fields, key) if fields else ("changed", "")
    return flaw and flaw[0]


def _parse(line: bytes) -> Record | None:
    try:
        return Record.model_validate_json(line.removeprefix(codecs.BOM_UTF8))
    except ValidationError:
        return None

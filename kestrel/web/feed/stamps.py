"""The time stamps beside the log, indexed by head. A stamp is shown only once its head is."""

import os
import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from kestrel.publiclog.chain import MAX_LINE
from kestrel.publiclog.stamps import Stamp, parse_stamp

_CHUNK = 1 << 18
_SEQ = re.compile(rb'\{"seq":([0-9]{1,18}),')


class StampIndex:
    _state: tuple[int, int, int] | None

    def __init__(self, path: Path) -> None:
        self._path = path
        self._forget()

    def refresh(self) -> None:
        try:
            status = self._path.stat()
        except FileNotFoundError:
            self._forget()
            return
        state = (status.st_ino, status.st_size, status.st_mtime_ns)
        if state == self._state:
            return
        if not has_grown(self._state, state):
            self._forget()
        with self._path.open("rb", _CHUNK) as file:
            file.seek(self._read)
            for line in whole_lines(file):
                seq = _SEQ.match(line)
                if seq and int(seq[1]) > (self._seqs[-1] if self._seqs else 0):
                    self._seqs.append(int(seq[1]))
                    self._starts.append(self._read)
                    self._ends.append(self._read + len(line))
                self._read += len(line)
        self._state = state

    def first_after(self, seq: int) -> int | None:
        """The first stamped head that is later than `seq`."""
        at = self.count(seq)
        return self._seqs[at] if at < len(self._seqs) else None

    def count(self, shown: int) -> int:
        """How many are public, with `shown` records."""
        return bisect_right(self._seqs, shown)

    def covering(self, seq: int, shown: int) -> Stamp | None:
        """The first public stamp of this record or of a later one."""
        at = bisect_left(self._seqs, seq)
        if at >= self.count(shown):
            return None
        return parse_stamp(b"".join(byte_range(self._path, self._starts[at], self._ends[at])))

    def content(self, shown: int) -> Iterator[bytes]:
        count = self.count(shown)
        return byte_range(self._path, 0, self._ends[count - 1] if count else 0)

    def _forget(self) -> None:
        self._seqs, self._starts, self._ends = array("q"), array("q"), array("q")
        self._read = 0
        self._state = None


def whole_lines(file: BinaryIO) -> Iterator[bytes]:
    """A line without its end is still being written."""
    while (line := file.readline(MAX_LINE)).endswith(b"\n") or len(line) == MAX_LINE:
        yield line


def has_grown(before: tuple[int, int, int] | None, now: tuple[int, int, int]) -> bool:
    """Whether the file was only appended to, judged by inode and size."""
    return before is not None and now[0] == before[0] and now[1] > before[1]


def byte_range(path: Path, start: int, end: int) -> Iterator[bytes]:
    if start < end:
        with path.open("rb") as file:
            for offset in range(start, end, _CHUNK):
                yield os.pread(file.fileno(), min(_CHUNK, end - offset), offset)

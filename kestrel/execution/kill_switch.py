"""The kill switch: a file, so that it needs no lock, no journal and no living daemon."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from kestrel.domain.text import one_line

HALT_FAULT = "halt"

# No operator's reason can begin so, as a tab in one is escaped.
_OWN = "kestrel\t"


@dataclass(frozen=True, slots=True)
class FileSwitch:
    path: Path
    own: bool = False
    """Whether a halt through it is Kestrel's own, rather than the operator's."""

    def reason(self) -> str | None:
        try:
            return _joined(self._lines()) or "halted"
        except FileNotFoundError:
            return "halted" if self.path.is_symlink() else None
        except OSError as error:
            return f"{self.path} cannot be read: {error.strerror}"

    def fault(self) -> str | None:
        """The standing fault, where a limit or a failure set the halt."""
        try:
            lines = self._lines()
        except OSError:
            return None
        own = _joined(line for line in lines if line.startswith(_OWN))
        return f"Kestrel halted entries: {own}. `kestrel resume` lifts the halt." if own else None

    def is_operators(self) -> bool:
        """Whether the halt can be read, and no limit or failure has a part in it."""
        try:
            self._lines()
        except OSError:
            return False
        return self.fault() is None

    def halt(self, reason: str) -> None:
        """Adds to any earlier reason. The file is the halt, so a full disk loses only the words."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # An empty file is the operator's halt, and must not come to look like Kestrel's alone.
        bare = self.own and self.reason() == "halted"
        try:
            file = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        except OSError:
            if not os.path.lexists(self.path):
                raise
            return
        line = "halted\n" * bare + _OWN * self.own + one_line(reason)
        with suppress(OSError):
            if line not in (lines := self._lines()):
                # A reason that was written by hand may lack its line feed.
                os.write(file, b"\n" * bool(lines and lines[-1]) + f"{line}\n".encode())
            os.fsync(file)
        os.close(file)
        self._sync_folder()

    def resume(self) -> None:
        self.path.unlink(missing_ok=True)
        self._sync_folder()

    def lift(self, cause: str) -> None:
        with suppress(OSError):
            lines = [line for line in self._lines() if line.strip()]
            if lines and all(line.startswith(_OWN + cause) for line in lines):
                self.resume()

    def _lines(self) -> list[str]:
        return self.path.read_text(encoding="utf-8", errors="replace").split("\n")

    def _sync_folder(self) -> None:
        """So that the file's coming or going outlasts a power cut."""
        with suppress(OSError):
            folder = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


def _joined(lines: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(one_line(s.removeprefix(_OWN)) for s in lines if s.strip()))


class DaemonSwitch:
    """The daemon's kill switch. A halt that the disk does not take holds all the same."""

    def __init__(self, path: Path) -> None:
        self.file = FileSwitch(path)
        self.holds: list[Callable[[], str | None]] = []
        """Each may give a reason to halt entries for as long as it lasts."""
        self._unwritten: list[tuple[str, bool]] = []

    def reason(self) -> str | None:
        with suppress(OSError):
            while self._unwritten:
                text, own = self._unwritten[0]
                FileSwitch(self.file.path, own).halt(text)
                del self._unwritten[0]
        reasons = (self.file.reason(), *(text for text, _ in self._unwritten))
        return next(filter(None, chain(reasons, (hold() for hold in self.holds))), None)

    def halt(self, reason: str, own: bool = True) -> None:
        self._unwritten.append((reason, own))
        self.reason()

    def lift(self, cause: str) -> None:
        if not self._unwritten:
            self.file.lift(cause)

    def is_operators(self) -> bool:
        """Whether no limit or failure has a part in the halt."""
        written = self.file.reason() is None or self.file.is_operators()
        return written and not any(own for _, own in self._unwritten)

    def resume(self) -> str | None:
        """Lift the halt, and return what it was."""
        reason = self.file.reason() or next((text for text, _ in self._unwritten), None)
        self._unwritten.clear()
        self.file.resume()
        return reason


class MemorySwitch:
    """For replay, which must not touch the home's own switch."""

    def __init__(self) -> None:
        self._reason: str | None = None

    def reason(self) -> str | None:
        return self._reason

    def halt(self, reason: str) -> None:
        self._reason = self._reason or reason

    def lift(self, cause: str) -> None:
        if self._reason and self._reason.startswith(cause):
            self.resume()

    def resume(self) -> None:
        self._reason = None

"""The kill switch: a file, so that it needs no lock, no journal and no living daemon."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from kestrel.domain.text import one_line
from kestrel.system.files import sync_folder

HALT_FAULT = "halt"
_BARE = "halted"

# No operator's reason can begin so, as a tab in one is escaped.
_OWN = "kestrel\t"


@dataclass
class FileSwitch:
    path: Path
    own: bool = False
    """Whether a halt through it is Kestrel's own, rather than the operator's."""

    def reason(self) -> str | None:
        return _joined(self._lines()) or None

    def fault(self) -> str | None:
        """The standing fault, where a limit or a failure has a part in the halt."""
        own = _joined(line for line in self._lines() if line.startswith(_OWN))
        return f"Kestrel halted entries: {own}. `kestrel resume` lifts the halt." if own else None

    def halt(self, reason: str) -> None:
        self._add(_OWN * self.own + one_line(reason))

    def resume(self) -> str:
        """Lift the halt, and return what it was."""
        reason = _joined(self._lines())
        self.path.unlink(missing_ok=True)
        with suppress(OSError):
            sync_folder(self.path)
        return reason

    def lift(self, cause: str) -> None:
        if (lines := self._lines()) and all(line.startswith(_OWN + cause) for line in lines):
            with suppress(OSError):
                self.resume()

    def _add(self, line: str) -> None:
        """Add a reason. The file is the halt, so a full disk loses only the words."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # An empty file is the operator's halt, and must not come to look like Kestrel's alone.
        bare = line.startswith(_OWN) and _read(self.path) == [_BARE]
        try:
            with self.path.open("ab", buffering=0) as file:
                if line not in (text := self.path.read_text("utf-8", "replace")).split("\n"):
                    # A reason that was written by hand may lack its line feed.
                    start = "\n" * (text[-1:] not in "\n") + f"{_BARE}\n" * bare
                    file.write(f"{start}{line}\n".encode())
                os.fsync(file.fileno())
        except OSError:
            if not os.path.lexists(self.path):
                raise
        with suppress(OSError):
            sync_folder(self.path)

    def _lines(self) -> list[str]:
        return _read(self.path)


def _read(path: Path) -> list[str]:
    """The reasons of a halt. Anything in the file's place is one."""
    try:
        lines = path.read_text(encoding="utf-8", errors="replace").split("\n")
    except FileNotFoundError:
        return [_BARE] if path.is_symlink() else []
    except OSError as error:
        return [f"{_OWN}{path} cannot be read: {error.strerror}"]
    return [line for line in lines if line.strip()] or [_BARE]


def _joined(lines: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(one_line(line.removeprefix(_OWN)) for line in lines))


@dataclass
class DaemonSwitch(FileSwitch):
    """The daemon's kill switch. A halt that the disk does not take holds all the same."""

    holds: list[Callable[[], str | None]] = field(default_factory=list)
    """Each may give a reason to halt entries for as long as it lasts."""
    _unwritten: list[str] = field(default_factory=list)

    def reason(self) -> str | None:
        with suppress(OSError):
            while self._unwritten:
                self._add(self._unwritten[0])
                del self._unwritten[0]
        return super().reason() or next(filter(None, (hold() for hold in self.holds)), None)

    def halt(self, reason: str, own: bool = True) -> None:
        self._unwritten.append(_OWN * own + one_line(reason))
        self.reason()

    def resume(self) -> str:
        reason = super().resume()
        self._unwritten.clear()
        return reason

    def _lines(self) -> list[str]:
        return super()._lines() + self._unwritten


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

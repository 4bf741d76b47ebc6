"""The kill switch: a file, so that it needs no lock, no journal and no living daemon."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from kestrel.domain.text import one_line
from kestrel.system.files import sync_folder

HALT_FAULT = "halt"
_BARE = "halted"

# No operator's reason can begin so, as a tab in one is escaped.
_OWN = "kestrel\t"


class MemorySwitch:
    """The reasons of a halt. By itself it serves a backtest, which must not halt the home."""

    def __init__(self, own: bool = True) -> None:
        """`own` says whether a halt through it is Kestrel's own, rather than the operator's."""
        self._own, self._unwritten = own, list[str]()

    def reason(self) -> str | None:
        return _joined(lines) if (lines := self._lines()) else None

    def fault(self) -> str | None:
        """The standing fault, where a limit or a failure has a part in the halt."""
        own = _joined(line for line in self._lines() if line.startswith(_OWN))
        return f"Kestrel halted entries: {own}. `kestrel resume` lifts the halt." if own else None

    def halt(self, reason: str, own: bool = True) -> None:
        self._unwritten.append(_OWN * (own and self._own) + (one_line(reason).strip() or _BARE))

    def resume(self) -> str:
        """Lift the halt, and return what it was."""
        reason, self._unwritten = _joined(self._lines()), []
        return reason

    def lift(self, cause: str) -> None:
        if (lines := self._lines()) and all(line.startswith(_OWN + cause) for line in lines):
            with suppress(OSError):
                self.resume()

    def _lines(self) -> list[str]:
        return self._unwritten


class FileSwitch(MemorySwitch):
    """A halt that the disk does not take holds all the same, for whoever has this very switch."""

    def __init__(self, path: Path, own: bool = False) -> None:
        super().__init__(own)
        self.path, self.holds = path, list[Callable[[], str | None]]()
        """Each hold may give a reason to halt entries for as long as it lasts."""

    def reason(self) -> str | None:
        with suppress(OSError):
            while self._unwritten:
                self._add(self._unwritten[0])
                del self._unwritten[0]
        return super().reason() or next(filter(None, (hold() for hold in self.holds)), None)

    def halt(self, reason: str, own: bool = True) -> None:
        super().halt(reason, own)
        self.reason()

    def resume(self) -> str:
        reason = super().resume()
        self.path.unlink(missing_ok=True)
        with suppress(OSError):
            sync_folder(self.path)
        return reason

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
        return _read(self.path) + self._unwritten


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

"""The kill switch: a file, so that it needs no lock, no journal and no living daemon."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from operator import call
from pathlib import Path

from kestrel.domain.text import one_line
from kestrel.system.files import sync_folder

HALT_FAULT = "halt"
_BARE = "halted"

# No operator's reason can begin so, as a tab in one is escaped.
_OWN = "kestrel\t"


class HaltSwitch:
    """The reasons of a halt. One that the disk does not take holds for whoever has this switch."""

    def __init__(self, path: Path | None = None, own: bool = False) -> None:
        """A backtest's has no `path`. With `own`, its halts are Kestrel's, not the operator's."""
        self.path, self._own, self._unwritten = path, own, list[str]()
        self.holds = list[Callable[[], str | None]]()
        """Each hold may give a reason to halt entries for as long as it lasts."""

    def reason(self) -> str | None:
        if self.path and self._unwritten:
            with suppress(OSError):
                while self._unwritten:
                    _add(self.path, self._unwritten[0])
                    del self._unwritten[0]
        lines = self._lines()
        return _joined(lines) if lines else next(filter(None, map(call, self.holds)), None)

    def fault(self) -> str | None:
        """The standing fault, where a limit or a failure has a part in the halt."""
        own = _joined(line for line in self._lines() if line.startswith(_OWN))
        return f"Kestrel halted entries: {own}. `kestrel resume` lifts the halt." if own else None

    def halt(self, reason: str, own: bool = True) -> None:
        self._unwritten.append(_OWN * (own and self._own) + (one_line(reason).strip() or _BARE))
        self.reason()

    def resume(self) -> str:
        """Lift the halt, and return what it was."""
        reason, self._unwritten = _joined(self._lines()), []
        if self.path:
            self.path.unlink(missing_ok=True)
            with suppress(OSError):
                sync_folder(self.path)
        return reason

    def lift(self, cause: str) -> None:
        if (lines := self._lines()) and all(line.startswith(_OWN + cause) for line in lines):
            with suppress(OSError):
                self.resume()

    def _lines(self) -> list[str]:
        return _read(self.path) + self._unwritten if self.path else self._unwritten


def _add(path: Path, line: str) -> None:
    """Add a reason. The file is the halt, so a full disk loses only the words."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # An empty file is the operator's halt, and must not come to look like Kestrel's alone.
    bare = line.startswith(_OWN) and _read(path) == [_BARE]
    try:
        with path.open("ab", buffering=0) as file:
            if line not in (text := path.read_text("utf-8", "replace")).split("\n"):
                # A reason that was written by hand may lack its line feed.
                start = "\n" * (text[-1:] not in "\n") + f"{_BARE}\n" * bare
                file.write(f"{start}{line}\n".encode())
            os.fsync(file.fileno())
    except OSError:
        if not os.path.lexists(path):
            raise
    with suppress(OSError):
        sync_folder(path)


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

"""The kill switch: a file, so that it needs no lock, no journal and no living daemon."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kestrel.domain.text import one_line


@dataclass(frozen=True, slots=True)
class FileSwitch:
    path: Path

    def reason(self) -> str | None:
        try:
            text = self.path.read_text(encoding="utf-8", errors="replace")
        except FileNotFoundError:
            return "halted" if self.path.is_symlink() else None
        except OSError as error:
            return f"{self.path} cannot be read: {error.strerror}"
        return "; ".join(one_line(line) for line in text.splitlines() if line.strip()) or "halted"

    def halt(self, reason: str) -> None:
        """Adds to any earlier reason. The file is the halt, so a full disk loses only the words."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            file = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        except OSError:
            if not os.path.lexists(self.path):
                raise
            return
        line = one_line(reason)
        with suppress(OSError):
            if line not in (self.reason() or "").split("; "):
                os.write(file, f"{line}\n".encode())
            os.fsync(file)
        os.close(file)
        self._sync_folder()

    def resume(self) -> None:
        self.path.unlink(missing_ok=True)
        self._sync_folder()

    def _sync_folder(self) -> None:
        """So that the file's coming or going outlasts a power cut."""
        with suppress(OSError):
            folder = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


class MemorySwitch:
    """For replay, which must not touch the home's own switch."""

    def __init__(self) -> None:
        self._reason: str | None = None

    def reason(self) -> str | None:
        return self._reason

    def halt(self, reason: str) -> None:
        self._reason = self._reason or reason

    def resume(self) -> None:
        self._reason = None

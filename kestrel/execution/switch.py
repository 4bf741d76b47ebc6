"""The kill switch: a file, so that it needs no lock, no journal and no living daemon."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class FileSwitch:
    path: Path

    def reason(self) -> str | None:
        try:
            return self.path.read_text(encoding="utf-8", errors="replace").strip() or "halted"
        except FileNotFoundError:
            return None
        except OSError as error:
            return f"{self.path} cannot be read: {error.strerror}"

    def halt(self, reason: str) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(reason + "\n", encoding="utf-8")

    def resume(self) -> None:
        self.path.unlink(missing_ok=True)


class MemorySwitch:
    """For replay, which must not touch the home's own switch."""

    def __init__(self) -> None:
        self._reason: str | None = None

    def reason(self) -> str | None:
        return self._reason

    def halt(self, reason: str) -> None:
        self._reason = reason

    def resume(self) -> None:
        self._reason = None

"""A home: the folder with config/, rules/, logs/ and state/, for one mode, account and daemon.

Its lock keeps a second daemon out, and ends with the process that holds it.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kestrel.domain.errors import InputError

_PACKAGE = Path(__file__).parent.parent
# A wheel carries config/ and rules/ inside the package; a checkout has them beside it.
DEFAULTS = _PACKAGE / "defaults" if (_PACKAGE / "defaults").is_dir() else _PACKAGE.parent

_LOCK_POLL_SECONDS = 0.02


@dataclass(frozen=True, slots=True)
class _Inside:
    name: str

    def __get__(self, home: "Home", _: type) -> Path:
        return home.root / self.name


@dataclass(frozen=True, slots=True)
class Home:
    root: Path

    logs = _Inside("logs")
    public_log = _Inside("logs/decisions.jsonl")
    public_key = _Inside("logs/decisions.pub")
    state = _Inside("state")
    journal = _Inside("state/journal.db")
    binding = _Inside("state/binding.json")
    signing_key = _Inside("state/signing.key")
    artefacts = _Inside("state/artefacts")
    audits = _Inside("state/audits")
    halt_file = _Inside("state/halt")
    lock_file = _Inside("state/daemon.lock")
    status_file = _Inside("state/daemon.json")
    candles = _Inside("state/candles.db")
    console_token = _Inside("state/console.token")
    start_marker = _Inside("state/starting")
    failure_marker = _Inside("state/failed")

    @classmethod
    def find(cls, given: Path | None) -> "Home":
        return cls(Path(given or os.environ.get("KESTREL_HOME") or ".").expanduser())

    def require(self) -> "Home":
        """Raises InputError for a folder that is no home, where a command would be lost unseen."""
        if not any((self.root / name).is_dir() for name in ("config", "rules", "state")):
            raise InputError(
                f"{self.root.absolute()} is not a Kestrel home, so nothing was done: "
                "name the daemon's with --home, or make one with `kestrel init`."
            )
        return self

    @property
    def settings_file(self) -> Path:
        return self._own_or_packaged("config") / "kestrel.yaml"

    @property
    def rules(self) -> Path:
        return self._own_or_packaged("rules")

    def prepare(self) -> None:
        self.logs.mkdir(parents=True, exist_ok=True)
        self.state.mkdir(mode=0o700, exist_ok=True)

    def _own_or_packaged(self, folder: str) -> Path:
        own = self.root / folder
        return own if own.exists() or own.is_symlink() else DEFAULTS / folder


class HomeInUseError(InputError):
    """Another process holds the lock."""


@contextmanager
def lock_home(home: Home, wait_seconds: float = 2) -> Iterator[None]:
    """Take it before the journal is opened. It waits out a command that holds it for a moment."""
    home.prepare()
    with home.lock_file.open("a+", encoding="utf-8") as file:
        deadline = time.monotonic() + wait_seconds
        while not _locked(file.fileno(), fcntl.LOCK_EX):
            if time.monotonic() >= deadline:
                pid = daemon_pid(home)
                raise HomeInUseError(
                    f"another Kestrel{f' (process {pid})' if pid else ''} is running in "
                    f"{home.root.absolute()}: stop it first, or give this one a home of its own"
                )
            time.sleep(_LOCK_POLL_SECONDS)
        try:
            file.truncate(0)
            os.write(file.fileno(), b"%d\n" % os.getpid())
        except OSError:
            pass  # A full disk must not keep the daemon from its positions.
        yield


def daemon_pid(home: Home) -> int | None:
    """The process that holds the home: None if there is none, 0 if its id is not known."""
    try:
        with home.lock_file.open("rb") as file:
            if _locked(file.fileno(), fcntl.LOCK_SH):
                return None
            text = file.read().strip()
    except FileNotFoundError:
        return None
    return int(text) if text.isdigit() else 0


def _locked(file: int, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True

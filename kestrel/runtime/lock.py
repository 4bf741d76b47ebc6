"""One daemon a home. The system holds the lock, so it ends with its process, however that ends."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kestrel.domain.errors import InputError
from kestrel.runtime.home import Home

_PAUSE = 0.02


class HomeInUseError(InputError):
    pass


@contextmanager
def lock_home(home: Home, wait_seconds: float = 2) -> Iterator[None]:
    """Take it before the journal is opened. It waits out a command that holds it for a moment."""
    home.prepare()
    with _lock_file(home).open("a+", encoding="utf-8") as file:
        deadline = time.monotonic() + wait_seconds
        while not _locked(file.fileno(), fcntl.LOCK_EX):
            if time.monotonic() >= deadline:
                pid = daemon_pid(home)
                raise HomeInUseError(
                    f"another Kestrel{f' (process {pid})' if pid else ''} is running in "
                    f"{home.root.absolute()}: stop it first, or give this one a home of its own"
                )
            time.sleep(_PAUSE)
        try:
            file.truncate(0)
            os.write(file.fileno(), b"%d\n" % os.getpid())
        except OSError:
            pass  # A full disk must not keep the daemon from its positions.
        yield


def daemon_pid(home: Home) -> int | None:
    """The process that holds the home: None if there is none, 0 if its id is not known."""
    try:
        with _lock_file(home).open("rb") as file:
            if _locked(file.fileno(), fcntl.LOCK_SH):
                return None
            text = file.read().strip()
    except FileNotFoundError:
        return None
    return int(text) if text.isdigit() else 0


def _lock_file(home: Home) -> Path:
    return home.state / "daemon.lock"


def _locked(file: int, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True

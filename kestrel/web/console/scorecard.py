"""The scorecard, worked out in a process of its own: it reads the whole journal, and no page may
wait for that. Run as a module, this is that process.
"""

import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Lock, Thread

from kestrel.config.home import Home
from kestrel.domain.errors import KestrelError
from kestrel.reports.scorecard import home_scorecard
from kestrel.scorecard.report.page import report_html

_REST = 10
"""It rests for this many times as long as it took, as the daemon shares the machine."""


@dataclass(frozen=True, slots=True)
class Worked:
    html: str
    problem: str
    time: int


class ScorecardWorker:
    def __init__(self, home: Home) -> None:
        self._home, self._lock, self._due = home, Lock(), 0.0
        self._process: subprocess.Popen[str] | None = None
        self._worked: Worked | None = None

    def latest(self, now: int) -> Worked | None:
        """Starts on a newer one where that is due. None until the first is ready."""
        with self._lock:
            if self._process is None and time.monotonic() >= self._due:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__, str(self._home.root)],
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    encoding="utf-8",
                    errors="replace",
                    start_new_session=True,
                )
                Thread(target=self._collect, args=(self._process, now), daemon=True).start()
        return self._worked

    def close(self) -> None:
        if process := self._process:
            process.kill()
            process.wait()

    def _collect(self, process: "subprocess.Popen[str]", now: int) -> None:
        began = time.monotonic()
        html, errors = process.communicate()
        problem = errors.strip().rpartition("\n")[2] or f"it ended with {process.returncode}"
        self._worked = Worked("", problem, now) if process.returncode else Worked(html, "", now)
        self._due = time.monotonic() + _REST * (time.monotonic() - began)
        self._process = None


if __name__ == "__main__":
    with suppress(OSError):
        os.nice(10)
    try:
        card, caveats = home_scorecard(Home(Path(sys.argv[1])))
        page = report_html(card, "Scorecard", caveats, whole=False)
        sys.stdout.buffer.write(page.encode(errors="replace"))
    except KestrelError as error:
        sys.exit(str(error))

"""The rule book of a running daemon: swapped whole between cycles, or not at all.

Files are read only once all of them have been still for a moment, so that a save can finish.
"""

import time
from collections.abc import Callable
from pathlib import Path

from kestrel.config.rule_files import load_rule_book, rule_paths
from kestrel.domain.errors import InputError, KestrelError
from kestrel.domain.ports import Alerts
from kestrel.domain.text import one_line
from kestrel.rules.book import RuleBook, edits
from kestrel.system.files import file_state

SETTLE_SECONDS = 2
# The cause of a refusal may pass with no change of the files, as when an audit is run.
RETRY_SECONDS = 30

_MOST_EDITS_TOLD = 8
_STANDING_IN = "No entries until this is fixed. Open positions are still managed."


class RuleReloader:
    def __init__(
        self,
        folder: Path,
        alerts: Alerts,
        admit: Callable[[RuleBook], None],
        seconds: Callable[[], float] = time.monotonic,
        stand_in: Callable[[], RuleBook | None] = lambda: None,
    ) -> None:
        """`admit` raises InputError for a valid book that must not be used all the same.

        Files that are refused at the start raise that too, unless there is a `stand_in`.
        """
        self._folder, self._alerts, self._admit, self._seconds = folder, alerts, admit, seconds
        self._paths = tuple(rule_paths(folder).values())
        self._seen = self._stamps()
        self._due, self._refusal = seconds() + SETTLE_SECONDS, ""
        self.standing_in = False
        """No files have been taken yet, and `book` is good for open positions alone."""
        try:
            self.book = load_rule_book(folder)
            admit(self.book)
        except InputError as error:
            if (book := stand_in()) is None:
                raise
            self.book, self.standing_in = book, True
            self._refuse(str(error))

    def refresh(self, force: bool = False) -> RuleBook:
        """Call at every tick and before every cycle; with `force` on SIGHUP, to skip the wait."""
        if (stamps := self._stamps()) != self._seen:
            self._seen = stamps
            self._due = self._seconds() + SETTLE_SECONDS
        if self._seconds() >= self._due:
            self._due = float("inf")
        elif not force:
            return self.book
        # After a forced read another stays due: file times are too coarse to show a write that
        # came in the same instant.
        try:
            self._reload()
        except (KestrelError, OSError) as error:
            if self._stamps() == self._seen:
                self._refuse(str(error))
        return self.book

    def _reload(self) -> None:
        book = load_rule_book(self._folder)
        if self._stamps() != self._seen:
            return
        changed = book.hash != self.book.hash
        if changed or self.standing_in:
            self._admit(book)
        if changed:
            self._alerts.event(_announcement(self.book, book))
            self.book = book
        self.standing_in = False
        self._alerts.clear("rules")

    def _refuse(self, cause: str) -> None:
        # A standing fault is not told again, and a fix that failed must not meet silence.
        if cause != self._refusal:
            self._alerts.clear("rules")
        self._refusal = cause
        effect = _STANDING_IN if self.standing_in else "The last good rules stay in force."
        self._alerts.fault("rules", f"{effect}\n{cause}")
        self._due = self._seconds() + RETRY_SECONDS

    def _stamps(self) -> list[tuple[int, ...]]:
        return [file_state(path) for path in self._paths]


def _announcement(old: RuleBook, new: RuleBook) -> str:
    told = edits(old, new)
    if (more := len(told) - _MOST_EDITS_TOLD) > 0:
        told[_MOST_EDITS_TOLD:] = [f"and {more} more"]
    return one_line(f"New rules are in force ({new.hash[:12]}): {'; '.join(told)}")

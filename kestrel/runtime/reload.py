"""The rule book of a running daemon: swapped whole between cycles, or not at all."""

from collections.abc import Callable
from pathlib import Path

from kestrel.domain.errors import InputError
from kestrel.domain.protocols import Alerts
from kestrel.rules.book import RuleBook
from kestrel.runtime.rule_files import load_rule_book


class RuleWatcher:
    def __init__(self, folder: Path, alerts: Alerts, admit: Callable[[RuleBook], None]) -> None:
        """`admit` raises InputError for a valid book that must not be used all the same."""
        self._folder, self._alerts, self._admit = folder, alerts, admit
        self.book = load_rule_book(folder)
        admit(self.book)

    def refresh(self, force: bool = False) -> RuleBook:
        """Call at every tick and before every cycle; with `force` on SIGHUP."""
        try:
            book = load_rule_book(self._folder)
            if book.hash != self.book.hash:
                self._admit(book)
                self.book = book
        except InputError as error:
            self._alerts.fault("rules", f"The last good rules stay in force. {error}")
        else:
            self._alerts.clear("rules")
        return self.book

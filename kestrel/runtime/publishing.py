"""Wires the feed and the export to a home. They read its public log, `feed` block and rules."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from kestrel.domain.errors import InputError
from kestrel.runtime.home import Home
from kestrel.runtime.rule_files import load_rule_book, rule_paths
from kestrel.runtime.settings import load_feed_settings
from kestrel.web.index import LogIndex
from kestrel.web.terms import Terms


def wall_clock() -> int:
    return time.time_ns() // 1_000_000


def open_index(
    home: Home,
    warn: Callable[[str], None],
    log: Path | None = None,
    now: Callable[[], int] = wall_clock,
) -> LogIndex:
    return LogIndex(log or home.public_log, _CurrentTerms(home, warn), now, warn)


class _CurrentTerms:
    """Follows edits, as the daemon does: a longer holding time must lengthen the delay at once."""

    def __init__(self, home: Home, warn: Callable[[str], None]) -> None:
        self._home, self._warn = home, warn
        self._seen = self._stamps()
        self._terms = self._load()

    def __call__(self) -> Terms:
        try:
            if (stamps := self._stamps()) != self._seen:
                self._seen = stamps
                terms = self._load()
                # Trades that were opened under a longer holding time keep it.
                hours = max(terms.max_holding_hours or 0, self._terms.max_holding_hours or 0)
                self._terms = replace(terms, max_holding_hours=hours or None)
        except (InputError, OSError) as error:
            self._warn(f"The feed keeps its last good settings and rules. {error}")
        return self._terms

    def _load(self) -> Terms:
        home = self._home
        feed, book = load_feed_settings(home), load_rule_book(home.rules)
        own_rules = (home.root / "rules").exists()
        return Terms(feed, book.risk_lexicon, book.limits.max_holding_hours if own_rules else None)

    def _stamps(self) -> list[tuple[Path, int, int, int]]:
        paths = (self._home.settings_file, *rule_paths(self._home.rules).values())
        found = ((path, path.stat()) for path in paths if path.exists())
        return [(path, stat.st_ino, stat.st_size, stat.st_ctime_ns) for path, stat in found]

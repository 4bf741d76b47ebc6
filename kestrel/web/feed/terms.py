"""What the feed publishes under: the delay, and the settings and rules that pages need.

The delay protects open stops. So while it cannot be read, nothing at all is published.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kestrel.config.home import Home
from kestrel.config.rule_files import load_rule_book, rule_paths
from kestrel.config.settings import load_publishing_settings
from kestrel.domain.errors import InputError
from kestrel.domain.times import SECOND
from kestrel.publiclog.delay import (
    DAEMONS_DELAY,
    OPEN_SINCE,
    at_stake,
    effective_delay,
    holding_file,
    read_holding,
)
from kestrel.publiclog.settings import FeedSettings
from kestrel.rules.book import RuleBook
from kestrel.system.files import file_state


class PausedError(InputError):
    """The delay cannot be read. The message is for the operator only."""


@dataclass(frozen=True, slots=True)
class Terms:
    feeds: tuple[FeedSettings, ...]
    """The settings of the home that publishes, and of the log's own. The longest delay counts."""
    book: RuleBook
    holding_hours: Mapping[str, int] = field(default_factory=dict)
    """By `rules_hash`, as the daemon wrote them beside the log."""
    max_holding_hours: int | None = None
    """That of the home's own rules, if it has any, for a log that came without those."""

    @property
    def feed(self) -> FeedSettings:
        return self.feeds[0]

    def delay(self, mode: str, rules_hash: str) -> int | None:
        """None where it cannot be known. Such a record is never shown."""
        hours = self.holding_hours.get(rules_hash, self.max_holding_hours)
        longest = self.holding_hours.get(DAEMONS_DELAY, 0) * SECOND
        for feed in self.feeds:
            if hours is None and feed.delay is None and at_stake(mode):
                return None
            longest = max(longest, effective_delay(feed, mode, hours or 0))
        return longest


class CurrentTerms:
    """Read again whenever one of their files has changed."""

    def __init__(self, home: Home, log: Path, warn: Callable[[str], None]) -> None:
        self._log, self._warn = log, warn
        origin = _home_of(log) if log != home.public_log else home
        homes = [home] if origin in (None, home) else [home, origin or home]
        self._homes = [each for each in homes if _has(each, "config")] or [origin or home]
        self._rules = origin if origin and _has(origin, "rules") else home
        self._stray = origin is None and not _has(home, "config")
        self._configured: set[Home] = set()
        self._seen, self._paused = self._file_states(), ""
        self._book = load_rule_book(self._rules.rules)
        self._terms = self._load()
        if self._stray and self._terms.feed.delay is None:
            warn(
                f"{log} is in no home and there is no config/ here, so its feed.delay is not "
                "known and live records are held back. Give the daemon's --home."
            )

    def __call__(self) -> Terms:
        if (states := self._file_states()) != self._seen:
            self._seen = states
            self._reload()
        if self._paused:
            raise PausedError(self._paused)
        return self._terms

    def _reload(self) -> None:
        try:
            self._book = load_rule_book(self._rules.rules)
        except (InputError, OSError) as error:
            self._warn(f"The feed keeps its last good rules. {error}")
        try:
            # Followers are told of new terms, and must not learn from that when a position opens.
            if (terms := self._load()) != self._terms:
                self._terms = terms
        except (InputError, OSError) as error:
            self._paused = f"Nothing is published until the delay can be read. {error}"
            self._warn(self._paused)
        else:
            if self._paused:
                self._warn("Resolved: the feed is publishing again.")
            self._paused = ""

    def _load(self) -> Terms:
        for home in self._homes:
            if _has(home, "config"):
                self._configured.add(home)
            elif home in self._configured:
                raise InputError(f"{home.root / 'config'} is gone: restore it")
        feeds = tuple(map(load_publishing_settings, self._homes))
        if self._stray:
            return Terms(feeds, self._book)
        hours = self._book.longest_hold if _has(self._rules, "rules") else None
        holding = read_holding(self._log)
        holding.pop(OPEN_SINCE, None)
        return Terms(feeds, self._book, holding, hours)

    def _file_states(self) -> list[object]:
        settings = (home.settings_file for home in self._homes)
        paths = (*settings, holding_file(self._log), *rule_paths(self._rules.rules).values())
        return [file_state(path) for path in paths]


def _home_of(log: Path) -> Home | None:
    for path in (log.absolute(), log.resolve()):
        home = Home(path.parent.parent)
        if path.parent == home.logs and any(_has(home, n) for n in ("config", "rules", "state")):
            return home
    return None


def _has(home: Home, folder: str) -> bool:
    return (home.root / folder).exists() or (home.root / folder).is_symlink()

"""Wires the feed and the export to a home. They read its public log, `feed` block and rules."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kestrel.config.home import Home
from kestrel.config.rule_files import load_rule_book, rule_paths
from kestrel.config.settings import load_feed_settings
from kestrel.domain.errors import InputError
from kestrel.publiclog.delay import holding_file, read_holding
from kestrel.publiclog.settings import FeedSettings
from kestrel.rules.book import RuleBook
from kestrel.system.clock import wall_time
from kestrel.web.feed.index import LogIndex, Terms
from kestrel.web.feed.server import listen, serving


def open_index(
    home: Home,
    warn: Callable[[str], None],
    log: Path | None = None,
    now: Callable[[], int] = wall_time,
) -> LogIndex:
    log = log or home.public_log
    return LogIndex(log, _CurrentTerms(home, log, warn), now, warn)


class _CurrentTerms:
    """Read again whenever one of their files has changed."""

    def __init__(self, home: Home, log: Path, warn: Callable[[str], None]) -> None:
        self._home, self._log, self._warn = home, log, warn
        self._seen = self._stamps()
        self._terms = self._load()

    def __call__(self) -> Terms:
        try:
            if (stamps := self._stamps()) != self._seen:
                self._seen = stamps
                self._terms = self._load()
        except (InputError, OSError) as error:
            self._warn(f"The feed keeps its last good settings and rules. {error}")
        return self._terms

    def _load(self) -> Terms:
        home = self._home
        feed, book = load_feed_settings(home), load_rule_book(home.rules)
        hours = book.limits.max_holding_hours if (home.root / "rules").exists() else None
        return Terms(feed, book.risk_lexicon, read_holding(self._log), hours)

    def _stamps(self) -> list[tuple[Path, int, int, int]]:
        home = self._home
        paths = (home.settings_file, holding_file(self._log), *rule_paths(home.rules).values())
        found = ((path, path.stat()) for path in paths if path.exists())
        return [(path, stat.st_ino, stat.st_size, stat.st_ctime_ns) for path, stat in found]


@contextmanager
def demo_page(home: Home, port: int, book: RuleBook, warn: Callable[[str], None]) -> Iterator[str]:
    """Serves the home's log on loopback with no delay, on another port if `port` is taken."""
    terms = Terms(FeedSettings(), book.risk_lexicon)
    try:
        listener = listen(terms.feed.host, port)
    except InputError:
        listener = listen(terms.feed.host, 0)
    with serving(LogIndex(home.public_log, lambda: terms, wall_time, warn), listener) as address:
        yield address

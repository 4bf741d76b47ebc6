"""The rule book of a running daemon: swapped whole between cycles, or not at all.

Files are read only once all of them have been still for a moment, so that a save or a copy can
finish. One that died half-way may leave valid YAML, so a file that has lost its end is held back.
"""

import time
from collections.abc import Callable, Mapping
from pathlib import Path

from kestrel.domain.errors import KestrelError
from kestrel.domain.protocols import Alerts
from kestrel.domain.text import one_line
from kestrel.rules.book import RuleBook, edits
from kestrel.runtime.reader.mistakes import Mistake, MistakesError, Place
from kestrel.runtime.reader.tree import Node
from kestrel.runtime.rule_files import RuleFile, read_rule_files, rule_paths

SETTLE_SECONDS = 2
# The cause of a refusal may pass with no change of the files, as when an audit is run.
RETRY_SECONDS = 30

_MOST_EDITS_TOLD = 8
_END_MARK = "..."


class RuleWatcher:
    def __init__(
        self,
        folder: Path,
        alerts: Alerts,
        admit: Callable[[RuleBook], None],
        seconds: Callable[[], float] = time.monotonic,
    ) -> None:
        """`admit` raises InputError for a valid book that must not be used all the same."""
        self._folder, self._alerts, self._admit, self._seconds = folder, alerts, admit, seconds
        self._paths = tuple(rule_paths(folder).values())
        self._seen = self._stamps()
        draft, self._files = read_rule_files(folder)
        self.book = draft.finish(RuleBook)
        admit(self.book)
        self._due = seconds() + SETTLE_SECONDS

    def refresh(self, force: bool = False) -> RuleBook:
        """Call at every tick and before every cycle; with `force` on SIGHUP, to skip the wait."""
        if (stamps := self._stamps()) != self._seen:
            self._seen = stamps
            self._read_in(SETTLE_SECONDS)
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
                self._alerts.fault("rules", f"The last good rules stay in force.\n{error}")
                self._read_in(RETRY_SECONDS)
        return self.book

    def _reload(self) -> None:
        draft, files = read_rule_files(self._folder)
        book = draft.finish(RuleBook)
        if self._stamps() != self._seen:
            return
        if cuts := _cuts(self._files, files):
            raise MistakesError(cuts)
        if book.hash != self.book.hash:
            self._admit(book)
            self._alerts.event(_announcement(self.book, book))
            self.book = book
        self._files = files
        self._alerts.clear("rules")

    def _read_in(self, seconds: float) -> None:
        self._due = self._seconds() + seconds

    def _stamps(self) -> list[tuple[int, ...]]:
        return [_stamp(path) for path in self._paths]


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()
    # The change time moves even where a copy keeps the size and the modification time.
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _announcement(old: RuleBook, new: RuleBook) -> str:
    told = edits(old, new)
    if (more := len(told) - _MOST_EDITS_TOLD) > 0:
        told[_MOST_EDITS_TOLD:] = [f"and {more} more"]
    return one_line(f"New rules are in force ({new.hash[:12]}): {'; '.join(told)}")


def _cuts(before: Mapping[str, RuleFile], after: Mapping[str, RuleFile]) -> list[Mistake]:
    return [
        Mistake(
            Place(file.tree.place.source, file.text.rstrip().count("\n") + 1),
            f"the file looks cut short, as {sign}: save it again in full or, "
            f"if it is complete, add a last line of three dots ({_END_MARK})",
        )
        for name, file in after.items()
        if (sign := _sign_of_a_cut(before[name], file))
    ]


def _sign_of_a_cut(old: RuleFile, new: RuleFile) -> str | None:
    if _marked_whole(new):
        return None
    if _marked_whole(old):
        return "its closing dots are gone"
    if _follow(new.tree, _last_keys(old.tree)) is None:
        return "its last entry is gone"
    keys = _last_keys(new.tree)
    last, was = _follow(new.tree, keys), _follow(old.tree, keys)
    # Some editors never end the last line, so that alone is no sign.
    ends_in_value = last and isinstance(last.value, str) and new.text.endswith(last.value)
    if last and ends_in_value and old.text.endswith("\n") and (not was or was.value != last.value):
        return "it stops at a changed value with no line break"
    return None


def _marked_whole(file: RuleFile) -> bool:
    return _END_MARK in map(str.rstrip, file.text.split("\n"))


def _last_keys(node: Node) -> list[str]:
    """The way to the last entry. One in brackets counts whole, as no cut of it is valid."""
    if node.quoted or not (children := node.children()):
        return []
    key = list(children)[-1]
    return [key, *_last_keys(children[key])]


def _follow(node: Node | None, keys: list[str]) -> Node | None:
    for key in keys:
        node = node and node.children().get(key)
    return node

"""The rule book of a running daemon: swapped whole between cycles, or not at all.

Files are read only once all of them have been still for a moment, so that a save or a copy can
finish. One that died half-way may leave valid YAML, so a file that has lost its end is held back.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from itertools import takewhile
from pathlib import Path

from kestrel.config.reader.mistakes import Mistake, MistakesError, Place
from kestrel.config.reader.tree import Node
from kestrel.config.rule_files import RuleFile, read_rule_files, rule_paths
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
_END_MARK = "..."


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
            draft, self._files = read_rule_files(folder)
            self.book = draft.finish(RuleBook)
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
        draft, files = read_rule_files(self._folder)
        book = draft.finish(RuleBook)
        if self._stamps() != self._seen:
            return
        if not self.standing_in and (cut := list(cuts(self._files, files))):
            raise MistakesError(cut)
        changed = book.hash != self.book.hash
        if changed or self.standing_in:
            self._admit(book)
        if changed:
            self._alerts.event(_announcement(self.book, book))
            self.book = book
        self._files, self.standing_in = files, False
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


def cuts(before: Mapping[str, RuleFile], after: Mapping[str, RuleFile]) -> Iterator[Mistake]:
    """A mistake for each file that seems to have lost its end since it was last taken."""
    for name, new in after.items():
        old, lines = before.get(name), new.text.rstrip().split("\n")
        if old is None or not old.tree.children() or _marks_the_end(lines, old):
            continue
        emptied = [] if new.tree.children() else list(old.tree.children())[-1:]
        if lost := emptied or _lost_entry(old.tree, new.tree):
            sign = f"its last entry is gone ({'.'.join(lost)})"
            fix = f"if you removed it, add a last line of three dots ({_END_MARK})"
        elif _stops_within_a_value(old, new):
            sign = "it stops at a changed value with no line break"
            fix = "if the value is whole, add the line break"
        else:
            continue
        message = f"the file looks cut short, as {sign}: {fix}; if not, save it again in full"
        yield Mistake(Place(new.tree.place.source, len(lines)), message)


def _marks_the_end(lines: list[str], old: RuleFile) -> bool:
    """YAML's own mark, or a new comment, as when the last entry is commented out."""
    tail = takewhile(lambda line: line[:1] in "#" or line == _END_MARK, map(str.strip, lines[::-1]))
    return any(line == _END_MARK or line not in old.text for line in tail)


def _lost_entry(old: Node, new: Node) -> list[str]:
    """The keys of an entry that is missing from the very end. No cut within brackets is valid."""
    before, after = old.children(), new.children()
    if new.quoted or not before or not after:
        return []
    was, last = list(before)[-1], list(after)[-1]
    if isinstance(old.value, list):
        if len(after) < len(before):
            return [] if _bare(before[was]) == _bare(after[last]) else [was]
    elif [key for key in after if key in before] != [key for key in before if key in after]:
        return []
    elif was != last:
        renamed = last not in before and len(after) >= len(before)
        return [] if was in after or renamed else [was]
    lost = _lost_entry(before[was], after[last])
    return [last, *lost] if lost else []


def _bare(node: Node) -> object:
    return {key: _bare(child) for key, child in node.children().items()} or node.value


def _stops_within_a_value(old: RuleFile, new: RuleFile) -> bool:
    was, last = old.tree, new.tree
    while children := last.children():
        key = list(children)[-1]
        was, last = was.child(key), children[key]
    value, earlier = str(last.value), str(was.value)
    # Some editors never end the last line, and neither may one who types a file afresh.
    unended = old.text.endswith("\n") and new.text.endswith(value)
    afresh = new.text.partition("\n")[0] != old.text.partition("\n")[0]
    return unended and value != earlier and (earlier.startswith(value) or not afresh)

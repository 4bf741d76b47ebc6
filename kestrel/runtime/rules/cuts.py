"""Tells a save that died half-way, yet left valid YAML, by the version of the file before it.

A cut takes only from the end, and leaves the rest in its order. An edit that does just the same
cannot be told from one, so it is held back until the operator marks the file's end.
"""

from collections.abc import Iterator, Mapping
from itertools import takewhile

from kestrel.runtime.reader.mistakes import Mistake, Place
from kestrel.runtime.reader.tree import Node
from kestrel.runtime.rules.files import RuleFile

_END_MARK = "..."


def cuts(before: Mapping[str, RuleFile], after: Mapping[str, RuleFile]) -> Iterator[Mistake]:
    for name, new in after.items():
        old, lines = before[name], new.text.rstrip().split("\n")
        if _marks_the_end(lines, old):
            continue
        if lost := _lost_entry(old.tree, new.tree):
            sign = f"its last entry is gone ({'.'.join(lost)})"
            mend = f"if you removed it, add a last line of three dots ({_END_MARK})"
        elif _stops_within_a_value(old, new):
            sign = "it stops at a changed value with no line break"
            mend = "if the value is whole, add the line break"
        else:
            continue
        message = f"the file looks cut short, as {sign}: {mend}; if not, save it again in full"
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

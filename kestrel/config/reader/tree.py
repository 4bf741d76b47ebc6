"""YAML as a tree of text that remembers its lines.

It is built from the parser's events, so that a duplicate key is seen and an alias bomb is refused
before it grows. No message quotes a line, which might hold a secret.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import yaml

from kestrel.config.reader.mistakes import Mistake, MistakesError, Place, mistake_at

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_MAX_DEPTH = 20
# In characters with every alias spelt out, each value counting for ten more.
_MAX_SIZE, _VALUE_SIZE = 1_500_000, 10

_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_IDLE_INDENT = re.compile(r"^[ \t\u3000]+(?=#|$)", re.MULTILINE)
# YAML takes this for the start of a key, and reads the block wrongly with no complaint.
_WIDE_INDENT = re.compile(r"^ *\u3000", re.MULTILINE)
# Most of these are sound within a value of several lines, so they only explain a failure.
_SLIPS = {
    _WIDE_INDENT: "this line is indented with a full-width space: use plain spaces",
    re.compile(r" *\t"): "this line is indented with a tab: indent with spaces",
    re.compile(r"<{7} |={7}$|>{7} "): "this is a merge conflict's marker: finish the merge",
    re.compile("```"): "this is a Markdown fence, pasted along with the text: remove the line",
    re.compile(r" *[\w-]+ *：(?!.*: )"): "this colon is full-width: write a plain : and a space",
    re.compile(r" *[\w-]+:(?!//)[^\s:](?!.*: )"): "no space follows the colon: add one",
    re.compile(r" *[\w-]+ *="): "this is not YAML's way to set a key: write `key: value`",
}


@dataclass(frozen=True, slots=True)
class Node:
    value: "str | list[Node] | dict[str, Node]"
    place: Place
    """Under a key, the key's line."""
    quoted: bool = False
    """Text in quotes, or a collection in brackets: either way its end is marked."""

    def children(self) -> "dict[str, Node]":
        """The nodes within, by key. A list's items go by their number, from 1."""
        if isinstance(self.value, list):
            return {str(number): item for number, item in enumerate(self.value, 1)}
        return {} if isinstance(self.value, str) else self.value

    def child(self, key: str) -> "Node":
        """The node under `key`, or an empty one."""
        return self.children().get(key) or Node("", self.place)

    def at(self, keys: Iterable[str]) -> "Node":
        """The node at the end of a path of keys, or an empty one."""
        return reduce(Node.child, keys, self)

    def under(self, *keys: str) -> "Node":
        """A tree that holds only this node, at the end of a path of keys."""
        return reduce(lambda node, key: Node({key: node}, self.place), reversed(keys), self)


def parse(text: str, source: str, mistakes: list[Mistake], at: Place | None = None) -> Node | None:
    """Parse YAML into a tree, or into None if it holds only comments.

    Raises MistakesError where reading cannot go on, and adds other mistakes to `mistakes`.
    `at` is the place of every value, for text that has no lines of its own.
    """
    text = _IDLE_INDENT.sub("", text.replace("\xa0", " "))
    if control := _CONTROL.search(text):
        line = text.count("\n", 0, control.start()) + 1
        cause = f"control character U+{ord(control[0]):04X}"
        raise mistake_at(source, line, f"{cause}: remove it, and save the file as plain text")
    try:
        root = _Builder(text, source, mistakes, at).document()
    except yaml.MarkedYAMLError as error:
        raise MistakesError(_slips(text, source) or [_syntax(error, text, source)]) from None
    misread = root and (isinstance(root.value, str) or _WIDE_INDENT.search(text))
    if misread and (slips := _slips(text, source)):
        raise MistakesError(slips)
    return root


def _slips(text: str, source: str) -> list[Mistake]:
    return [
        Mistake(Place(source, number), message)
        for number, line in enumerate(text.split("\n"), 1)
        for pattern, message in _SLIPS.items()
        if pattern.match(line[:200])
    ]


def _syntax(error: yaml.MarkedYAMLError, text: str, source: str) -> Mistake:
    context = error.context or ""
    mark, fix = error.problem_mark, "check the indentation, and quote text that holds : or #"
    if "flow" in context or "quoted" in context:
        mark, fix = error.context_mark, "check the commas, brackets and quotes from here on"
    elif "simple key" in context:
        mark, fix = error.context_mark, "write `key: value`, or begin a comment with #"
    line = min(mark.line + 1 if mark else 1, text.rstrip().count("\n") + 1)
    return Mistake(Place(source, line), f"this is not valid YAML ({error.problem}): {fix}")


class _Builder:
    def __init__(self, text: str, source: str, mistakes: list[Mistake], at: Place | None) -> None:
        self._events = yaml.parse(text, _LOADER)
        self._source, self._mistakes, self._at = source, mistakes, at
        self._anchors: dict[str, tuple[Node, int]] = {}
        self._size = 0

    def document(self) -> Node | None:
        root = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (node := self._node(event, 0)).value != "":
                if root is not None:
                    raise self._refusal(event, "a second document begins here: remove the ---")
                root = node
        return root

    def _node(self, event: Any, depth: int) -> Node:
        place, before = self._at or Place(self._source, event.start_mark.line + 1), self._size
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                cause = "a value that begins with * is a YAML alias, and this one has no anchor"
                raise self._refusal(event, f"{cause} above it: put the value in quotes")
            node, size = self._anchors[event.anchor]
            self._grow(event, size)
            return replace(node, place=place)
        if depth > _MAX_DEPTH:
            raise self._refusal(event, "this is nested too deeply: check the brackets")
        if event.tag and not re.search(r":(str|int|float|bool|null|seq|map)$", event.tag):
            raise self._refusal(event, "a value that begins with ! is a YAML tag: put it in quotes")
        self._grow(event, _VALUE_SIZE + len(getattr(event, "value", "")))
        if isinstance(event, yaml.ScalarEvent):
            node = Node(event.value, place, bool(event.style))
        elif isinstance(event, yaml.SequenceStartEvent):
            items = [item for _, item in self._children(depth)]
            node = Node(items, place, bool(event.flow_style))
        else:
            node = Node(self._mapping(depth), place, bool(event.flow_style))
        if event.anchor:
            self._anchors[event.anchor] = node, self._size - before
        return node

    def _children(self, depth: int) -> list[tuple[Any, Node]]:
        children = []
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            children.append((event, self._node(event, depth + 1)))
        return children

    def _mapping(self, depth: int) -> dict[str, Node]:
        children = self._children(depth)
        entries: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        name, end = "", -2
        for (start, key), (last, node) in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key.value, str):
                raise self._refusal(start, "a key must be a plain word: check the brackets")
            if start.start_mark.index == end + 1 and key.value[:1].isdigit() and not node.value:
                # Within braces YAML reads `scale: 0,5` as a scale of 0 and a key called 5.
                entries[name] = replace(entries[name], value=f"{entries[name].value},{key.value}")
            elif key.value == "<<":
                for block in node.value if isinstance(node.value, list) else [node]:
                    if not isinstance(block.value, dict):
                        raise self._refusal(start, "<< takes a block of keys: give it an alias")
                    merged = block.value | merged
                continue
            elif (name := key.value) in entries:
                first = entries[name].place.line
                message = f"duplicate key {name!r}, already on line {first}: keep one of the two"
                self._mistakes.append(Mistake(key.place, message))
            else:
                entries[name] = replace(node, place=key.place)
            end = last.end_mark.index if isinstance(node.value, str) and node.value else -2
        return merged | entries

    def _grow(self, event: Any, size: int) -> None:
        self._size += size
        if self._size > _MAX_SIZE:
            cause = "aliases expand" if isinstance(event, yaml.AliasEvent) else "values add up"
            raise self._refusal(event, f"the {cause} to over 1 MB: write out only what is needed")

    def _refusal(self, event: Any, message: str) -> MistakesError:
        return mistake_at(self._source, event.start_mark.line + 1, message)

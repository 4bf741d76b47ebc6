"""Reads a grid of rule settings into rule books. All are checked before any is replayed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from operator import getitem
from pathlib import Path
from typing import Any

from kestrel.config.reader.mistakes import Mistake, MistakesError, mistake_at, near_match
from kestrel.config.reader.text import read_text
from kestrel.config.reader.tree import Node, parse
from kestrel.config.rule_files import load_rule_book, read_rule_files
from kestrel.domain.errors import InputError
from kestrel.rules.book import RuleBook

MOST_POINTS = 2000

_HOW = "write each setting with the values to try, as in `threshold.base: [75, 80]`"

Keys = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Point:
    settings: dict[str, Any]
    """What the grid set, by dotted name. Empty for the rules as they are."""
    book: RuleBook
    current: bool = False
    """These are the rules as they are."""


def read_grid(path: Path, rules: Path) -> list[Point]:
    """Each distinct rule book of the grid. The current rules come first, unless it holds them."""
    current, axes = load_rule_book(rules), _axes(path)
    if (size := math.prod(map(len, axes.values()))) > MOST_POINTS:
        message = f"this makes {size:,} combinations: take values out, down to {MOST_POINTS:,}"
        raise mistake_at(path, 1, message)
    points: dict[str, Point] = {}
    for values in product(*axes.values()):
        point = _point(dict(zip(axes, values, strict=True)), rules)
        points.setdefault(point.book.hash, replace(point, current=point.book.hash == current.hash))
    return ([] if current.hash in points else [Point({}, current, True)]) + list(points.values())


def _axes(path: Path) -> dict[Keys, list[Node]]:
    if not path.is_file():
        raise InputError(f"{path} is not a file: --grid takes a YAML file; in it, {_HOW}")
    mistakes: list[Mistake] = []
    tree = parse(read_text(path), str(path), mistakes)
    if tree is None or not isinstance(tree.value, dict) or not tree.value:
        raise mistake_at(path, tree.place.line if tree else 1, f"this is not a grid: {_HOW}")
    axes: dict[Keys, list[Node]] = {}
    for keys, node in _leaves(tree, ()):
        values, name = node.value if isinstance(node.value, list) else [node], ".".join(keys)
        if any(keys[: len(other)] == other[: len(keys)] for other in axes):
            mistakes.append(Mistake(node.place, f"{name} is set twice: keep one of them"))
        elif not node.value:
            mistakes.append(Mistake(node.place, f"{name} has no values: {_HOW}"))
        axes[keys] = values
    if mistakes:
        raise MistakesError(mistakes)
    return axes


def _leaves(node: Node, keys: Keys) -> Iterator[tuple[Keys, Node]]:
    """Each setting with its path of keys. Dots and indentation mean the same."""
    if isinstance(node.value, dict) and node.value:
        for key, inner in node.value.items():
            yield from _leaves(inner, (*keys, *key.split(".")))
    else:
        yield keys, node


def _point(chosen: dict[Keys, Node], rules: Path) -> Point:
    draft, _ = read_rule_files(rules)
    for keys, value in chosen.items():
        draft.add(value.under(*keys), RuleBook)
    try:
        book = draft.finish(RuleBook)
    except MistakesError as error:
        raise MistakesError(_in_the_grid(mistake, chosen) for mistake in error.mistakes) from None
    if idle := list(_idle_params(book, chosen)):
        raise MistakesError(idle)
    values = book.model_dump(mode="json")
    return Point({".".join(keys): reduce(getitem, keys, values) for keys in chosen}, book)


def _idle_params(book: RuleBook, chosen: dict[Keys, Node]) -> Iterator[Mistake]:
    """Find the grid's params that no expression reads, which would make every row the same."""
    for name, playbook in book.playbooks.custom.items():
        unused = playbook.unused_params()
        for param in unused:
            if node := chosen.get(("playbooks", "custom", name, "params", param)):
                near = near_match(param, playbook.params.keys() - unused)
                fix = f"did you mean {near!r}?" if near else "remove it from the grid"
                yield Mistake(node.place, f"no expression of {name} reads {param!r}: {fix}")


def _in_the_grid(mistake: Mistake, chosen: dict[Keys, Node]) -> Mistake:
    """Move a mistake from a rule file to the grid, and name the values that caused it."""
    first = next(iter(chosen.values())).place
    if mistake.place.source == first.source:
        return mistake
    values = (f"{'.'.join(k)} {v.value}" for k, v in chosen.items() if isinstance(v.value, str))
    return Mistake(first, f"with {', '.join(values) or 'this grid'}: {mistake}")

"""Reads the rule files of earlier releases, and gives them the changelog's upgrade steps.

No file is changed.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from kestrel.config.reader.mistakes import Mistake
from kestrel.config.reader.tree import Node
from kestrel.scanner.plan import STOP_KEYS, TARGET_KEYS

_OLD = "For the old behaviour write"
_STRATEGY = f"{_OLD} `{{stop_atr: 2, reward_ratio: 2, score: 80, max_stop_pct: 15}}`"
_SCORE = f"a playbook with no `score` now has 90. {_OLD} `score: 80`"
_EXAMPLE = (
    "`enabled: true` keeps this example trading beside a strategy of your own, and in live mode. "
    "Delete the line to stop that"
)
_NUMBERS = (
    "numbers are now read by code, and briefs show the shipped facts. "
    f"{_OLD} `by: model` and `facts: []`"
)
_HEADINGS = f"the lexicon now has the shipped headings. {_OLD} `headings: []`"
_MASKING = "`masking` has no effect, as notes are always masked as headlines are. Remove it"
_ALARM = "`alarm` has no effect, as the reader raises alarms. Use the shipped `news` reading"
_RETIRED = re.compile("/masking|.*/readings/[^/]+/values/alarm")


def migrated(files: dict[str, Node]) -> dict[str, Node]:
    """The files' trees without their retired keys."""
    return files | {"rubric": _current(files["rubric"])} if "rubric" in files else files


def _current(node: Node, path: str = "") -> Node:
    if isinstance(node.value, list):
        return replace(node, value=[_current(item, path) for item in node.value])
    if isinstance(node.value, str):
        return node
    kept = (key for key in node.value if not _RETIRED.fullmatch(f"{path}/{key}"))
    return replace(node, value={key: _current(node.value[key], f"{path}/{key}") for key in kept})


def upgrade_steps(book: Node) -> list[Mistake]:
    """The steps that these files still need, each at its line. `book` has a key for each file."""
    return [Mistake(node.place, f"to upgrade: {step}") for node, step in _steps(book)]


def _steps(book: Node) -> Iterator[tuple[Node, str]]:
    for name, strategy in book.at(("signals", "strategies")).children().items():
        keys = strategy.children().keys()
        if keys.isdisjoint(STOP_KEYS) or keys.isdisjoint((*TARGET_KEYS, "roi")):
            yield strategy, f"{name} no longer gets a plan by default. {_STRATEGY}"
    rubric, lexicon, playbooks = map(book.child, ("rubric", "risk_lexicon", "playbooks"))
    for reading in rubric.child("readings").children().values():
        if any(
            "alarm" in value.children() for value in reading.child("values").children().values()
        ):
            yield reading, _ALARM
    # The other steps fit new files too, so they wait for a mark of what 0.2.0 or 0.1.0 shipped.
    if masking := rubric.children().get("masking"):
        yield masking, _MASKING
    elif _lacks(rubric, "facts") and _lacks(lexicon, "headings"):
        yield from ((rubric, _NUMBERS), (lexicon, _HEADINGS))
    else:
        return
    for playbook in playbooks.child("custom").children().values():
        if _lacks(playbook, "score"):
            yield playbook, _SCORE
    for example in playbooks.children().values():
        if (enabled := example.child("enabled")).value == "true":
            yield enabled, _EXAMPLE


def _lacks(block: Node, key: str) -> bool:
    return bool(block.children()) and key not in block.children()

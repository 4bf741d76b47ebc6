"""Reads the rule files of earlier releases, and gives them the changelog's upgrade steps.

No file is changed.
"""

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


def migrated(files: dict[str, Node]) -> dict[str, Node]:
    """The files' trees without their retired keys."""
    if (rubric := files.get("rubric")) and "masking" in (keys := rubric.children()):
        kept = {key: node for key, node in keys.items() if key != "masking"}
        return files | {"rubric": replace(rubric, value=kept)}
    return files


def upgrade_steps(book: Node) -> list[Mistake]:
    """The steps that these files still need, each at its line. `book` has a key for each file."""
    return [Mistake(node.place, f"to upgrade: {step}") for node, step in _steps(book)]


def _steps(book: Node) -> Iterator[tuple[Node, str]]:
    for name, strategy in book.at(("signals", "strategies")).children().items():
        keys = strategy.children().keys()
        if keys.isdisjoint(STOP_KEYS) or keys.isdisjoint((*TARGET_KEYS, "roi")):
            yield strategy, f"{name} no longer gets a plan by default. {_STRATEGY}"
    rubric, lexicon, playbooks = map(book.child, ("rubric", "risk_lexicon", "playbooks"))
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

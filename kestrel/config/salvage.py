"""What can still be read of broken settings, to reach an open position with. Never for entries.

Each line and each variable is read by itself, so that a mistake costs only what it touches.
"""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from kestrel.config.environment import overrides
from kestrel.config.home import Home
from kestrel.config.reader.draft import Draft
from kestrel.config.reader.mistakes import MistakesError, Place
from kestrel.config.reader.text import read_text
from kestrel.config.reader.tree import Node, parse
from kestrel.config.settings import Settings


def salvage_settings(home: Home, environment: Mapping[str, str] = os.environ) -> Settings:
    """Read what is sound of `exchange`, `webhook` and `mqtt`, and of the environment's `alerts`."""
    settings = _salvage(home, environment, "exchange", "alerts")
    for block in ("webhook", "mqtt"):
        # Keys that do not fit together cost only their own block.
        with suppress(MistakesError):
            found = getattr(_salvage(home, environment, block), block)
            settings = settings.model_copy(update={block: found})
    return settings


def _salvage(home: Home, environment: Mapping[str, str], block: str, *others: str) -> Settings:
    """Read one block from the file and the environment, and `others` from the environment."""
    skipped = Settings.model_fields.keys() - {block, *others}
    draft = Draft()
    draft.add(Node({}, Place(str(home.settings_file))), Settings)
    for node in _keys(home, block, type(getattr(Settings(), block)).model_fields):
        if _sound(node, secrets=False):
            draft.add(node, Settings)
    for node in overrides(Settings, environment, [], skipped):
        if _sound(node, secrets=True):
            draft.add(node, Settings, secrets=True)
    return draft.finish(Settings)


def _sound(node: Node, secrets: bool) -> bool:
    draft = Draft()
    draft.add(node, Settings, secrets)
    try:
        draft.finish(Settings)
    except MistakesError:
        return False
    return True


def _keys(home: Home, block: str, known: Collection[str]) -> Iterator[Node]:
    """The keys under a block, however indented. One with two different values is left out."""
    found: defaultdict[str, list[Node]] = defaultdict(list)
    inside = False
    for key, node in _entries(home):
        # `base_url` is also the advisor's, so any other key ends the block.
        inside = key == block or (inside and key in known)
        if inside:
            for name, value in (node.children() if key == block else {key: node}).items():
                found[name].append(value)
    for name, (first, *others) in found.items():
        if all(other.value == first.value for other in others):
            yield first.under(block, name)


def _entries(home: Home) -> Iterator[tuple[str, Node]]:
    try:
        lines = read_text(home.settings_file).split("\n")
    except MistakesError:
        return
    for line in map(str.strip, lines):
        if line and not line.startswith("#"):
            entries = {}
            with suppress(MistakesError):
                node = parse(line, str(home.settings_file), [])
                entries = node.children() if node else {}
            yield from entries.items() or [("", Node(line, Place(str(home.settings_file))))]

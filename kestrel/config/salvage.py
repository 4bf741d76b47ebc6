"""What can still be read of broken settings, to reach an open position with. Never for entries.

Each line and each variable is read by itself, so that a mistake costs only what it touches.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress

from kestrel.config.environment import overrides
from kestrel.config.home import Home
from kestrel.config.reader.draft import Draft
from kestrel.config.reader.mistakes import MistakesError, Place
from kestrel.config.reader.text import read_text
from kestrel.config.reader.tree import Node, parse
from kestrel.config.settings import Settings
from kestrel.exchanges.settings import ExchangeSettings


def salvage_settings(home: Home, environment: Mapping[str, str] = os.environ) -> Settings:
    """Read what is sound of `exchange`, and of the environment's `alerts`. Nothing else."""
    skipped = Settings.model_fields.keys() - {"exchange", "alerts"}
    draft = Draft()
    draft.add(Node({}, Place(str(home.settings_file))), Settings)
    for node in _exchange_keys(home):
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


def _exchange_keys(home: Home) -> Iterator[Node]:
    """The keys under `exchange`, however indented. One with two different values is left out."""
    found: defaultdict[str, list[Node]] = defaultdict(list)
    inside = False
    for key, node in _entries(home):
        # `base_url` is also the advisor's, so any other key ends the block.
        inside = key == "exchange" or (inside and key in ExchangeSettings.model_fields)
        if inside:
            for name, value in (node.children() if key == "exchange" else {key: node}).items():
                found[name].append(value)
    for name, (first, *others) in found.items():
        if all(other.value == first.value for other in others):
            yield first.under("exchange", name)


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

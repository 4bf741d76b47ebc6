"""One home's settings as text for another, less what is its mode's, its account's or its log's."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import takewhile
from pathlib import Path

import yaml

from kestrel.config.home import DEFAULTS, Home
from kestrel.config.reader.mistakes import Mistake, MistakesError
from kestrel.config.reader.text import read_text
from kestrel.config.reader.tree import Node, parse

_OWN = (
    *("mode", "exchange.base_url", "exchange.sub_account", "advisor.audit_waiver"),
    *("feed.delay", "feed.url", "mqtt.prefix"),
)
_FILES = {"context.events": "", "stamps.root": "config", "mqtt.ca_file": ""}
"""With the folder that each is relative to."""
_MODE = "# paper is a dry run. testnet is the exchange's demo. live is real money.\nmode: paper\n\n"


@dataclass(frozen=True, slots=True)
class Carried:
    text: str
    left_behind: list[str]
    files: list[Path]
    """Those within the home that the settings name."""


def carried_settings(source: Home) -> Carried | None:
    """None where it has no settings file. Raises InputError where that is not YAML."""
    if not (source.root / "config/kestrel.yaml").exists():
        return None
    mistakes: list[Mistake] = []
    tree = parse(read_text(source.settings_file), str(source.settings_file), mistakes)
    if mistakes:
        raise MistakesError(mistakes)
    if tree is None:
        return None

    def value(name: str) -> object:
        return reduce(Node.child, name.split("."), tree).value

    shipped = read_text(DEFAULTS / "config/kestrel.yaml").splitlines(keepends=True)
    header = "".join(takewhile(str.strip, shipped))
    kept = _as_yaml(tree, "")
    body = yaml.serialize(kept, allow_unicode=True) if kept.value else ""
    paths = (Path(folder, str(value(name))) for name, folder in _FILES.items() if value(name))
    within = [p for p in paths if not (p.is_absolute() or ".." in p.parts)]
    files = [path for path in within if (source.root / path).is_file()]
    return Carried(f"{header}\n{_MODE}{body}", [name for name in _OWN if value(name)], files)


def _as_yaml(node: Node, prefix: str) -> yaml.Node:
    if isinstance(node.value, dict):
        return yaml.MappingNode("tag:yaml.org,2002:map", list(_entries(node, prefix)))
    if isinstance(node.value, list):
        items = [_as_yaml(item, prefix) for item in node.value]
        return yaml.SequenceNode("tag:yaml.org,2002:seq", items, flow_style=True)
    # Each value is spelt as it was, so that it means the same.
    plain = not node.quoted
    tag = yaml.resolver.Resolver().resolve(yaml.ScalarNode, node.value, (plain, False))  # type: ignore[no-untyped-call]
    return yaml.ScalarNode(tag, node.value, style=None if plain else '"')


def _entries(node: Node, prefix: str) -> Iterator[tuple[yaml.Node, yaml.Node]]:
    for key, inner in node.children().items():
        if prefix + key not in _OWN:
            yield _as_yaml(Node(key, inner.place), ""), _as_yaml(inner, f"{prefix}{key}.")

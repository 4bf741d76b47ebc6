"""Reads the rule files that earlier releases wrote as this one's. No file is changed."""

from dataclasses import replace

from kestrel.config.reader.mistakes import Mistake
from kestrel.config.reader.tree import Node

_RETIRED = {"rubric": {"masking": "notes are now always masked as headlines are"}}


def migrate_rule_file(name: str, tree: Node) -> tuple[Node, list[Mistake]]:
    """The file's tree without its retired keys, and a warning for each of those."""
    retired, keys = _RETIRED.get(name, {}), tree.children()
    warnings = [
        Mistake(keys[key].place, f"{key}: this has no effect, as {why}: remove it")
        for key, why in retired.items()
        if key in keys
    ]
    kept = {key: node for key, node in keys.items() if key not in retired}
    return replace(tree, value=kept) if warnings else tree, warnings

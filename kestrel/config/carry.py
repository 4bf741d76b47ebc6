"""Copies a home's settings for a new home, without those of its mode, account and public log."""

import io
from dataclasses import dataclass
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from kestrel.config.home import Home
from kestrel.config.reader.mistakes import Mistake, MistakesError
from kestrel.config.reader.text import read_text
from kestrel.config.reader.tree import Node, parse
from kestrel.domain.errors import InputError

_OWN = (
    *("exchange.base_url", "exchange.sub_account", "advisor.audit_waiver"),
    *("feed.delay", "feed.url", "mqtt.prefix"),
)
_FILES = {"context.events": "", "stamps.root": "config", "mqtt.ca_file": ""}
"""The settings that name a file, each with the folder that it is relative to."""


@dataclass(frozen=True, slots=True)
class Carried:
    text: str
    left_behind: list[str]
    files: list[Path]
    """The files within the home that the settings name."""


def carried_settings(source: Home) -> Carried | None:
    """The settings to copy, or None if there are none. Raises InputError for a broken file."""
    if not (path := source.root / "config/kestrel.yaml").exists():
        return None
    text, mistakes = read_text(path), list[Mistake]()
    tree = parse(text, str(path), mistakes)
    if mistakes:
        raise MistakesError(mistakes)
    if tree is None:
        return None
    try:
        text = _without_own(text.replace("\xa0", " "))  # as `parse` reads no-break spaces
    except (YAMLError, ValueError, TypeError, AttributeError):
        raise InputError(f"{path} cannot be copied: `kestrel rules check` says why") from None
    copy = parse(text, str(path), []) or tree
    if kept := [name for name in _OWN if _value(copy, name)]:
        raise InputError(f"{path}: {kept[0]} must not be copied: take it out of the << block")
    named = (Path(at, str(value)) for name, at in _FILES.items() if (value := _value(tree, name)))
    within = (file for file in named if not (file.is_absolute() or ".." in file.parts))
    files = [file for file in within if (source.root / file).is_file()]
    return Carried(text, [name for name in ("mode", *_OWN) if _value(tree, name)], files)


def _value(tree: Node, name: str) -> object:
    return tree.at(name.split(".")).value


def _without_own(text: str) -> str:
    yaml, copy = YAML(), io.StringIO()
    yaml.preserve_quotes = True
    settings = yaml.load(text)
    for block, key in (name.split(".") for name in _OWN):
        (settings.get(block) or {}).pop(key, None)
    settings["mode"] = "paper"
    yaml.dump(settings, copy)
    return copy.getvalue()

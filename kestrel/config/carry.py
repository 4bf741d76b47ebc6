"""Copies a home's settings for a new home, without those of its mode, account and public log."""

import io
from dataclasses import dataclass
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from kestrel.config.home import DEFAULTS, Home
from kestrel.config.reader.mistakes import Mistake, MistakesError
from kestrel.config.reader.text import read_text
from kestrel.config.reader.tree import Node, parse
from kestrel.domain.errors import InputError

_OWN = ("exchange.base_url", "advisor.audit_waiver", "feed.delay", "feed.url", "mqtt.prefix")
_FILES = {"context.events": "", "stamps.root": "config", "mqtt.ca_file": ""}
"""The settings that name a file, each with the folder that it is relative to."""


@dataclass(frozen=True, slots=True)
class Carried:
    text: str
    left_behind: list[str]
    webhook_port: object


def carried_settings(source: Home, mode: str) -> Carried:
    """The settings to copy, or the shipped ones. Raises InputError for a broken file."""
    path, text, tree = _read(source)
    try:
        text = _without_own(text.replace("\xa0", " "), mode)  # as `parse` reads no-break spaces
    except (YAMLError, ValueError, TypeError, AttributeError):
        raise InputError(f"{path} cannot be copied: `kestrel rules check` says why") from None
    copy = parse(text, str(path), []) or tree
    if kept := [name for name in _OWN if _value(copy, name)]:
        raise InputError(f"{path}: {kept[0]} must not be copied: take it out of the << block")
    names = (*_OWN, "exchange.sub_account")
    changed = [name for name in names if _value(tree, name) != _value(copy, name)]
    return Carried(text, changed, _value(copy, "webhook.port"))


def named_files(home: Home) -> list[Path]:
    """The files within the home that its settings name, relative to it."""
    *_, tree = _read(home)
    named = (Path(at, str(value)) for name, at in _FILES.items() if (value := _value(tree, name)))
    within = (file for file in named if not (file.is_absolute() or ".." in file.parts))
    return [file for file in within if (home.root / file).is_file()]


def _read(home: Home) -> tuple[Path, str, Node]:
    if (path := home.settings_file).exists():
        text, mistakes = read_text(path), list[Mistake]()
        tree = parse(text, str(path), mistakes)
        if mistakes:
            raise MistakesError(mistakes)
        if tree:
            return path, text, tree
    return _read(Home(DEFAULTS))


def _value(tree: Node, name: str) -> object:
    return tree.at(name.split(".")).value


def _without_own(text: str, mode: str) -> str:
    yaml, copy = YAML(), io.StringIO()
    yaml.preserve_quotes = True
    settings = yaml.load(text)
    for block, key in (name.split(".") for name in _OWN):
        (settings.get(block) or {}).pop(key, None)
    # The line stays, as live mode on Binance needs it confirmed for the new key.
    if "sub_account" in (settings.get("exchange") or {}):
        settings["exchange"]["sub_account"] = False
    settings["mode"] = mode
    yaml.dump(settings, copy)
    return copy.getvalue()

"""One home's settings as text for another, less what is its mode's, its account's or its log's."""

import io
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from kestrel.config.home import Home
from kestrel.config.reader.mistakes import Mistake, MistakesError
from kestrel.config.reader.text import read_text
from kestrel.config.reader.tree import Node, parse
from kestrel.domain.errors import InputError

_OWN = (
    *("mode", "exchange.base_url", "exchange.sub_account", "advisor.audit_waiver"),
    *("feed.delay", "feed.url", "mqtt.prefix"),
)
_FILES = {"context.events": "", "stamps.root": "config", "mqtt.ca_file": ""}
"""With the folder that each is relative to."""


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

    yaml, text = YAML(), io.StringIO()
    yaml.preserve_quotes = True
    try:
        settings = yaml.load(read_text(source.settings_file))
    except YAMLError:
        raise InputError(
            f"{source.settings_file} cannot be copied: check its indentation"
        ) from None
    for name in _OWN[1:]:
        *blocks, key = name.split(".")
        reduce(lambda block, name: block.get(name) or {}, blocks, settings).pop(key, None)
    settings["mode"] = "paper"
    yaml.dump(settings, text)
    paths = (Path(folder, str(value(name))) for name, folder in _FILES.items() if value(name))
    within = [p for p in paths if not (p.is_absolute() or ".." in p.parts)]
    files = [path for path in within if (source.root / path).is_file()]
    return Carried(text.getvalue(), [name for name in _OWN if value(name)], files)

"""Settings from outside the file: systemd credentials, then the environment, which wins.

KESTREL_ADVISOR__MODEL names `advisor.model`. No message quotes a value.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from kestrel.config.reader import kinds
from kestrel.config.reader.mistakes import Mistake, MistakesError, Place, mistake_at, near_match
from kestrel.config.reader.text import read_text
from kestrel.config.reader.tree import Node, parse

_PREFIX = "KESTREL_"
_BUNDLE = "SECRETS"
_ASSIGNMENT = re.compile(r"(?:export\s+)?(KESTREL_\w+)\s*=\s*(.*)", re.IGNORECASE)
# A URL may hold commas of its own, so a list of them is cut only where the next one begins.
_BETWEEN_URLS = re.compile(r"[,\s]+(?=[\w+.-]+://)")


@dataclass(frozen=True, slots=True)
class _Variable:
    name: str
    text: str
    place: Place

    @property
    def keys(self) -> list[str]:
        return self.name[len(_PREFIX) :].lower().split("__")


def overrides(
    model: type[BaseModel],
    environment: Mapping[str, str],
    mistakes: list[Mistake],
    skipped: Collection[str] = (),
) -> Iterator[Node]:
    """A tree for each variable outside the `skipped` blocks, the one that should win last."""
    variables = _credentials(environment.get("CREDENTIALS_DIRECTORY"), mistakes) + [
        _Variable(name, text, Place(name))
        for name, text in sorted(environment.items())
        if name.upper().startswith(_PREFIX) and name != "KESTREL_HOME"
    ]
    for variable in variables:
        if variable.keys[0] in skipped:
            continue
        try:
            if tree := _tree(model, variable, mistakes):
                yield tree
        except MistakesError as error:
            mistakes.extend(replace(each, place=variable.place) for each in error.mistakes)


def _credentials(folder: str | None, mistakes: list[Mistake]) -> list[_Variable]:
    """systemd names the files of a folder of credentials as in KESTREL_exchange.api_key."""
    try:
        paths = sorted(Path(folder).iterdir()) if folder else []
    except OSError as error:
        message = f"the folder cannot be read ({error.strerror}): unset the variable, or fix it"
        mistakes.append(Mistake(Place("CREDENTIALS_DIRECTORY"), message))
        return []
    bundled, named = list[_Variable](), list[_Variable]()
    for path in paths:
        try:
            if path.name.upper().removeprefix(_PREFIX) == _BUNDLE:
                bundled = _bundle(path, mistakes)
            elif path.name.upper().startswith(_PREFIX):
                name = path.name.replace(".", "__")
                named.append(_Variable(name, read_text(path), Place(str(path))))
        except MistakesError as error:
            mistakes.extend(error.mistakes)
    return bundled + named


def _bundle(path: Path, mistakes: list[Mistake]) -> list[_Variable]:
    variables: dict[str, _Variable] = {}
    for number, line in enumerate(map(str.strip, read_text(path).split("\n")), 1):
        if not line or line.startswith("#"):
            continue
        place, match = Place(str(path), number), _ASSIGNMENT.fullmatch(line)
        if match is None:
            message = "this line sets nothing: write it as KESTREL_EXCHANGE__SECRET=value"
            mistakes.append(Mistake(place, message))
        elif (name := match[1].upper()) in variables:
            message = f"{name} is already set on line {variables[name].place.line}: keep one"
            mistakes.append(Mistake(place, message))
        else:
            variables[name] = _Variable(name, re.sub(r"""^(["'])(.*)\1$""", r"\2", match[2]), place)
    return list(variables.values())


def _tree(model: type[BaseModel], variable: _Variable, mistakes: list[Mistake]) -> Node | None:
    annotation: Any = model
    for key in variable.keys:
        fields = kinds.fields_of(annotation)
        annotation = kinds.entry_of(annotation) if fields is None else fields.get(key)
        if annotation is None:
            _refuse_if_misspelt(model, variable)
            return None
    text = variable.text.rstrip("\r\n")
    if not text and kinds.is_secret(annotation):
        return None
    node = _value(text, annotation, variable.place, mistakes)
    for key in reversed(variable.keys):
        node = Node({key: node}, variable.place)
    return node


def _value(text: str, annotation: Any, place: Place, mistakes: list[Mistake]) -> Node:
    secret, listed = kinds.is_secret(annotation), kinds.item_of(annotation) is not None
    if kinds.takes_text(annotation):
        return Node(text, place, quoted=secret)
    if text.lstrip().startswith(("[", "{")) and (tree := parse(text, place.source, mistakes)):
        return _placed(tree, place)
    if not listed:
        return Node(text, place)
    parts = _BETWEEN_URLS.split(text) if "://" in text else re.split("[,\n]", text)
    items = [item for part in parts if (item := part.strip().strip(","))]
    return Node([Node(item, place, quoted=secret) for item in items], place)


def _placed(node: Node, place: Place) -> Node:
    if isinstance(node.value, list):
        return Node([_placed(item, place) for item in node.value], place)
    if isinstance(node.value, dict):
        return Node({key: _placed(item, place) for key, item in node.value.items()}, place)
    return replace(node, place=place)


def _refuse_if_misspelt(model: type[BaseModel], variable: _Variable) -> None:
    """Other programs may use the prefix too, but not with a double underscore or a near miss."""
    name = variable.name[len(_PREFIX) :]
    nested = "__" in name
    near = near_match(name, _names(model), cutoff=0.6 if nested else 0.8)
    if near or nested:
        fix = f"did you mean {_PREFIX}{near}?" if near else "correct its name, or unset it"
        raise mistake_at(variable.place, 0, f"there is no such setting: {fix}")


def _names(annotation: Any) -> Iterator[str]:
    for key, field in (kinds.fields_of(annotation) or {}).items():
        if kinds.fields_of(field) is None:
            yield key.upper()
        yield from (f"{key.upper()}__{name}" for name in _names(field))

"""Settings from outside the file: systemd credentials, then the environment, which wins.

KESTREL_ADVISOR__MODEL names `advisor.model`. No message quotes a value.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from kestrel.config.reader.draft import FieldType
from kestrel.config.reader.mistakes import Mistake, MistakesError, Place, near_match
from kestrel.config.reader.text import MAX_BYTES, read_text
from kestrel.config.reader.tree import Node, parse

_PREFIX = "KESTREL_"
_BUNDLE = "SECRETS"
_ASSIGNMENT = re.compile(r"(?:export\s+)?(KESTREL_\w+)\s*=\s*(.*)", re.IGNORECASE)
# A URL may hold commas of its own, so a list of them is cut only where the next one begins.
_BETWEEN_URLS = re.compile(r"[,\s]+(?=[\w+.-]+://)")


class _Variable(NamedTuple):
    name: str
    """Without the prefix."""
    text: str
    place: Place


def overrides(
    model: type[BaseModel],
    environment: Mapping[str, str],
    mistakes: list[Mistake],
    skipped: Collection[str] = (),
) -> Iterator[Node]:
    """Yield a tree for each variable outside the `skipped` blocks. A later one wins."""
    variables = _credentials(environment.get("CREDENTIALS_DIRECTORY"), mistakes) + [
        _Variable(name[len(_PREFIX) :], text, Place(name))
        for name, text in sorted(environment.items())
        if name.upper().startswith(_PREFIX) and name != "KESTREL_HOME"
    ]
    for variable in variables:
        keys = variable.name.lower().split("__")
        try:
            if keys[0] not in skipped and (tree := _tree(model, keys, variable, mistakes)):
                yield tree
        except MistakesError as error:
            mistakes.extend(replace(each, place=variable.place) for each in error.mistakes)


def without_secrets(model: type[BaseModel], environment: Mapping[str, str]) -> dict[str, str]:
    """The environment without the folder of credentials and every variable of a secret."""

    def may_be_secret(name: str) -> bool:
        if not (kind := _type_at(model, name[len(_PREFIX) :].lower().split("__"))):
            return "__" in name
        # A whole block may be given as JSON.
        return kind.secret or bool(kind.fields or kind.entry)

    return {
        name: text
        for name, text in environment.items()
        if name != "CREDENTIALS_DIRECTORY"
        and not (name.upper().startswith(_PREFIX) and may_be_secret(name))
    }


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
                name = path.name[len(_PREFIX) :].replace(".", "__")
                named.append(_Variable(name, read_text(path), Place(str(path))))
        except MistakesError as error:
            mistakes.extend(error.mistakes)
    return bundled + named


def _bundle(path: Path, mistakes: list[Mistake]) -> list[_Variable]:
    variables: dict[str, _Variable] = {}
    for number, line in enumerate(map(str.strip, _lines(path, mistakes)), 1):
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
            text = re.sub(r"""^(["'])(.*)\1$""", r"\2", match[2])
            variables[name] = _Variable(name[len(_PREFIX) :], text, place)
    return list(variables.values())


def _lines(path: Path, mistakes: list[Mistake]) -> list[str]:
    """The file's lines. One that is not text is a mistake, and leaves the others readable."""
    try:
        return read_text(path).split("\n")
    except MistakesError as error:
        mistakes.extend(error.mistakes)
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= MAX_BYTES:
            lines = path.read_text("utf-8-sig", "replace").split("\n")
            return [line if _ASSIGNMENT.fullmatch(line.strip()) else "" for line in lines]
    return []


def _tree(model: Any, keys: list[str], variable: _Variable, mistakes: list[Mistake]) -> Node | None:
    text, place = variable.text.rstrip("\r\n"), variable.place
    if not (kind := _type_at(model, keys)):
        # Other programs may use the prefix too, but not with a double underscore or a near miss.
        near = near_match(variable.name, _names(model), cutoff=0.6 if keys[1:] else 0.8)
        if near or keys[1:]:
            fix = f"did you mean {_PREFIX}{near}?" if near else "correct its name, or unset it"
            mistakes.append(Mistake(place, f"there is no such setting: {fix}"))
        return None
    if not text and kind.secret:
        return None
    node = Node(text, place, quoted=kind.secret and bool(kind.scalars))
    if not kind.scalars and text.lstrip().startswith(("[", "{")):
        node = parse(text, place.source, mistakes, at=place) or node
    elif not kind.scalars and kind.item:
        parts = _BETWEEN_URLS.split(text) if "://" in text else re.split("[,\n]", text)
        items = [item for part in parts if (item := part.strip().strip(","))]
        node = Node([Node(item, place, quoted=kind.secret) for item in items], place)
    return node.under(*keys)


def _type_at(model: Any, keys: list[str]) -> FieldType | None:
    kind = FieldType(model)
    for key in keys:
        if not (inner := kind.fields.get(key) if kind.fields else kind.entry):
            return None
        kind = FieldType(inner)
    return kind


def _names(annotation: Any) -> Iterator[str]:
    for key, field in (FieldType(annotation).fields or {}).items():
        yield from [f"{key.upper()}__{name}" for name in _names(field)] or [key.upper()]

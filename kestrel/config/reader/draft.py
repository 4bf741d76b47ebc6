"""Values on their way to a model, each with its place, and the mistakes met so far.

Reading goes on past a mistake, so that all are reported at once and none of them twice.
"""

import re
from collections.abc import Collection
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from kestrel.config.reader import kinds
from kestrel.config.reader.mistakes import Mistake, MistakesError, near_match
from kestrel.config.reader.tree import Node
from kestrel.config.reader.wording import explain

Model = TypeVar("Model", bound=BaseModel)
Keys = tuple[str | int, ...]

_NULLS = ("", "~", "null", "Null", "NULL")
# Looking for near matches is slow, and past this many mistakes the file is something else.
_MOST_GUESSES = 200
_LEFT_OUT: Any = object()


class Draft:
    def __init__(self, unsaid: int = 0) -> None:
        """A message leaves out the first `unsaid` keys, where the file's name tells them."""
        self.mistakes: list[Mistake] = []
        self._values: dict[str, Any] = {}
        self._nodes: dict[Keys, Node] = {}
        self._reported: set[Keys] = set()
        self._hidden: set[str] = set()
        self._unsaid, self._secrets = unsaid, False

    def add(self, node: Node, model: type[BaseModel], secrets: bool = False) -> None:
        """Lay a tree over those before it. `secrets` says that its source may hold them."""
        self._secrets = secrets
        values = self._read(node, model, ())
        if values is not _LEFT_OUT:
            self._values = _overlaid(self._values, values)

    def give_up(self, keys: Keys, error: MistakesError) -> None:
        """Record why there is no value at `keys`."""
        self.mistakes += error.mistakes
        self._reported.update(keys[:length] for length in range(len(keys) + 1))

    def finish(self, model: type[Model]) -> Model:
        """Raises MistakesError."""
        try:
            result = model.model_validate(self._values)
        except ValidationError as invalid:
            # The deepest come first, and silence what only follows from them further up.
            for error in sorted(invalid.errors(), key=lambda error: -len(error["loc"])):
                self._explain(error)
        else:
            if not self.mistakes:
                return result
        raise MistakesError(self.mistakes)

    def _explain(self, error: ErrorDetails) -> None:
        known = self._known(error["loc"])
        keys = error["loc"] if error["type"] == "missing" else known
        if keys in self._reported:
            return
        node = self._nodes[known]
        message = explain(error, node.value.strip() if isinstance(node.value, str) else "")
        # A block's own validator may quote what it was given.
        for secret in sorted(self._hidden - {""}, key=len, reverse=True):
            message = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", message)
        self._refuse(node, keys, message)

    def _known(self, keys: Keys) -> Keys:
        return keys if keys in self._nodes or not keys else self._known(keys[:-1])

    def _read(self, node: Node, annotation: Any, keys: Keys) -> Any:
        # A block keeps its line in the file when a variable overrides a key of it.
        if not isinstance(node.value, dict) or keys not in self._nodes:
            self._nodes[keys] = node
        if kinds.is_secret(annotation) and not self._secrets:
            return self._refuse_secret(node, keys)
        if isinstance(node.value, str):
            if kinds.is_secret(annotation):
                self._hidden.add(node.value)
            return self._scalar(node, node.value, annotation, keys)
        if isinstance(node.value, list):
            if (item := kinds.item_of(annotation)) is not None:
                return self._items(node.value, item, keys)
        elif (fields := kinds.fields_of(annotation)) is not None:
            return self._entries(self._spelt_right(node.value, fields, keys), fields, keys)
        elif (entry := kinds.entry_of(annotation)) is not None:
            return self._entries(node.value, dict.fromkeys(node.value, entry), keys)
        return self._refuse(node, keys, _wrong_shape(annotation))

    def _scalar(self, node: Node, text: str, annotation: Any, keys: Keys) -> Any:
        # In a list, NULL is a ticker or a word like any other.
        word = bool(keys) and isinstance(keys[-1], int) and text.isalpha()
        null = text in _NULLS and not node.quoted
        if null and kinds.is_optional(annotation):
            return None
        if null and not word:
            if kinds.fields_of(annotation) is not None:
                return {}
            return self._refuse(node, keys, f"this is empty: {_how_to_fill(annotation)}")
        if not kinds.takes_text(annotation):
            return self._refuse(node, keys, _wrong_shape(annotation))
        try:
            return kinds.read_scalar(text, annotation, node.quoted)
        except ValueError as error:
            return self._refuse(node, keys, str(error))

    def _items(self, nodes: list[Node], annotation: Any, keys: Keys) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            self._nodes.pop((*keys, len(items)), None)
            if (item := self._read(node, annotation, (*keys, len(items)))) is not _LEFT_OUT:
                items.append(item)
        return items

    def _entries(self, nodes: dict[str, Node], fields: dict[str, Any], keys: Keys) -> Any:
        values = {key: self._read(node, fields[key], (*keys, key)) for key, node in nodes.items()}
        return {key: value for key, value in values.items() if value is not _LEFT_OUT}

    def _spelt_right(
        self, nodes: dict[str, Node], fields: dict[str, Any], keys: Keys
    ) -> dict[str, Node]:
        """A misspelt key is reported, then read as its near match so that its value is checked."""
        known = {key: node for key, node in nodes.items() if key in fields}
        for key, node in nodes.items():
            if key in fields:
                continue
            near, fix = None, "remove it"
            if len(self.mistakes) < _MOST_GUESSES:
                near, fix = _guess(key, fields, known)
            message = f"{self._label(keys)}unknown key {_key_alone(key)!r}: {fix}"
            self.mistakes.append(Mistake(node.place, message))
            if near and near not in known:
                known[near] = node
        return known

    def _refuse_secret(self, node: Node, keys: Keys) -> Any:
        if not node.value or node.value in _NULLS:
            return _LEFT_OUT
        variable = "KESTREL_" + "__".join(map(str, keys)).upper()
        fix = f"remove it, and set {variable} in the environment or as a systemd credential"
        return self._refuse(node, keys, f"a secret must not be kept in this file: {fix}")

    def _refuse(self, node: Node, keys: Keys, message: str) -> Any:
        self.give_up(keys, MistakesError([Mistake(node.place, self._label(keys) + message)]))
        return _LEFT_OUT

    def _label(self, keys: Keys) -> str:
        names = [key for key in keys[self._unsaid :] if isinstance(key, str)]
        return f"{'.'.join(names)}: " if names else ""


def _overlaid(under: Any, over: Any) -> Any:
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {key: _overlaid(under.get(key), value) for key, value in over.items()}
    return over


def _key_alone(key: str) -> str:
    """A slip such as `{secret:abc}` puts the value in the key, where it must not be shown."""
    name = re.split(r"[:：=\s]", key, maxsplit=1)[0][:30]
    return name if name == key else f"{name}..."


def _guess(key: str, fields: dict[str, Any], taken: Collection[str]) -> tuple[str | None, str]:
    """The key that an unknown one may stand for, and the fix."""
    blocks = [name for name, field in fields.items() if key in (kinds.fields_of(field) or ())]
    if blocks:
        return None, f"indent it under {' or '.join(blocks)}"
    if near := near_match(key, fields.keys() - set(taken)) or near_match(key, fields):
        return near, f"did you mean {near!r}?"
    return None, f"remove it or check its indentation; the keys here are {', '.join(fields)}"


def _how_to_fill(annotation: Any) -> str:
    if kinds.takes_text(annotation):
        return "give it a value"
    return f"fill it in, or write {'[]' if kinds.item_of(annotation) else '{}'} if none is meant"


def _wrong_shape(annotation: Any) -> str:
    if kinds.takes_text(annotation):
        return "this must be a single value: put it in quotes if it holds brackets or a colon"
    if kinds.item_of(annotation) is not None:
        return "this must be a list: write it as [one, two], or as lines that begin with `- `"
    return "this must be a block of keys: write each as `key: value`, with a space after the colon"

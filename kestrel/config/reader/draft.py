"""Values on their way to a model, each read as its field's type asks, and the mistakes met so far.

Reading goes on past a mistake, so that all are reported at once and none of them twice.
"""

import re
import unicodedata
from collections.abc import Mapping, Sequence, Set
from decimal import Decimal
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, SecretStr, ValidationError

from kestrel.config.reader.mistakes import NUMBER, Mistake, MistakesError, explain, near_match
from kestrel.config.reader.tree import Node
from kestrel.system.redaction import hide

_GROUPED = re.compile(r"[+-]?[0-9.]{1,20}(,[0-9.]{1,20}){1,5} ?%?")
Model = TypeVar("Model", bound=BaseModel)
Keys = tuple[str | int, ...]
_NULLS = ("", "~", "null", "Null", "NULL")
# Looking for near matches is slow, and past this many mistakes the file is something else.
_MOST_GUESSES = 200
_LEFT_OUT: Any = object()
_SINGLE = "this must be a single value: put it in quotes if it holds brackets or a colon"
_LIST = "this must be a list: write it as [one, two], or as lines that begin with `- `"
_BLOCK = "this must be a block of keys: write each as `key: value`, with a space after the colon"


class FieldType:
    """`fields`, `entry` and `item` are the annotations within a block, a mapping and a list."""

    def __init__(self, annotation: Any) -> None:
        self.fields: dict[str, Any] | None = None
        self.entry: Any = None
        self.item: Any = None
        self.scalars: list[Any] = []
        self.choices: list[Any] = []
        self.optional = self.secret = False
        self._take(annotation)

    def _take(self, kind: Any) -> None:
        origin, args = get_origin(kind) or kind, get_args(kind) or (Any,)
        bases = getattr(origin, "__mro__", ())
        if origin in (Annotated, Union, UnionType):
            for member in args[:1] if origin is Annotated else args:
                self._take(member)
        elif kind is NoneType:
            self.optional = True
        elif kind in (Any, object) or getattr(kind, "__name__", "") == "JsonValue":
            self.scalars, self.entry, self.item, self.optional = [Any], Any, Any, True
        elif BaseModel in bases:
            self.fields = {name: field.annotation for name, field in kind.model_fields.items()}
        elif bases and issubclass(origin, Mapping):
            self.entry, self.secret = args[-1], self.secret or FieldType(args[-1]).secret
        elif bases and str not in bases and issubclass(origin, Sequence | Set):
            self.item, self.secret = args[0], self.secret or FieldType(args[0]).secret
        else:
            self.scalars.append(kind)
            self.secret |= SecretStr in bases
            self.choices += args if origin is Literal else ()
            self.choices += [member.value for member in kind] if Enum in bases else ()

    def read(self, text: str, quoted: bool) -> Any:
        """Convert text to the field's type. What does not convert is left to its validators."""
        narrow = unicodedata.normalize("NFKC", text).strip()
        for choice in self.choices:
            if str(choice).lower() == narrow.lower():
                return choice
        if Any in self.scalars and not quoted:
            if NUMBER.fullmatch(text):
                return int(text) if text.lstrip("+-").isdigit() else float(text)
            return {"true": True, "false": False}.get(text.lower(), text)
        if str in self.scalars or not any(k in (int, float, Decimal, bool) for k in self.scalars):
            return text
        text = narrow.replace("\u2212", "-")
        if _GROUPED.fullmatch(text):
            raise ValueError(
                f"the comma in {text} could mark decimals or thousands: "
                "write decimals with a point (0.5) and thousands with nothing (1000)"
            )
        whole = int in self.scalars and NUMBER.fullmatch(text) and Decimal(text)
        return int(whole) if isinstance(whole, Decimal) and whole == int(whole) else text


class Draft:
    def __init__(self, unsaid: int = 0) -> None:
        """A message leaves out the first `unsaid` keys, where the file's name tells them."""
        self.mistakes: list[Mistake] = []
        self.notes: list[Mistake] = []
        """These stop nothing, and are told after any mistakes."""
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
        """Validate the values as `model`. Raises MistakesError with every mistake so far."""
        try:
            result = model.model_validate(self._values)
        except ValidationError as invalid:
            # The deepest come first, and silence what only follows from them further up.
            for error in sorted(invalid.errors(), key=lambda error: -len(error["loc"])):
                keys = known = error["loc"]
                while known and known not in self._nodes:
                    known = known[:-1]
                if (keys := keys if error["type"] == "missing" else known) not in self._reported:
                    node = self._nodes[known]
                    written = node.value.strip() if isinstance(node.value, str) else ""
                    # A block's own validator may quote what it was given.
                    message = hide(explain(error, written), self._hidden, "***", whole_words=True)
                    self._refuse(node, keys, message)
        else:
            if not self.mistakes:
                return result
        raise MistakesError(self.mistakes, self.notes)

    def _read(self, node: Node, annotation: Any, keys: Keys) -> Any:
        # A block keeps its line in the file when a variable overrides a key of it.
        if not isinstance(node.value, dict) or keys not in self._nodes:
            self._nodes[keys] = node
        try:
            return self._value(node, FieldType(annotation), keys)
        except ValueError as error:
            return self._refuse(node, keys, str(error))

    def _value(self, node: Node, kind: FieldType, keys: Keys) -> Any:
        value = node.value
        if kind.secret and not self._secrets:
            if not value or value in _NULLS:
                return _LEFT_OUT
            variable = "KESTREL_" + "__".join(map(str, keys)).upper()
            fix = f"remove it, and set {variable} in the environment or as a systemd credential"
            raise ValueError(f"a secret must not be kept in this file: {fix}")
        if isinstance(value, list) and kind.item:
            items: list[Any] = []
            for child in value:
                self._nodes.pop((*keys, len(items)), None)
                if (item := self._read(child, kind.item, (*keys, len(items)))) is not _LEFT_OUT:
                    items.append(item)
            return items
        if isinstance(value, dict) and (kind.fields or kind.entry):
            fields = kind.fields or dict.fromkeys(value, kind.entry)
            nodes = self._spelt_right(value, fields, keys)
            read = {key: self._read(nodes[key], fields[key], (*keys, key)) for key in nodes}
            return {key: entry for key, entry in read.items() if entry is not _LEFT_OUT}
        if value in _NULLS and not node.quoted:
            if kind.optional or kind.fields:
                return None if kind.optional else {}
            # In a list, NULL is a ticker or a word like any other.
            if not (keys and isinstance(keys[-1], int) and str(value).isalpha()):
                none = f"fill it in, or write {'[]' if kind.item else '{}'} if none is meant"
                raise ValueError(f"this is empty: {'give it a value' if kind.scalars else none}")
        if isinstance(value, str) and kind.scalars:
            self._hidden.add(value if kind.secret else "")
            return kind.read(value, node.quoted)
        raise ValueError(_SINGLE if kind.scalars else _LIST if kind.item else _BLOCK)

    def _spelt_right(
        self, nodes: dict[str, Node], fields: dict[str, Any], keys: Keys
    ) -> dict[str, Node]:
        """The nodes by field. A misspelt key is reported, and checked as its near match."""
        known = {key: node for key, node in nodes.items() if key in fields}
        for key in [key for key in nodes if key not in fields]:
            guess = len(self.mistakes) < _MOST_GUESSES
            near, fix = _guess(key, fields, set(known)) if guess else (None, "remove it")
            # A slip such as `{secret:abc}` puts the value in the key, where it must not be shown.
            name = re.split(r"[:：=\s]", key, maxsplit=1)[0][:30]
            shown = name if name == key else f"{name}..."
            message = f"{self._label(keys)}unknown key {shown!r}: {fix}"
            self.mistakes.append(Mistake(nodes[key].place, message))
            if near:
                known.setdefault(near, nodes[key])
        return known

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


def _is_misspelling(key: str, name: str) -> bool:
    """Whether no word of the key is lost: `close_long` is not `long`, nor `min_x` a `max_x`."""
    words, own = re.findall(r"[^\W_]+", key[:100]), name.split("_")
    joined = near_match("".join(words), ["".join(own)], cutoff=0.95)
    return bool(joined) or all(near_match(word, own, cutoff=0.7) for word in words)


def _guess(key: str, fields: dict[str, Any], taken: set[str]) -> tuple[str | None, str]:
    """The key that an unknown one may stand for, and the fix."""
    blocks = [name for name, field in fields.items() if key in (FieldType(field).fields or ())]
    if blocks:
        return None, f"indent it under {' or '.join(blocks)}"
    block, dot, _ = key.partition(".")
    if dot and block in fields and re.fullmatch(r"[\w.]+", key):
        *outer, last = key.split(".")
        above = " and ".join(f"`{name}:`" for name in outer)
        return None, f"a dot stands for indentation, so put `{last}:` under {above}"
    alike = {name for name in fields if _is_misspelling(key, name)}
    if near := near_match(key, alike - taken) or near_match(key, alike):
        return near, f"did you mean {near!r}?"
    return None, f"remove it or check its indentation; the keys here are {', '.join(fields)}"

"""What a field's annotation asks for, and a piece of text read as that."""

import re
import unicodedata
from collections.abc import Mapping, Sequence, Set
from decimal import Decimal
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, SecretStr

_NUMBER = re.compile(r"[+-]?([0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})([eE][+-]?[0-9]{1,2})?")
_GROUPED = re.compile(r"[+-]?[0-9.]{1,20}(,[0-9.]{1,20}){1,5} ?%?")
_TRUTHS = {"true": True, "false": False}


def members(annotation: Any) -> list[Any]:
    """The alternatives of a union, without their metadata."""
    if get_origin(annotation) is Annotated:
        return members(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [member for part in get_args(annotation) for member in members(part)]
    return [annotation]


def is_optional(annotation: Any) -> bool:
    return any(kind is NoneType or _is_free(kind) for kind in members(annotation))


def fields_of(annotation: Any) -> dict[str, Any] | None:
    """The keys of a block with fixed keys, and their annotations."""
    model = _first(annotation, BaseModel)
    return model and {name: field.annotation for name, field in model.model_fields.items()}


def entry_of(annotation: Any) -> Any:
    """The annotation of the values of a block with free keys, or None."""
    return _parameter(annotation, _first(annotation, Mapping), -1)


def item_of(annotation: Any) -> Any:
    """The annotation of a list's items, or None."""
    kinds = [kind for kind in members(annotation) if not _is_a(kind, (str, bytes))]
    return _parameter(annotation, next((k for k in kinds if _is_a(k, (Sequence, Set))), None), 0)


def takes_text(annotation: Any) -> bool:
    return any(
        _is_a(kind, str) or not _is_a(kind, (NoneType, BaseModel, Mapping, Sequence, Set))
        for kind in members(annotation)
    )


def is_secret(annotation: Any) -> bool:
    """A secret, or a list or a mapping of them."""
    return any(
        _is_a(kind, SecretStr) or any(map(is_secret, get_args(kind)))
        for kind in members(annotation)
    )


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text.removesuffix("%").strip()) is not None


def read_scalar(text: str, annotation: Any, quoted: bool) -> Any:
    """What cannot be read is left as text, for the model's own validators to take or refuse."""
    kinds, narrow = members(annotation), unicodedata.normalize("NFKC", text).strip()
    for choice in (choice for kind in kinds for choice in _choices(kind)):
        if str(choice).lower() == narrow.lower():
            return choice
    if any(map(_is_free, kinds)):
        return text if quoted else _guess(text)
    if str in kinds or not any(kind in (int, float, Decimal, bool) for kind in kinds):
        return text
    text = narrow.replace("\u2212", "-")
    if _GROUPED.fullmatch(text):
        raise ValueError(
            f"the comma in {text} could mark decimals or thousands: "
            "write decimals with a point (0.5) and thousands with nothing (1000)"
        )
    if int in kinds and _NUMBER.fullmatch(text) and (number := Decimal(text)) == int(number):
        return int(number)
    return text


def _guess(text: str) -> Any:
    """For a free-form field, the few types of JSON."""
    if _NUMBER.fullmatch(text):
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    return _TRUTHS.get(text.lower(), text)


def _choices(kind: Any) -> Sequence[Any]:
    if get_origin(kind) is Literal:
        return get_args(kind)
    return [member.value for member in kind] if _is_a(kind, Enum) else ()


def _parameter(annotation: Any, collection: Any, position: int) -> Any:
    if collection is not None:
        return (get_args(collection) or (Any,))[position]
    return Any if any(map(_is_free, members(annotation))) else None


def _is_free(kind: Any) -> bool:
    return kind in (Any, object) or getattr(kind, "__name__", "") == "JsonValue"


def _first(annotation: Any, base: type) -> Any:
    return next((kind for kind in members(annotation) if _is_a(kind, base)), None)


def _is_a(kind: Any, bases: type | tuple[type, ...]) -> bool:
    origin = get_origin(kind) or kind
    return isinstance(origin, type) and issubclass(origin, bases)

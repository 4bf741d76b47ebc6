"""What a field's annotation asks for, and a piece of text read as that."""

import re
import unicodedata
from collections.abc import Mapping, Sequence, Set
from decimal import Decimal
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, SecretStr

NUMBER = re.compile(r"[+-]?([0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})([eE][+-]?[0-9]{1,2})?")
_GROUPED = re.compile(r"[+-]?[0-9.]{1,20}(,[0-9.]{1,20}){1,5} ?%?")


class Kind:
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
            self.entry, self.secret = args[-1], self.secret or Kind(args[-1]).secret
        elif bases and str not in bases and issubclass(origin, Sequence | Set):
            self.item, self.secret = args[0], self.secret or Kind(args[0]).secret
        else:
            self.scalars.append(kind)
            self.secret |= SecretStr in bases
            self.choices += args if origin is Literal else ()
            self.choices += [member.value for member in kind] if Enum in bases else ()

    def read(self, text: str, quoted: bool) -> Any:
        """What cannot be read is left as text, for the model's own validators to take or refuse."""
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

"""JSON Schemas of the rule files and the settings, for editors.

`python -m tests.docs.schemas` writes them again after a model has changed.
"""

import ast
import inspect
import json
from decimal import Decimal
from itertools import pairwise
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from kestrel.config.home import DEFAULTS
from kestrel.config.reader.draft import FieldType
from kestrel.config.settings import Settings
from kestrel.domain.fields import AS_SHARE, PERCENT_SIGN
from kestrel.rules.book import RuleBook

# pydantic drops a bound, or leaves it under its own name, where a validator comes before it.
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_PERCENTAGE = r"^[0-9.]+ ?%$"


class _AsWritten(GenerateJsonSchema):
    """What may stand in a file, rather than what a model takes."""

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        return {"type": "number"}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def encode_default(self, dft: Any) -> Any:
        return float(dft) if isinstance(dft, Decimal) else super().encode_default(dft)

    def model_schema(self, schema: Any) -> dict[str, Any]:
        block = super().model_schema(schema)
        described = descriptions(schema["cls"])
        for name, field in schema["cls"].model_fields.items():
            key = block["properties"][name]
            if name in described:
                key["description"] = described[name]
            for own, standard in _BOUNDS.items():
                key.pop(own, None)
                if bounds := [getattr(rule, own) for rule in field.metadata if hasattr(rule, own)]:
                    key[standard] = bounds[-1]
            if FieldType(field.annotation).secret:
                del block["properties"][name]
            elif FieldType(field.annotation).fields is not None:
                key.pop("default", None)
            elif PERCENT_SIGN in field.metadata or AS_SHARE in field.metadata:
                key |= {"type": ["number", "string"], "pattern": _PERCENTAGE}
        if "required" not in block:
            block["type"] = ["object", "null"]
        return block


def descriptions(model: type[BaseModel]) -> dict[str, str]:
    """Each key's docstring. pydantic would read them at import, in every command."""
    found = {}
    for kind in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        (definition,) = ast.parse(inspect.getsource(kind)).body
        assert isinstance(definition, ast.ClassDef)
        for pair in pairwise(definition.body):
            match pair:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = inspect.cleandoc(text)
    return found


def schemas() -> dict[str, str]:
    """The text of each schema, by its path in a home."""
    models: dict[str, Any] = {
        f"rules/schemas/{name}.schema.json": field.annotation
        for name, field in RuleBook.model_fields.items()
    }
    models["config/kestrel.schema.json"] = Settings
    return {path: _text(model) for path, model in models.items()}


def _text(model: type[BaseModel]) -> str:
    schema = {"$schema": _AsWritten.schema_dialect}
    schema |= model.model_json_schema(schema_generator=_AsWritten)
    return json.dumps(schema, indent=2, ensure_ascii=False) + "\n"


if __name__ == "__main__":
    for path, text in schemas().items():
        (DEFAULTS / path).parent.mkdir(exist_ok=True)
        (DEFAULTS / path).write_text(text, encoding="utf-8")

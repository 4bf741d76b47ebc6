"""python -m tests.docs.settings_page: writes the settings page's tables from the schema."""

import re
from decimal import Decimal
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic_core import PydanticUndefined

from kestrel.config.reader.draft import FieldType
from kestrel.config.settings import Settings
from tests.docs.schemas import descriptions

PAGE = Path(__file__).parents[2] / "docs/reference/settings.md"
_TABLE = re.compile(r"<!-- settings: ([a-z ]+) -->\n(?:\|.*\n)*")
_LIKE_THE_ADVISOR = ("shadows", "lessons.learner")


def page():
    """Each table follows a comment that names its blocks."""
    every = dict(_rows(Settings, ""))
    repeats = {
        row.replace("`advisor.", "`reader.", 1) for row in every.values() if "`advisor." in row
    }
    listed = {name: row for name, row in every.items() if row not in repeats}

    def table(found):
        names = found[1].split()
        rows = "".join(row for name, row in listed.items() if name.split(".")[0] in names)
        return (
            f"<!-- settings: {found[1]} -->\n| Setting | Default | Meaning |\n|---|---|---|\n{rows}"
        )

    return _TABLE.sub(table, PAGE.read_text("utf-8"))


def _rows(model, prefix):
    described = descriptions(model)
    for key, field in model.model_fields.items():
        name, kind = prefix + key, FieldType(field.annotation)
        inner = next((m for m in _models_in(field.annotation)), None)
        if inner is None or kind.fields is None or name in _LIKE_THE_ADVISOR:
            meaning = " ".join(described.get(key, "").split()).replace("|", "\\|")
            default = (
                "secret" if kind.secret else _spelt(field.get_default(call_default_factory=True))
            )
            yield name, f"| `{name}` | {default} | {meaning}{_choices(field, meaning)} |\n"
        if inner and name not in _LIKE_THE_ADVISOR:
            yield from _rows(inner, f"{name}.")


def _models_in(annotation):
    if hasattr(annotation, "model_fields"):
        yield annotation
    for part in get_args(annotation):
        yield from _models_in(part)


def _choices(field, meaning):
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    if all(f"`{choice}`" in meaning for choice in choices):
        return ""
    return f" One of {', '.join(f'`{choice}`' for choice in choices)}."


def _spelt(value):
    if value in (None, "", PydanticUndefined):
        return ""
    if isinstance(value, tuple):
        return f"`[{', '.join(value)}]`"
    if isinstance(value, float | Decimal):
        return f"`{float(value):g}`"
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")

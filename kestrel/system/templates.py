"""The one set-up of Jinja, for the feed, the console and the report."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined


def load_templates(
    folder: Path,
    finalize: Callable[[Any], Any] | None = None,
    names: Mapping[str, Any] = {},
    filters: Mapping[str, Any] = {},
) -> Environment:
    """Every value is escaped. All are compiled now, or the first visitor would wait for that."""
    templates = Environment(
        loader=FileSystemLoader(folder),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        finalize=finalize,
    )
    templates.globals.update(names)
    templates.filters.update(filters)
    for name in templates.list_templates(["html", "atom", "j2"]):
        templates.get_template(name)
    return templates

"""python -m tests.promises.interface prints all that programs may rely on, one promise a line."""

import dataclasses
import inspect
from enum import Enum
from threading import Event
from typing import get_args

import typer.main
from pydantic import BaseModel

import kestrel
from kestrel.cli.main import application
from kestrel.config.settings import Settings
from kestrel.rules.book import RuleBook
from kestrel.web.feed.app import feed_app


def promises():
    yield from _python()
    yield from _commands(typer.main.get_command(application()), "kestrel")
    yield from _keys(Settings, "setting ")
    yield from _keys(RuleBook, "rule ")
    routes = (route.path for route in feed_app(None, Event()).routes)
    yield from (f"route {path}" for path in routes if ":path" not in path)


def _python():
    for name in kestrel.__all__:
        thing, prefix = getattr(kestrel, name), f"python kestrel.{name}"
        yield prefix
        if isinstance(thing, type) and issubclass(thing, Enum):
            yield from (f"{prefix}.{member.name} = {member.value}" for member in thing)
        elif inspect.isfunction(thing) or dataclasses.is_dataclass(thing):
            for place, argument in enumerate(inspect.signature(thing).parameters.values(), 1):
                how = "keyword" if argument.kind is argument.KEYWORD_ONLY else f"argument {place}"
                need = "required" if argument.default is argument.empty else "optional"
                yield f"{prefix} {how}: {argument.name}, {need}"


def _commands(command, words):
    yield f"command {words}"
    for parameter in command.params:
        flags = [flag for flag in parameter.opts if flag.startswith("-")]
        for flag in flags or [parameter.name.upper()]:
            yield f"command {words} {flag}{', required' if parameter.required else ''}"
    for name, child in getattr(command, "commands", {}).items():
        yield from _commands(child, f"{words} {name}")


def _keys(model, prefix):
    for name, field in model.model_fields.items():
        blocks = list(_models_in(field.annotation))
        if not blocks:
            yield prefix + name
        for block in blocks:
            yield from _keys(block, f"{prefix}{name}.")


def _models_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


if __name__ == "__main__":
    print("\n".join(promises()))

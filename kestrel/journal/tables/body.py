"""A column that holds a frozen value as JSON. Decimals stay text: SQLite would make floats."""

from functools import cache
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Column, Dialect, Text, TypeDecorator


@cache
def adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


class Body(TypeDecorator[Any]):
    impl = Text
    cache_ok = True

    def __init__(self, kind: type) -> None:
        super().__init__()
        self.kind = kind

    def process_bind_param(self, value: Any, dialect: Dialect) -> str:
        return adapter(self.kind).dump_json(value).decode()

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else adapter(self.kind).validate_json(value)


def body(kind: type) -> Column[Any]:
    return Column(Body(kind), nullable=False)

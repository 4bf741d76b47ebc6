"""Reads a fact that an operator's program sent as JSON. Each failure is an InputError."""

from pydantic import StrictFloat, ValidationError

from kestrel.domain.errors import InputError
from kestrel.domain.facts import FactValue, make_fact, next_second
from kestrel.domain.fields import Section
from kestrel.domain.times import parse_span

_MAX_BYTES = 1024


class _FactMessage(Section):
    name: str
    value: StrictFloat
    symbol: str | None = None
    ttl: str | None = None


def read_fact(payload: bytes, now: int, source: str) -> FactValue:
    """A sender cannot say when it was known."""
    if len(payload) > _MAX_BYTES:
        raise InputError(f"it has {len(payload)} bytes, and {_MAX_BYTES} is the most")
    try:
        sent = _FactMessage.model_validate_json(payload)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"{''.join(f'{key}: ' for key in first['loc'])[:60]}{first['msg']}. Send one JSON "
            'object with "name" and "value", and as you like "symbol" and "ttl"'
        ) from None
    life = None if sent.ttl is None else parse_span(sent.ttl)
    return make_fact(next_second(now), sent.name.lower(), sent.value, sent.symbol, source, life)

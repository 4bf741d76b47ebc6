"""Reads a note or a fact that an operator's program sent as JSON. Each failure is an InputError.

A sender cannot say when either was known.
"""

from typing import TypeVar

from pydantic import StrictFloat, ValidationError

from kestrel.advisor.masking import ticker_meant
from kestrel.domain.context import Note, make_note
from kestrel.domain.errors import InputError
from kestrel.domain.facts import FactValue, make_fact, next_second
from kestrel.domain.fields import Section
from kestrel.domain.times import parse_span

Message = TypeVar("Message", bound=Section)

_MOST_FACT_BYTES, _MOST_NOTE_BYTES = 1024, 16_384


class _FactMessage(Section):
    name: str
    value: StrictFloat
    symbol: str | None = None
    ttl: str | None = None


class _NoteMessage(Section):
    text: str
    symbol: str | None = None
    source: str = "mqtt"
    kind: str | None = None
    ttl: str = "24h"


def read_fact(payload: bytes, now: int, source: str) -> FactValue:
    keys = '"name" and "value", and as you like "symbol" and "ttl"'
    sent = _read(_FactMessage, payload, _MOST_FACT_BYTES, keys)
    life = None if sent.ttl is None else parse_span(sent.ttl)
    return make_fact(next_second(now), sent.name.lower(), sent.value, sent.symbol, source, life)


def read_note(payload: bytes, now: int) -> Note:
    keys = '"text", and as you like "symbol", "source", "kind" and "ttl"'
    sent = _read(_NoteMessage, payload, _MOST_NOTE_BYTES, keys)
    expires = now + parse_span(sent.ttl)
    # A warning filed under a name that no setup has would stop nothing.
    symbol = sent.symbol and (ticker_meant(sent.symbol) or sent.symbol)
    return make_note(now, expires, symbol, sent.source, sent.text, sent.kind)


def _read(shape: type[Message], payload: bytes, most: int, keys: str) -> Message:
    if len(payload) > most:
        raise InputError(f"it has {len(payload)} bytes, and {most} is the most")
    try:
        return shape.model_validate_json(payload)
    except ValidationError as error:
        first = error.errors()[0]
        where = "".join(f"{key}: " for key in first["loc"])[:60]
        raise InputError(f"{where}{first['msg']}. Send one JSON object with {keys}") from None

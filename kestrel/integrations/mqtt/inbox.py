"""Reads the notes and facts that come by MQTT, and stores them at a steady pace.

They wait in lanes, so that a flood of one kind, or on one coin, pushes out nothing else. A sender
cannot say when a note or a fact was known.
"""

import asyncio
from collections import deque
from dataclasses import replace
from typing import TypeVar

from loguru import logger
from pydantic import StrictFloat, ValidationError

from kestrel.context.coins import ticker_meant
from kestrel.domain.context import Note, NoteKind, make_note
from kestrel.domain.errors import InputError, JournalError
from kestrel.domain.facts import FactValue, make_fact, next_second
from kestrel.domain.fields import Section
from kestrel.domain.ports import Clock
from kestrel.domain.times import MINUTE, parse_span
from kestrel.journal.context import JournalContext
from kestrel.journal.database import Database
from kestrel.journal.notes import MAX_IN_FORCE, MOST_WARNINGS, JournalNotes

MOST_FACTS = 2000
"""In a minute. A name counts once for each symbol."""
_ROOM = {
    "warnings": (MOST_WARNINGS, 20),
    "facts": (MOST_FACTS, 1),
    "news": (1, MAX_IN_FORCE),
}
"""The most urgent first: how many lanes each kind has, and how many messages a lane holds."""
_BETWEEN_WRITES = 0.01
_Message = Note | FactValue

Shape = TypeVar("Shape", bound=Section)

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


def _read(shape: type[Shape], payload: bytes, most: int, keys: str) -> Shape:
    if len(payload) > most:
        raise InputError(f"it has {len(payload)} bytes, and {most} is the most")
    try:
        return shape.model_validate_json(payload)
    except ValidationError as error:
        first = error.errors()[0]
        where = "".join(f"{key}: " for key in first["loc"])[:60]
        raise InputError(f"{where}{first['msg']}. Send one JSON object with {keys}") from None


class MqttInbox:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database, self._clock = database, clock
        self._lanes: dict[str, dict[object, deque[_Message]]] = {kind: {} for kind in _ROOM}
        self._minute, self._stored = 0, set[object]()
        """The facts that were stored in this minute. Each one's newest value waits for the next."""

    def put(self, topic: str, payload: bytes) -> bool:
        """Queue a message, and say whether it is a warning. Raises InputError."""
        if topic == "facts":
            fact = read_fact(payload, self._clock.now(), "mqtt")
            self._queue(topic, (fact.name, fact.symbol), fact)
        elif (note := read_note(payload, self._clock.now())).kind is NoteKind.NEWS:
            self._queue("news", None, note)
        else:
            self._queue("warnings", note.concerns, note)
            return True
        return False

    async def warnings_stored(self) -> None:
        while self._lanes["warnings"]:
            await asyncio.sleep(_BETWEEN_WRITES)

    async def run(self, pause: float) -> None:
        while True:
            try:
                await asyncio.sleep(_BETWEEN_WRITES if self.store_next() else pause)
            except JournalError:
                await asyncio.sleep(1)

    def store_next(self) -> bool:
        """Store the most urgent message, if any waits. After a JournalError it waits on."""
        if (minute := self._clock.now() // MINUTE) != self._minute:
            self._minute, self._stored = minute, set()
        waiting = ((kind, key) for kind, lanes in self._lanes.items() for key in lanes)
        kind, key = next(((k, key) for k, key in waiting if self._is_due(k, key)), ("", None))
        if not kind:
            return False
        try:
            self._store(self._lanes[kind][key][0])
        except InputError as error:
            logger.warning("MQTT: a message was not stored: {}", error)
        self._stored |= {key} if kind == "facts" else set()
        (lane := self._lanes[kind].pop(key)).popleft()
        if lane:
            self._lanes[kind][key] = lane
        return True

    def _is_due(self, kind: str, key: object) -> bool:
        return kind != "facts" or (key not in self._stored and len(self._stored) < MOST_FACTS)

    def _queue(self, kind: str, key: object, message: _Message) -> None:
        """A full lane of one coin or fact makes room. One that all senders share refuses."""
        (most, length), lanes = _ROOM[kind], self._lanes[kind]
        if len(lanes) >= most and (key not in lanes or (most == 1 and len(lanes[key]) >= length)):
            raise InputError(f"too many {kind} are waiting to be stored")
        (lane := lanes.setdefault(key, deque())).append(message)
        if len(lane) > length:
            lane.remove(min(lane, key=lambda each: each.expires if isinstance(each, Note) else 0))

    def _store(self, message: _Message) -> None:
        if isinstance(message, FactValue):
            time = next_second(self._clock.now())
            fact = replace(message, time=time, expires=max(message.expires, time))
            JournalContext(self._database).add_facts([fact])
        elif JournalNotes(self._database).add(message):
            logger.info("MQTT: a note on {}: {}", message.symbol or "the market", message.text)

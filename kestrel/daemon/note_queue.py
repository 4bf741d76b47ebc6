"""Notes that have come in and wait for the journal. No flood can push out a coin's warning.

Taking a note costs next to nothing, so the sender's broker is not left with a queue that overflows.
"""

import asyncio
import time
from collections import deque

from kestrel.domain.context import Note, NoteKind
from kestrel.domain.errors import InputError
from kestrel.journal.notes import MAX_IN_FORCE, MOST_WARNINGS

_WARNINGS_A_COIN = 20
_LULL_SECONDS = 0.05
_ROUND_SECONDS = 1.0
"""In a burst, each coin has one warning stored in this time."""


class NoteQueue:
    def __init__(self) -> None:
        self._news: deque[Note] = deque()
        self._warnings: dict[tuple[str | None, bool], list[Note]] = {}
        self._served: set[tuple[str | None, bool]] = set()
        self._arrived = self._round_began = 0.0
        self._waiting = asyncio.Event()

    def put(self, note: Note) -> None:
        """Raises InputError where there is no room."""
        self._arrived = time.monotonic()
        if note.kind is NoteKind.NEWS:
            if len(self._news) >= MAX_IN_FORCE:
                raise InputError(f"{MAX_IN_FORCE} news notes are waiting to be stored")
            self._news.append(note)
        elif note.concerns not in self._warnings and len(self._warnings) >= MOST_WARNINGS:
            raise InputError(f"warnings on {MOST_WARNINGS} coins are waiting to be stored")
        else:
            same_coin = self._warnings.setdefault(note.concerns, [])
            same_coin.append(note)
            if len(same_coin) > _WARNINGS_A_COIN:
                same_coin.remove(min(same_coin, key=lambda other: other.expires))
        self._waiting.set()

    async def get(self) -> Note:
        """Warnings first, a coin at a time. In a burst the rest waits, as writing slows reading."""
        while True:
            await self._waiting.wait()
            now = time.monotonic()
            lull = now - self._arrived >= _LULL_SECONDS
            if now - self._round_began >= _ROUND_SECONDS:
                self._round_began, self._served = now, set()
            if key := next((k for k in self._warnings if lull or k not in self._served), None):
                self._served.add(key)
                note, *rest = self._warnings.pop(key)
                if rest:
                    self._warnings[key] = rest
                return note
            if not (self._news or self._warnings):
                self._waiting.clear()
            elif lull:
                return self._news.popleft()
            else:
                await asyncio.sleep(_LULL_SECONDS)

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


class NoteQueue:
    def __init__(self) -> None:
        self._news: deque[Note] = deque()
        self._warnings: dict[str | None, list[Note]] = {}
        self._arrived = 0.0
        self._waiting = asyncio.Event()

    def put(self, note: Note) -> None:
        """Raises InputError where there is no room."""
        self._arrived = time.monotonic()
        if note.kind is NoteKind.NEWS:
            if len(self._news) >= MAX_IN_FORCE:
                raise InputError(f"{MAX_IN_FORCE} news notes are waiting to be stored")
            self._news.append(note)
        elif note.symbol not in self._warnings and len(self._warnings) >= MOST_WARNINGS:
            raise InputError(f"warnings on {MOST_WARNINGS} coins are waiting to be stored")
        else:
            same_coin = self._warnings.setdefault(note.symbol, [])
            same_coin.append(note)
            if len(same_coin) > _WARNINGS_A_COIN:
                same_coin.remove(min(same_coin, key=lambda other: other.expires))
        self._waiting.set()

    async def get(self) -> Note:
        """Warnings first, a coin at a time. News waits until a burst is over."""
        while True:
            await self._waiting.wait()
            if self._warnings:
                symbol = next(iter(self._warnings))
                note, *rest = self._warnings.pop(symbol)
                if rest:
                    self._warnings[symbol] = rest
                return note
            if not self._news:
                self._waiting.clear()
            elif time.monotonic() - self._arrived >= _LULL_SECONDS:
                return self._news.popleft()
            else:
                await asyncio.sleep(_LULL_SECONDS)

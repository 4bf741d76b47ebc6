"""Facts from MQTT on their way to the journal, which a fast publisher must not fill."""

from dataclasses import replace

from kestrel.domain.errors import InputError
from kestrel.domain.facts import FactValue, next_second
from kestrel.domain.times import MINUTE
from kestrel.journal.context import JournalContext

MOST_FACTS = 2000
"""In a minute. A name counts once for each symbol."""

_Key = tuple[str, str | None]


class FactQueue:
    """Each fact is stored once a minute at most. Meanwhile its newest value waits."""

    def __init__(self, store: JournalContext) -> None:
        self._store = store
        self._waiting: dict[_Key, FactValue] = {}
        self._stored: set[_Key] = set()
        self._minute = 0

    def put(self, fact: FactValue) -> None:
        key = fact.name, fact.symbol
        if key not in self._waiting and len(self._waiting) >= MOST_FACTS:
            raise InputError(f"{MOST_FACTS} facts are waiting, which is the most")
        self._waiting[key] = fact

    def store_next(self, now: int) -> FactValue | None:
        """It counts from now. After a JournalError it waits on, and after an InputError not."""
        if now // MINUTE != self._minute:
            self._minute, self._stored = now // MINUTE, set()
        key = next((key for key in self._waiting if key not in self._stored), None)
        if key is None or len(self._stored) >= MOST_FACTS:
            return None
        time = next_second(now)
        fact = replace(self._waiting[key], time=time, expires=max(self._waiting[key].expires, time))
        try:
            self._store.add_facts([fact])
        except InputError:
            del self._waiting[key]
            raise
        del self._waiting[key]
        self._stored.add(key)
        return fact

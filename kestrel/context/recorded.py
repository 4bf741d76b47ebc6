"""What was seen of the world outside: the port, and a replay's copy of it in memory."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from kestrel.domain.context import Headline, Note, coin_of, notes_for
from kestrel.domain.facts import CalendarEntry, FactValue, Timeline


class Seen(Protocol):
    """The daemon's is its journal. Each answer may hold more than was asked for."""

    def fact_names(self, time: int) -> Iterable[str]:
        """The names of the facts with a value that has not expired by `time`."""

    def timeline(self, name: str, coin: str, since: int, until: int) -> Timeline | None:
        """A fact's values from the newest at `since` on. The market's coin is the empty string."""

    def calendar(self) -> Sequence[CalendarEntry]: ...

    def headlines(self, since: int, until: int) -> Sequence[Headline]:
        """Exactly those first seen after `since` and by `until`."""


class RecordedNotes:
    def __init__(self, notes: Iterable[Note] = ()) -> None:
        self.notes = sorted(notes, key=lambda note: note.received)
        self._received = [note.received for note in self.notes]
        self._longest = max((note.expires - note.received for note in self.notes), default=0)

    def active(self, symbol: str, time: int) -> Sequence[Note]:
        first, last = (bisect_right(self._received, t) for t in (time - self._longest, time))
        return notes_for(self.notes[first:last], symbol, time)


class RecordedContext:
    def __init__(
        self,
        facts: Iterable[FactValue] = (),
        headlines: Iterable[Headline] = (),
        calendar: Iterable[CalendarEntry] = (),
    ) -> None:
        """Of two values of a fact at one time, the later given counts."""
        rows: dict[tuple[str, str], list[tuple[int, int, float]]] = {}
        for fact in sorted(facts, key=lambda fact: fact.time):
            key = fact.name, coin_of(fact.symbol or "")
            rows.setdefault(key, []).append((fact.time, fact.expires, fact.value))
        self._timelines = {key: Timeline.of(own) for key, own in rows.items()}
        self._names = sorted({name for name, _ in rows})
        self._headlines = sorted(headlines, key=lambda headline: headline.first_seen)
        self._first_seen = [headline.first_seen for headline in self._headlines]
        self._calendar = tuple(calendar)
        self.counts = {
            "headlines": len(self._headlines),
            "facts": sum(map(len, rows.values())),
            "events": len(self._calendar),
        }

    def unused(self, since: int, until: int) -> Iterator[str]:
        """A sentence for each kind that wholly misses the period, as wrong dates would."""
        if self._headlines and not self.headlines(since, until):
            yield "news: no headline was seen in the period of the candles"
        lines = self._timelines.values()
        if lines and not any(((t.time <= until) & (t.expires > since)).any() for t in lines):
            yield "facts: no value holds in the period of the candles"

    def fact_names(self, time: int) -> Iterable[str]:
        return self._names

    def timeline(self, name: str, coin: str, since: int, until: int) -> Timeline | None:
        return self._timelines.get((name, coin))

    def calendar(self) -> Sequence[CalendarEntry]:
        return self._calendar

    def headlines(self, since: int, until: int) -> Sequence[Headline]:
        first, last = (bisect_right(self._first_seen, time) for time in (since, until))
        return self._headlines[first:last]

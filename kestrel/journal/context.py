"""Facts, headlines and events in the journal, each with when it was first seen.

Any process may add to them. The daemon reads them as it needs them, and holds none in memory.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import bindparam, delete, func, insert, literal_column, update
from sqlmodel import col, select

from kestrel.domain.context import Headline, coin_of
from kestrel.domain.errors import InputError
from kestrel.domain.facts import BUILT_IN, CalendarEntry, Event, FactValue, Timeline
from kestrel.domain.times import DAY
from kestrel.journal.database import Database
from kestrel.journal.tables import EventRow, FactRow, HeadlineRow

MAX_OWN_FACTS = 50
"""Names of the operator's own that hold a value at one time."""
MAX_HEADLINES_A_DAY = 1000
"""From one source."""
MAX_COMING_EVENTS = 1000

_REMEMBERED = 30 * DAY
"""How long a title that comes again is the same item."""
_FORGOTTEN_AT_ONCE = 500
_LISTED, _SCANNED = "listed_coins", "scanned"
_FACT = FactRow.__table__.c  # type: ignore[attr-defined]
# With DISTINCT, SQLite would walk all of the primary key instead.
_NAMES = select(FactRow.name).where(FactRow.expires > bindparam("time"))


@dataclass(frozen=True, slots=True)
class JournalContext:
    """A write raises JournalError for a locked journal, and InputError past a limit."""

    database: Database

    def fact_names(self, time: int) -> list[str]:
        return sorted({name for (name,) in self.database.read(_NAMES, time=time)})

    def timeline(self, name: str, coin: str, since: int, until: int) -> Timeline | None:
        own = FactRow.name == name, FactRow.coin == coin
        first = select(func.max(FactRow.time)).where(*own, FactRow.time <= since).scalar_subquery()
        rows = select(FactRow.time, FactRow.expires, FactRow.value).where(
            *own, col(FactRow.time).between(func.coalesce(first, since), until)
        )
        found = self.database.read(rows.order_by(col(FactRow.time)))
        return Timeline.of(found) if found else None

    def facts(self, since: int = 0) -> Iterator[FactValue]:
        """The facts that expire after `since`, oldest first, including replaced ones."""
        rows = select(*_FACT).where(FactRow.expires > since)
        return map(_fact, self.database.stream(rows.order_by(_FACT.time, _FACT.name, _FACT.coin)))

    def in_force(self, time: int) -> list[FactValue]:
        """The facts in force, by name and coin."""
        later = _FACT.name.table.alias().c
        own = later.name == _FACT.name, later.coin == _FACT.coin
        replaced = select(later.time).where(*own, later.time > _FACT.time).exists()
        rows = self.database.stream(select(*_FACT).where(FactRow.expires > time, ~replaced))
        return sorted(map(_fact, rows), key=lambda fact: (fact.name, fact.symbol or ""))

    def add_facts(self, facts: Iterable[FactValue]) -> None:
        """Store facts. A repeat from the same source is skipped, so it replaces no later value."""
        new = [fact for fact in facts if not self._said(fact)]
        if not new:
            return
        if own := {fact.name for fact in new} - BUILT_IN.keys():
            held = set(self.fact_names(new[0].time)) - BUILT_IN.keys()
            if len(own | held) > max(MAX_OWN_FACTS, len(held)):
                raise InputError(
                    f"{MAX_OWN_FACTS} facts of your own hold a value, which is the most: "
                    "wait for one to go stale"
                )
        rows = [
            {"name": f.name, "coin": coin_of(f.symbol or ""), "time": f.time}
            | {"expires": f.expires, "value": f.value, "source": f.source}
            for f in new
        ]
        with self.database.transaction() as connection:
            connection.execute(insert(FactRow).prefix_with("OR REPLACE"), rows)

    def headlines(self, since: int, until: int) -> Sequence[Headline]:
        return list(self.stream_headlines(since, until))

    def stream_headlines(self, since: int, until: int) -> Iterator[Headline]:
        seen = col(HeadlineRow.first_seen)
        rows = select(col(HeadlineRow.body)).where(seen > since, seen <= until)
        return (body for (body,) in self.database.stream(rows.order_by(seen, HeadlineRow.title)))

    def unseen(self, titles: Iterable[str], now: int) -> list[str]:
        titles = list(titles)
        seen = select(HeadlineRow.title).where(
            col(HeadlineRow.title).in_(titles), HeadlineRow.first_seen > now - _REMEMBERED
        )
        known = {title for (title,) in self.database.read(seen)}
        return [title for title in titles if title not in known]

    def add_headlines(self, items: Sequence[Headline]) -> None:
        """Store one source's new headlines, up to the day's limit."""
        source, now = items[0].source, items[0].first_seen
        today = HeadlineRow.first_seen > now - DAY, HeadlineRow.source == source
        room = MAX_HEADLINES_A_DAY - self.database.read(select(func.count()).where(*today))[0][0]
        rows = [{"title": i.title, "first_seen": now, "source": source, "body": i} for i in items]
        if room > 0:
            with self.database.transaction() as connection:
                connection.execute(insert(HeadlineRow).prefix_with("OR IGNORE"), rows[:room])
        if len(items) > room:
            raise InputError(f"it has sent {MAX_HEADLINES_A_DAY} items in a day, which is the most")

    def calendar(self) -> Sequence[CalendarEntry]:
        columns = EventRow.time, EventRow.name, EventRow.first_seen, col(EventRow.withdrawn)
        rows = sorted(self.database.read(select(*columns)), key=lambda row: row[:3])
        return [CalendarEntry(Event(time, name), seen, gone) for time, name, seen, gone in rows]

    def set_calendar(self, coming: Collection[Event], now: int) -> None:
        """Store the coming events. A stored one that is no longer among them is withdrawn."""
        if len(coming) > MAX_COMING_EVENTS:
            raise InputError(f"it has over {MAX_COMING_EVENTS} events that are still to come")
        held = {e.event for e in self.calendar() if e.withdrawn is None and e.event.time >= now}
        if held == set(coming):
            return
        with self.database.transaction() as connection:
            for event in sorted(held.difference(coming)):
                same = col(EventRow.time) == event.time, col(EventRow.name) == event.name
                standing = update(EventRow).where(*same, col(EventRow.withdrawn).is_(None))
                connection.execute(standing.values(withdrawn=now))
            for event in sorted(set(coming) - held):
                added = insert(EventRow).prefix_with("OR REPLACE")
                connection.execute(added.values(time=event.time, name=event.name, first_seen=now))

    def listed_coins(self) -> list[str]:
        """Every coin that the exchange has listed while a daemon ran here."""
        return (self.database.get_property(_LISTED) or "").split()

    def stage_listed_coins(self, coins: Iterable[str]) -> None:
        self.database.set_property(_LISTED, " ".join(coins))

    def scanned(self) -> list[str]:
        """The daemon's last universe."""
        return (self.database.get_property(_SCANNED) or "").split()

    def stage_scanned(self, symbols: Iterable[str]) -> None:
        self.database.set_property(_SCANNED, " ".join(symbols))

    def forget(self, before: int) -> bool:
        """Delete a batch of old rows, few enough not to hold up the daemon. True if any went."""
        found = False
        for table, time in (
            (FactRow, col(FactRow.expires)),
            (HeadlineRow, col(HeadlineRow.first_seen)),
            (EventRow, col(EventRow.time)),
        ):
            rowid = literal_column("rowid")  # type: ignore[var-annotated]
            old = select(rowid).select_from(table).where(time < before).limit(_FORGOTTEN_AT_ONCE)
            if self.database.read(old.limit(1)):
                with self.database.transaction() as connection:
                    connection.execute(delete(table).where(rowid.in_(old)))
                found = True
        return found

    def _said(self, fact: FactValue) -> bool:
        same = select(FactRow.time).where(
            FactRow.expires == fact.expires,
            FactRow.name == fact.name,
            FactRow.coin == coin_of(fact.symbol or ""),
            FactRow.value == fact.value,
            FactRow.source == fact.source,
        )
        return bool(self.database.read(same.limit(1)))


def _fact(row: Any) -> FactValue:
    symbol = f"{row.coin}USDT" if row.coin else None
    return FactValue(row.time, row.expires, row.name, symbol, row.value, row.source)

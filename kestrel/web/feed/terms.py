"""What the feed knows besides the log: its settings, the lexicon and the holding times."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kestrel.publiclog.delay import at_stake, effective_delay
from kestrel.publiclog.record import Record
from kestrel.publiclog.settings import FeedSettings
from kestrel.rules.flinch import Lexicon


@dataclass(frozen=True, slots=True)
class Terms:
    feed: FeedSettings
    lexicon: Lexicon
    holding_hours: Mapping[str, int] = field(default_factory=dict)
    """By `rules_hash`, as the daemon wrote them beside the log."""
    max_holding_hours: int | None = None
    """That of the home's own rules, if it has any, for a log that came without those."""

    def delay(self, record: Record) -> int | None:
        """None where it cannot be known. Such a record is never shown."""
        hours = self.holding_hours.get(record.rules_hash, self.max_holding_hours)
        if hours is None and self.feed.delay is None and at_stake(record.mode):
            return None
        return effective_delay(self.feed, record.mode, hours or 0)

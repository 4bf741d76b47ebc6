"""What the feed knows besides the log: its settings, the holding time and the lexicon."""

from dataclasses import dataclass

from kestrel.rules.flinch import Lexicon
from kestrel.web.delay import at_stake, effective_delay
from kestrel.web.settings import FeedSettings


@dataclass(frozen=True, slots=True)
class Terms:
    feed: FeedSettings
    lexicon: Lexicon
    max_holding_hours: int | None
    """None where the home has no rules of its own, so that a live daemon's are not known."""

    def delay(self, mode: str) -> int | None:
        """None where it cannot be known. Such a record is never shown."""
        if self.max_holding_hours is None and self.feed.delay is None and at_stake(mode):
            return None
        return effective_delay(self.feed, mode, self.max_holding_hours or 0)

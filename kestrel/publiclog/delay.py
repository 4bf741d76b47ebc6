"""When a record may be shown: the one rule behind the feed, the export and MQTT.

Records are released in `seq` order, stopping at the first that is not due, so that what is shown
is always the start of the chain. Times need not rise: a record that is due may wait behind one
that is not, never the reverse.
"""

from kestrel.domain.times import HOUR, parse_span
from kestrel.publiclog.settings import FeedSettings

_NO_REAL_MONEY = frozenset({"demo", "replay", "paper", "testnet"})


def effective_delay(feed: FeedSettings, mode: str, max_holding_hours: int) -> int:
    """`feed.delay` in milliseconds. Pass the record's own mode, not that of the process."""
    if feed.delay is not None:
        return parse_span(feed.delay)
    return max_holding_hours * HOUR if at_stake(mode) else 0


def at_stake(mode: str) -> bool:
    """A mode that is not known counts as live."""
    return mode not in _NO_REAL_MONEY


def is_due(time: int, delay: int, now: int) -> bool:
    """With no delay the clock is not asked, as the exchange's may be ahead of this machine's."""
    return delay == 0 or time + delay <= now

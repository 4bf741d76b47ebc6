"""When a record may be shown: the one rule behind the feed, the export and MQTT.

Records are released in `seq` order, stopping at the first that is not due, so that what is shown
is always the start of the chain. The feed cannot read the journal, so decisions.holding, beside the
log, has each `rules_hash`'s holding time, when the oldest position that is open was decided, and
any delay that the daemon has from its environment.
"""

import json
from collections.abc import Mapping
from pathlib import Path

from pydantic import PositiveInt, TypeAdapter, ValidationError

from kestrel.domain.errors import InputError
from kestrel.domain.times import HOUR, parse_span
from kestrel.publiclog.settings import FeedSettings
from kestrel.system.files import write_whole

OPEN_SINCE, DAEMONS_DELAY = "open_since", "delay_seconds"
"""The keys of decisions.holding that are no hash."""

_NO_REAL_MONEY = frozenset({"demo", "replay", "paper", "testnet"})


def holding_file(log: Path) -> Path:
    return log.with_suffix(".holding")


def write_holding(log: Path, hours: dict[str, int]) -> None:
    path, content = holding_file(log), f"{json.dumps(hours, indent=2, sort_keys=True)}\n".encode()
    if hours and not (path.exists() and path.read_bytes() == content):
        write_whole(path, content, 0o644)


def read_holding(log: Path) -> dict[str, int]:
    """Empty for a log that came without the file."""
    path = holding_file(log)
    try:
        return TypeAdapter(dict[str, PositiveInt]).validate_json(path.read_bytes())
    except FileNotFoundError:
        return {}
    except ValidationError:
        raise InputError(f"{path} is damaged: restart the daemon, which writes it again") from None


def effective_delay(feed: FeedSettings, mode: str, max_holding_hours: int) -> int:
    """`feed.delay` in milliseconds. Pass the record's own mode, not that of the process."""
    if feed.delay is not None:
        return parse_span(feed.delay)
    return max_holding_hours * HOUR if at_stake(mode) else 0


def at_stake(mode: str) -> bool:
    """A mode that is not known counts as live."""
    return mode not in _NO_REAL_MONEY


def awaits_a_close(
    mode: str, time: int, delay: int, holding: Mapping[str, int], hours: int
) -> bool:
    """Whether a position that is still open keeps this record back, however old it is.

    A delay that is shorter than the holding time was never meant to hide one.
    """
    return at_stake(mode) and delay >= hours * HOUR and time >= holding.get(OPEN_SINCE, time + 1)


def is_due(time: int, delay: int, now: int) -> bool:
    """Whether a record may be shown. With no delay it may, whatever this machine's clock says."""
    return delay == 0 or time + delay <= now

"""Time is whole milliseconds since 1970 in UTC, everywhere."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from kestrel.domain.errors import InputError

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND}


@lru_cache(maxsize=1024)
def iso(time: int) -> str:
    return f"{(_EPOCH + timedelta(0, time // SECOND)).isoformat()[:19]}Z"


def parse_time(text: str) -> int:
    """Read an ISO 8601 date or time. Without a zone it is UTC."""
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise InputError(
            f"{text!r} is not a date: write it as 2024-03-01 or 2024-03-01T12:00:00Z"
        ) from None
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=UTC)
    return (moment - _EPOCH) // timedelta(milliseconds=1)


def parse_span(text: str) -> int:
    """Read a length of time such as 90s, 15m, 4h or 2d."""
    match = re.fullmatch(r"([0-9]{1,9}) ?([dhms])", text.strip().lower())
    if match is None:
        raise InputError(f"{text!r} is not a length of time: write it as 90s, 15m, 4h or 2d")
    return int(match[1]) * _UNITS[match[2]]


def span_text(span: int) -> str:
    """The inverse of `parse_span`, in the largest unit that fits exactly."""
    unit = next((unit for unit, size in _UNITS.items() if span and span % size == 0), "s")
    return f"{span // _UNITS[unit]}{unit}"

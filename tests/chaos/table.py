"""A slow, late or wrong exchange against `kestrel run` as a real process, in real time.

Each case enters one position, lets its trouble last, closes the position by hand and offers further
setups. Whether the position was covered, kept and followed by another is read from the books alone.
"""

import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from kestrel.domain.times import HOUR, SECOND
from tests.chaos.kills import RealRun, real_rig
from tests.chaos.mischief import misreport_time, slow_from_entry


class Case(NamedTuple):
    venue: str
    seconds: int
    before_entry: Callable = lambda venue: None
    after_entry: Callable = lambda venue: None


def _list_stops_late(seconds):
    return lambda venue: venue.exchange.list_lag.update(orders=round(seconds * SECOND))


CASES = {
    "slow-replies": Case("binanceusdm", 65, lambda venue: slow_from_entry(venue, 4.5)),
    "no-positions": Case(
        "bybit", 90, after_entry=lambda venue: venue.inject("blank", "positions", times=None)
    ),
    "stop-listed-late": Case("binanceusdm", 20, _list_stops_late(1.5)),
    "stop-listed-later": Case("okx", 20, _list_stops_late(5)),
    "time-ahead": Case("okx", 20, after_entry=lambda venue: misreport_time(venue, 72 * HOUR)),
}


def run_case(name):
    """Returns the verdict, and what struck."""
    case = CASES[name]
    with real_rig(case.venue, entries=3) as rig:
        run, venue = RealRun(rig), rig.venue
        rig.start(process=True)
        case.before_entry(venue)
        run.enter()
        case.after_entry(venue)
        time.sleep(case.seconds)
        venue.heal()
        venue.exchange.list_lag.clear()
        if not (verdict := run.close_out()).complaints:
            verdict = run.probe()
        return verdict, Counter({f"in real time: {name}": 1})

"""Facts: named numbers, each with the time at which it was known.

A newer value replaces an older one, and a stale one is absent. Signs mean up or down, whichever
way a setup trades.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isfinite
from typing import Protocol

import numpy as np

from kestrel.domain.errors import InputError
from kestrel.domain.fields import symbol_name
from kestrel.domain.market import Floats, Times
from kestrel.domain.text import shortened
from kestrel.domain.times import DAY, HOUR, SECOND, span_text

OWN_FACT_LIFE = DAY
"""How long an operator's own fact holds, unless the operator says."""
MAX_FACT_LIFE = 90 * DAY
MAX_FACT_SIZE = 1e15
EVENT_HORIZON_HOURS = 72
"""What `hours_to_event` is where the calendar has nothing sooner."""


@dataclass(frozen=True, slots=True)
class FactKind:
    words: str
    """What a brief calls it."""
    format: str
    market: bool
    """The same for every coin."""
    life: int | None
    """How long a value holds. None where Kestrel works it out, so that nobody can set it."""
    neutral: float | None = None
    """Above this it points up, and below it down. None where it has no direction."""
    level: bool = False
    """Its size would tell a model the coin or the date, so no brief may show it."""
    most: tuple[float, str] | None = None
    """A value that stands for itself and for any greater, and how it is said."""

    def line(self, value: float | None) -> str:
        if self.most and value == self.most[0]:
            return f"{self.words}: {self.most[1]}"
        # Adding zero turns -0.0 into 0.0.
        return f"{self.words}: {'unknown' if value is None else self.format.format(value + 0.0)}"


_IN_A_DAY = "{:+.1f}% in 24h"
_NO_EVENT = EVENT_HORIZON_HOURS, f"none in {EVENT_HORIZON_HOURS}h"
_RATIO = "{:.2f} longs to each short"

BUILT_IN: Mapping[str, FactKind] = {
    "leader_move": FactKind("Market leader's move", _IN_A_DAY, True, None, 0),
    "leader_trend": FactKind("Market leader's trend", "{:+.1f}% from 3-day mean", True, None, 0),
    "breadth": FactKind("Breadth", "{:.0f}% of coins rose in 24h", True, None, 50),
    "relative_strength": FactKind("Coin less median coin", _IN_A_DAY, False, None, 0),
    "open_interest": FactKind("Open interest", _IN_A_DAY, False, 3 * HOUR),
    "long_short_ratio": FactKind("All accounts' positions", _RATIO, False, 3 * HOUR),
    "long_short_change": FactKind("All accounts' long/short ratio", _IN_A_DAY, False, 3 * HOUR, 0),
    "top_trader_ratio": FactKind("Large traders' positions", _RATIO, False, 3 * HOUR),
    "top_trader_change": FactKind("Large traders' long/short ratio", _IN_A_DAY, False, 3 * HOUR, 0),
    "taker_flow": FactKind(
        "Taker buying less selling", "{:+.1f}% of volume over 4 hours", False, 3 * HOUR, 0
    ),
    "stablecoin_supply": FactKind("Stablecoin supply", "{:,.0f} USD", True, 3 * DAY, level=True),
    "stablecoin_change": FactKind("Stablecoin supply", "{:+.2f}% over 7 days", True, 3 * DAY, 0),
    "fear_greed": FactKind("Fear and greed", "{:.0f} of 100", True, 2 * DAY, 50),
    "hours_to_event": FactKind("Next event", "in {:.1f} hours", True, None, most=_NO_EVENT),
}

_RANGES = {"fear_greed": (0, 100), "taker_flow": (-100, 100)} | dict.fromkeys(
    ("long_short_ratio", "top_trader_ratio", "stablecoin_supply"), (0, MAX_FACT_SIZE)
)

_OF_THE_SCANNER = frozenset(
    "open high low close volume trend_4h trend_1h regime volatility atr_pct rsi extension "  # noqa: SIM905
    "volume_ratio funding funding_pct cascade notes news and or not".split()
)


def fact_name(text: str) -> str:
    """A built-in name or an operator's own, or ValueError."""
    if not re.fullmatch("[a-z][a-z0-9_]{0,39}", text):
        raise ValueError(
            f"{shortened(text, 50)!r} is not a fact's name: "
            "use a to z, then also digits and _, 40 at most"
        )
    if text in _OF_THE_SCANNER:
        raise ValueError(f"the name {text!r} is taken: give this fact one of its own")
    return text


def kind_of(name: str) -> FactKind:
    """An operator's own fact is called by its name. It is a coin's where a symbol is given."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    return FactKind(name.replace("_", " ").capitalize(), "{:.6g}", False, OWN_FACT_LIFE)


@dataclass(frozen=True, slots=True)
class FactValue:
    """True from `time` until `expires`, or until a newer one. No symbol means the whole market."""

    time: int
    expires: int
    name: str
    symbol: str | None
    value: float
    source: str


def next_second(now: int) -> int:
    """When what is seen now counts as known: after any cycle that has begun, in whole seconds."""
    return now - now % SECOND + SECOND


def make_fact(
    time: int, name: str, value: float, symbol: str | None, source: str, life: int | None = None
) -> FactValue:
    """A checked value, or InputError."""
    try:
        kind = kind_of(fact_name(name))
        symbol = symbol_name(symbol[:41]) if symbol else None
    except ValueError as error:
        raise InputError(str(error)) from None
    if kind.life is None:
        raise InputError(f"Kestrel works out {name} itself: give this fact a name of its own")
    if kind.market and symbol:
        raise InputError(f"{name} is the whole market's: leave out the symbol")
    if name in BUILT_IN and not kind.market and not symbol:
        raise InputError(f"{name} is one coin's: give its symbol")
    if not isfinite(value) or abs(value) > MAX_FACT_SIZE:
        raise InputError(f"{name} needs a number within ±{MAX_FACT_SIZE:.0e}, not {value}")
    least, most = _RANGES.get(name, (value, value))
    if not least <= value <= most:
        raise InputError(f"{name} lies between {least:g} and {most:g}, so it cannot be {value:g}")
    life = kind.life if life is None else life
    if not 0 < life <= MAX_FACT_LIFE:
        raise InputError(f"a fact must hold for some time, and {span_text(MAX_FACT_LIFE)} at most")
    return FactValue(time, time + life, name, symbol, value, source)


@dataclass(frozen=True, slots=True, eq=False)
class Timeline:
    """One fact's values for one coin, or for the market, at rising times."""

    time: Times
    expires: Times
    value: Floats

    @classmethod
    def of(cls, rows: Sequence[tuple[int, int, float]]) -> "Timeline":
        time, expires, value = zip(*rows, strict=True)
        return cls(np.array(time, np.int64), np.array(expires, np.int64), np.array(value, float))

    def rows(self, times: Times) -> Times:
        """The newest at each of `times`, or -1 where that is stale or there is none."""
        rows = self.time.searchsorted(times, "right") - 1
        return np.where(times < self.expires[rows], rows, -1)

    def at(self, times: Times) -> Floats:
        rows = self.rows(times)
        return np.where(rows >= 0, self.value[rows], np.nan)


@dataclass(frozen=True, slots=True, order=True)
class Event:
    """Something scheduled that moves markets, such as a rate decision."""

    time: int
    name: str


@dataclass(frozen=True, slots=True)
class CalendarEntry:
    """An event, for as long as the calendar held it."""

    event: Event
    first_seen: int = 0
    withdrawn: int | None = None


class FactSource(Protocol):
    """Asks no outside source. A coin's own value goes before the market's."""

    def known(self, symbol: str, time: int) -> Mapping[str, float]:
        """Every fact that was known by `time` and is not stale, by name."""

    def values(self, name: str, symbol: str, times: Times) -> Floats:
        """One fact as it was known at each of `times`: NaN where it was unknown or stale."""

    def next_event(self, time: int) -> Event | None:
        """The one that `hours_to_event` counts down to, if it is within the horizon."""

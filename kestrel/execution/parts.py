"""What every piece of the order life cycle works with."""

from dataclasses import dataclass
from enum import Enum, auto

from kestrel.domain.protocols import Alerts, Clock, KillSwitch, TradeStore
from kestrel.execution.timing import Timing
from kestrel.execution.venue import Venue


@dataclass(frozen=True, slots=True)
class Parts:
    venue: Venue
    clock: Clock
    store: TradeStore
    switch: KillSwitch
    alerts: Alerts
    timing: Timing


class Look(Enum):
    """When to read the venue again. Nothing that was sent is believed until it is read back."""

    NOW = auto()
    SOON = auto()
    """After a short pause."""
    LATER = auto()
    """At the next reconciliation."""

"""What every piece of the order life cycle works with."""

from dataclasses import dataclass
from enum import Enum, auto

from kestrel.domain.ports import Alerts, Clock, KillSwitch, TradeStore
from kestrel.exchanges.port import Exchange
from kestrel.execution.timing import OrderTiming


@dataclass(frozen=True, slots=True)
class BrokerParts:
    exchange: Exchange
    clock: Clock
    store: TradeStore
    switch: KillSwitch
    alerts: Alerts
    timing: OrderTiming


class NextPoll(Enum):
    """When to read the exchange again. Nothing that was sent is believed until it is read back."""

    NOW = auto()
    SOON = auto()
    """After a short pause."""
    LATER = auto()
    """At the next reconciliation."""

"""What an outside strategy says, and what became of it. Nothing here can hold a size."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from enum import StrEnum

from kestrel.domain.setup import Gate, Setup, Side


class SignalAction(StrEnum):
    LONG = "long"
    SHORT = "short"
    CLOSE = "close"


@dataclass(frozen=True, slots=True)
class OwnTrade:
    """A trade as the strategy's own bot reported it, or its own backtest had it."""

    opened: int
    closed: int
    entry_price: float
    exit_price: float
    gain: float
    """As a share of the position, so without leverage. After fees and funding."""
    profit: float = 0.0
    """In a backtest, with its own stake."""


@dataclass(frozen=True, slots=True)
class OutsideSignal:
    strategy: str
    symbol: str
    action: SignalAction
    time: int | None = None
    """When it fired, if it says."""
    stop: Decimal | None = None
    target: Decimal | None = None
    score: int | None = None
    id: str | None = None
    closes: Side | None = None
    """For a close that names the side which it ends."""
    fill: float | None = None
    """For a close in a backtest: the price at which the strategy's own backtest had it."""
    price: Decimal | None = None
    """A gated bot's own, which its `stop` and `target` are measured from."""
    trade: OwnTrade | None = None
    """What the strategy itself made of this entry."""

    @property
    def side(self) -> Side | None:
        """The side that it enters."""
        return None if self.action is SignalAction.CLOSE else Side(self.action.value)

    def ends(self, side: Side) -> bool:
        """An entry ends the strategy's opposite position: that is a reversal."""
        return self.side is not side if self.side else self.closes in (None, side)

    def ends_setup(self, setup: Setup) -> bool:
        signalled = setup.side.opposite if setup.counter_signal else setup.side
        own = (setup.strategy, setup.symbol) == (self.strategy, self.symbol)
        return own and self.ends(signalled)


@dataclass(frozen=True, slots=True)
class SignalFile:
    signals: Sequence[OutsideSignal]
    """In the order of time."""
    remarks: Sequence[str] = ()
    plans: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """By strategy, the keys for signals.yaml, where the file is a backtest that tells them."""


class SignalStatus(StrEnum):
    WAITING = "waiting"
    DECIDED = "decided"
    """It became a setup, which has a decision."""
    OPEN = "open"
    """It was decided, and its gated bot may hold the trade: a result is awaited."""
    OVERDUE = "overdue"
    """Its result is still awaited, but no longer by the public log."""
    CLOSED = "closed"
    REFUSED = "refused"


class SignalRefusal(StrEnum):
    MALFORMED = "malformed"
    UNKNOWN_STRATEGY = "unknown_strategy"
    REPEAT = "repeat"
    STALE = "stale"
    FUTURE = "future"
    OUT_OF_ORDER = "out_of_order"
    OVER_RATE = "over_rate"
    SAFE_MODE = "safe_mode"
    OPEN_BROKER = "open_broker"
    RESIZE = "resize"
    OUTSIDE_UNIVERSE = "outside_universe"
    OUTSIDE_PERIOD = "outside_period"
    NO_CANDLES = "no_candles"
    BAD_STOP = "bad_stop"
    BAD_TARGET = "bad_target"
    SUPERSEDED = "superseded"
    NO_POSITION = "no_position"
    WRONG_ROUTE = "wrong_route"
    NOT_STORED = "not_stored"
    UNKNOWN_ID = "unknown_id"
    IMPOSSIBLE = "impossible"


class SignalRefusedError(Exception):
    def __init__(self, reason: SignalRefusal, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


@dataclass(frozen=True, slots=True)
class Delivery:
    """How an MQTT broker handed over a message that it wants acknowledged."""

    packet: int
    again: bool
    """It was sent before, under the same packet number."""
    kept: bool
    """It may have waited there while Kestrel was away."""


@dataclass(frozen=True, slots=True)
class Receipt:
    """One message, from its arrival to its end."""

    number: int
    received: int
    source: str
    signal: OutsideSignal | None
    """None where the message could not be read as one."""
    status: SignalStatus = SignalStatus.WAITING
    reason: SignalRefusal | None = None
    """One that waits with a reason is a reversal that may close, but not enter."""
    detail: str = ""
    setups: tuple[str, ...] = ()
    """The ids of those that it became."""
    delivery: Delivery | None = None
    by_host_clock: bool = False
    """`received` is this machine's time, as the exchange's was not known."""
    gate: Gate | None = None
    """Set for a bot's question, as it was on arrival, so that no reload changes the answer."""

    @property
    def time(self) -> int:
        return (self.signal and self.signal.time) or self.received

    @property
    def packet(self) -> int | None:
        """Its broker's number, where it has neither a time nor an id to tell a repeat by."""
        named = self.signal is None or self.signal.time is not None or self.signal.id is not None
        return None if named or self.delivery is None else self.delivery.packet

    def refused(self, reason: SignalRefusal, detail: str) -> "Receipt":
        return replace(self, status=SignalStatus.REFUSED, reason=reason, detail=detail)

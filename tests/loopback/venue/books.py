"""What the exchange writes down, in words that belong to no one venue."""

from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

ZERO = Decimal(0)
MAINTENANCE_MARGIN = Decimal("0.005")


class Refused(Exception):
    """A definite no. `why` is a key of each dialect's table of errors, or a raw code."""

    def __init__(self, why, detail=""):
        super().__init__(why, detail)
        self.why, self.detail = why, detail


@dataclass(frozen=True)
class Filling:
    """How a market order fills: a share at once, and the rest later or never."""

    share: Decimal = Decimal(1)
    rest_after: int | None = None


@dataclass(eq=False)
class Order:
    symbol: str
    sign: int
    """1 buys and -1 sells."""
    quantity: Decimal | None
    """None on a conditional order that closes whatever is held."""
    kind: str = "market"
    """market, limit, stop or target. The last two are conditional."""
    client_id: str = ""
    reduce_only: bool = False
    price: Decimal | None = None
    trigger: Decimal | None = None
    on_mark: bool = False
    tied: bool = False
    """It goes when the position does."""
    origin: str = "api"
    """api, hand, liquidation, adl or delisting."""
    attached: list["Order"] = field(default_factory=list, repr=False)
    """Conditional orders that are placed when this one fills."""
    attach_early: bool = False
    """Place them at the first fill instead of the last."""
    twin: "Order | None" = field(default=None, repr=False)
    """The other half of a one-cancels-the-other pair."""
    parent: "Order | None" = field(default=None, repr=False)
    child: "Order | None" = field(default=None, repr=False)
    """The plain order that a conditional one sent. Fills hang on this."""
    extra: dict = field(default_factory=dict, repr=False)
    """What only one dialect needs to remember."""
    id: int = 0
    status: str = "open"
    """open, filled, triggered, cancelled, expired or rejected."""
    filled: Decimal = ZERO
    cost: Decimal = ZERO
    fee: Decimal = ZERO
    created: int = 0
    updated: int = 0

    @property
    def conditional(self):
        return self.kind in ("stop", "target")

    @property
    def open(self):
        return self.status == "open"

    @property
    def rising(self):
        """Whether it waits for the price to come up to it."""
        return (self.sign > 0) == (self.kind == "stop")

    @property
    def level(self):
        return self.trigger if self.conditional else self.price

    @property
    def average(self):
        return self.cost / self.filled if self.filled else ZERO

    def reached(self, price):
        return price >= self.level if self.rising else price <= self.level


@dataclass(frozen=True)
class Fill:
    id: int
    time: int
    order: Order
    quantity: Decimal
    price: Decimal
    fee: Decimal
    profit: Decimal
    closed: Decimal
    """How much of it reduced a position."""
    entry: Decimal
    """The entry price of the position that it met."""

    @property
    def symbol(self):
        return self.order.symbol


@dataclass(frozen=True)
class Payment:
    """Funding, or with no symbol a transfer. Received is positive."""

    id: int
    time: int
    symbol: str
    amount: Decimal
    size: Decimal = ZERO
    price: Decimal = ZERO
    rate: Decimal = ZERO
    kind: str = ""
    """The venue's own type, where it is neither funding nor a plain transfer."""


@dataclass
class Holding:
    """A symbol's position and margin settings."""

    size: Decimal = ZERO
    entry: Decimal = ZERO
    leverage: int = 20
    isolated: bool = False
    opened: int = 0
    updated: int = 0

    @property
    def sign(self):
        return (self.size > 0) - (self.size < 0)

    @property
    def margin(self):
        return abs(self.size) * self.entry / self.leverage

    @property
    def liquidation(self):
        room = 1 / Decimal(self.leverage) - MAINTENANCE_MARGIN
        return self.entry * (1 - self.sign * room) if self.isolated and self.size else ZERO

    def profit(self, mark):
        return (mark - self.entry) * self.size


class Cover(NamedTuple):
    """From `time` on, the position was `size`, and stops or closes stood for `covered` of it."""

    time: int
    symbol: str
    size: Decimal
    covered: Decimal


@dataclass
class Key:
    """The one API key, and what the venue says of it."""

    id: str = "loopback-key"
    secret: str = "loopback-secret"
    passphrase: str = "loopback-passphrase"
    account: int = 7001
    can_trade: bool = True
    can_withdraw: bool = False
    master: bool = False

"""The trading side of an exchange, as the broker sees it. Quantities are in the base coin.

A request ends in one of three ways: an answer, `Rejected` (nothing happened), or any other
ExchangeError (it may have happened).
"""

import asyncio
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum, auto
from typing import Any, Protocol, TypeVar

from kestrel.domain.engine_state import Transfer
from kestrel.domain.errors import ExchangeError
from kestrel.domain.market import Instrument
from kestrel.domain.setup import Side
from kestrel.domain.trade import ZERO, Exit, OrderPlan

T = TypeVar("T")

ANY_DEMO_ACCOUNT = "demo"
"""The account of a key where the exchange does not tell its demo accounts apart."""


class Reason(Enum):
    """What an exchange's refusal means."""

    CLOCK = auto()
    BUSY = auto()
    KEY = auto()
    CROSSED = auto()
    NOTHING_TO_REDUCE = auto()
    TOO_SMALL = auto()
    DUPLICATE = auto()
    NOT_FOUND = auto()
    UNCHANGED = auto()
    UNLISTED = auto()
    INVALID = auto()
    RESTRICTED = auto()
    LOCATION = auto()


class Rejected(ExchangeError):
    """The reply carried a code that is known to mean that nothing was done."""

    def __init__(self, why: Reason, message: str) -> None:
        super().__init__(message)
        self.why = why


class Paused(Rejected):
    """The exchange is limiting requests. This one was refused for that, or was not sent."""

    def __init__(self, message: str) -> None:
        super().__init__(Reason.BUSY, message)


class Restricted(Rejected):
    """The account may not open this position, and the next try would end the same way."""

    def __init__(self, message: str, advice: str) -> None:
        super().__init__(Reason.RESTRICTED, message)
        self.advice = advice


class Unfamiliar(ExchangeError):
    """The exchange is up, and answered with a code that is on no list. The outcome is unknown."""


def rejected_for(error: BaseException | None, *whys: Reason) -> bool:
    return isinstance(error, Rejected) and error.why in whys


async def unless(why: Reason, request: Awaitable[T]) -> T | None:
    """None where the request is refused for that reason."""
    try:
        return await request
    except Rejected as rejection:
        if rejection.why is not why:
            raise
        return None


async def if_answered(request: Awaitable[T]) -> T | None:
    """None where the request fails in any way."""
    try:
        return await request
    except ExchangeError:
        return None


async def together(*requests: Awaitable[Any]) -> list[Any]:
    """Like `gather`, but a failure leaves no request running."""
    replies = await asyncio.gather(*requests, return_exceptions=True)
    for reply in replies:
        if isinstance(reply, BaseException):
            raise reply
    return replies


@dataclass(frozen=True, slots=True)
class KeyInfo:
    """What the exchange says of a key and its account. None is "cannot tell"."""

    account: str
    can_withdraw: bool | None
    master: bool | None
    hedged: bool
    obstacles: tuple[str, ...] = ()
    """Whatever else rules out trading, each with its fix."""


@dataclass(frozen=True, slots=True)
class Balance:
    equity: Decimal
    """USDT, with open gains and losses."""
    available: Decimal
    margin: Decimal = ZERO
    """The USDT that open positions tie up."""


@dataclass(frozen=True, slots=True)
class ExchangePosition:
    """A position as the exchange reports it. A price that it did not give is zero."""

    side: Side
    quantity: Decimal
    price: Decimal
    mark: Decimal
    liquidation: Decimal


@dataclass(frozen=True, slots=True)
class OrderStatus:
    """How far a market order has got."""

    done: bool
    filled: Decimal
    price: Decimal = ZERO


@dataclass(frozen=True, slots=True)
class OpenOrder:
    """An open order. One that is both a stop and a target has both prices."""

    symbol: str
    id: str
    client_id: str
    quantity: Decimal | None
    """None where it closes the whole position, whatever its size."""
    stop: Decimal | None = None
    target: Decimal | None = None
    of_position: bool = False
    """It belongs to the position, has no client id, and goes when the position goes."""
    closes: Side | None = None
    """The side of the position, where it is a stop at market that can do nothing but reduce."""

    @property
    def attached(self) -> bool:
        """Whether it is tied to the position or the target, so must be amended, not cancelled."""
        return self.of_position or bool(self.stop and self.target)


@dataclass(frozen=True, slots=True)
class Fill:
    time: int
    side: Side
    """LONG is a purchase."""
    quantity: Decimal
    price: Decimal
    fee: Decimal
    client_id: str
    """Of the order behind it; for a triggered order, of the stop or target that it came from."""
    cause: Exit | None = None
    """Where the exchange itself says why."""
    unpriced: str = ""
    """The coin of the fee, where that has no price and `fee` is an estimate."""


class Pause(Protocol):
    @property
    def left(self) -> float: ...

    def check(self) -> None: ...

    def may_poll(self) -> bool: ...


class Exchange(Protocol):
    """A list is whole or the call raises: no failed read looks like an empty one."""

    attaches: bool
    """Whether an entry carries its stop and target with it."""
    reuses_ids: bool
    """Whether a client id is refused only while an order with it is waiting."""

    @property
    def pause(self) -> Pause:
        """The rate-limit pause. During it, a call that cannot protect a position raises Paused."""

    async def server_time(self) -> int: ...

    async def signing_time(self, afresh: bool = False) -> int:
        """What a request would be stamped with. With `afresh`, a new reading is also begun."""

    async def key_info(self) -> KeyInfo: ...

    async def instrument(self, symbol: str, afresh: bool = False) -> Instrument: ...

    async def balance(self) -> Balance: ...

    async def positions(self) -> Mapping[str, ExchangePosition]:
        """The positions, read after this call began. Callers may share one request."""

    async def orders(self) -> Sequence[OpenOrder]:
        """Every open order on every symbol. This costs many requests."""

    async def triggers(self, symbol: str) -> Sequence[OpenOrder]:
        """The symbol's waiting stops and targets. A contract that is gone has none."""

    async def prepare(self, symbol: str, leverage: int) -> None:
        """Set isolated margin and the leverage."""

    async def enter(self, plan: OrderPlan, client_id: str, bracket_id: str) -> OrderStatus | None:
        """One request, never repeated. None where the reply says only that it was accepted."""

    async def reduce(self, symbol: str, held: Side, quantity: Decimal, client_id: str) -> None:
        """A reduce-only market order against the side that is held."""

    async def place(
        self, plan: OrderPlan, leg: Exit, price: Decimal, quantity: Decimal, client_id: str
    ) -> None:
        """A STOP or TARGET at `price`: reduce-only, at market, triggered by the mark price."""

    async def amend(self, order: OpenOrder, stop: Decimal | None, quantity: Decimal | None) -> None:
        """Change what is given of an attached stop. A refusal leaves it as it was."""

    async def status(self, symbol: str, client_id: str) -> OrderStatus | None:
        """None where the exchange knows no such market order, which may yet be on its way."""

    async def trigger(self, symbol: str, order_id: str, client_id: str) -> OpenOrder | None:
        """One stop or target, by whichever id is given, if it is waiting. Lists can lag."""

    async def fired(self, symbol: str, order_id: str) -> bool:
        """Whether a stop that is no longer waiting was triggered, rather than cancelled."""

    async def cancel(self, order: OpenOrder) -> None:
        """Cancel a stop or a target."""

    async def cancel_order(self, symbol: str, client_id: str) -> None:
        """Cancel what is left of a market order."""

    async def fills(self, symbol: str, since: int, until: int) -> Sequence[Fill]:
        """Oldest first, forced closes included."""

    async def traded_symbols(self, since: int, until: int) -> set[str]:
        """The symbols in which the account has a fill."""

    async def funding_paid(self, symbol: str, since: int, until: int) -> Decimal: ...

    async def transfers(self, since: int, until: int) -> Sequence[Transfer]:
        """USDT that was moved into or out of the account."""

    async def aclose(self) -> None: ...

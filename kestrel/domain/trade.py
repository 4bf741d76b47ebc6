"""An order plan, the trade that it becomes, its adjustments, and the account that holds it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from enum import StrEnum
from typing import Any, NamedTuple

from kestrel.domain.setup import Side
from kestrel.domain.text import amount

ZERO = Decimal(0)


class AdjustmentCause(StrEnum):
    BREAK_EVEN = "break_even"
    TRAIL = "trail"
    PARTIAL = "partial"
    ALARM = "alarm"
    OPERATOR = "operator"
    """By a command."""
    EXCHANGE = "exchange"
    """It was found on the exchange, and adopted."""


class AdjustmentState(StrEnum):
    DUE = "due"
    SENT = "sent"
    """A partial exit that may have reached the exchange, and so is never sent again."""
    DONE = "done"
    SKIPPED = "skipped"
    """A partial exit that was given up for good."""
    LAPSED = "lapsed"
    """A partial exit that was never sent. Its rule may ask for it again."""

    def __init__(self, name: str) -> None:
        self.settled = name not in ("due", "sent")


@dataclass(frozen=True, slots=True)
class Adjustment:
    time: int
    cause: AdjustmentCause
    price: Decimal
    """The market's, by which it was judged."""
    stop: Decimal | None = None
    size: Decimal | None = None
    """What is to be left of the position, before rounding. Zero closes it."""
    quantity: Decimal = Decimal(0)
    """What a partial exit takes off."""
    state: AdjustmentState = AdjustmentState.DUE
    detail: str = ""
    order_id: str = ""
    """Of a stop-loss that the operator placed."""
    alarm: str = ""
    """What kind of alarm caused it."""
    source: str = ""
    """Where the operator asked for it, such as the console."""

    @property
    def closes(self) -> bool:
        return self.size == 0

    @property
    def text(self) -> str:
        if self.stop:
            what = f"stop-loss to {amount(self.stop)}"
        elif self.size:
            what = f"partial exit of {amount(self.quantity)}" if self.quantity else "partial exit"
        else:
            what = "close" if self.closes else "alert"
        cause = f"alarm: {self.alarm}" if self.alarm else _CAUSES[self.cause]
        cause += f", by {self.source}" if self.source else ""
        state = _STATES.get(self.state, f", {self.state}")
        return f"{what} ({cause}), with the price at {amount(self.price)}{state}" + (
            f": {self.detail}" if self.detail else ""
        )


_CAUSES = {
    AdjustmentCause.BREAK_EVEN: "break-even rule",
    AdjustmentCause.TRAIL: "trailing rule",
    AdjustmentCause.PARTIAL: "partials rule",
    AdjustmentCause.OPERATOR: "the operator",
    AdjustmentCause.EXCHANGE: "found on the exchange, and adopted",
}
_STATES = {
    AdjustmentState.DONE: "",
    AdjustmentState.DUE: ", not carried out",
    AdjustmentState.SENT: ", unconfirmed",
}


@dataclass(frozen=True, slots=True)
class OrderPlan:
    """A market entry with its exits. Fixed once made: no later rule book changes it."""

    symbol: str
    side: Side
    quantity: Decimal
    price: Decimal
    """The price that the plan was sized at."""
    stop: Decimal
    target: Decimal | None
    leverage: int
    close_by: int | None
    roi: tuple[tuple[int, Decimal], ...] = ()
    """From each of these times on, a price that closes it. No order rests there."""

    def overdue(self, now: int) -> bool:
        """Whether its time limit, if it has one, has come."""
        return self.close_by is not None and now >= self.close_by


class TradeState(StrEnum):
    INTENT = "intent"
    """Stored, and perhaps sent: after a crash it is as good as unknown."""
    UNKNOWN = "unknown"
    OPEN = "open"
    CLOSING = "closing"
    """It is to be closed at market, for the reason in `Trade.closing`."""
    SETTLING = "settling"
    """The exchange shows it flat. Its last fills are awaited, and its orders cancelled."""
    CLOSED = "closed"
    REJECTED = "rejected"

    def __init__(self, name: str) -> None:
        self.pending = name in ("intent", "unknown")
        self.final = name in ("closed", "rejected")


_TRANSITIONS = {
    "intent": "intent unknown open closing settling closed rejected",
    "unknown": "unknown open closing settling closed rejected",
    "open": "open closing settling closed",
    "closing": "closing settling closed",
    "settling": "settling open closing closed",
    # A final state changes only while the trade is provisional.
    "closed": "closed",
    "rejected": "rejected open closing settling closed",
}


class Exit(StrEnum):
    STOP = "stop"
    TARGET = "target"
    TIME = "time"
    OPERATOR = "operator"
    """Closed by `kestrel close` or `kestrel halt --flatten`."""
    SIGNAL = "signal"
    """Closed by the outside strategy that opened it."""
    ALARM = "alarm"
    """Closed by `on_alarm: close`."""
    UNPROTECTED = "unprotected"
    """Closed because no stop could be kept on the exchange."""
    OUTSIDE = "outside"
    """Closed on the exchange by someone else."""
    LIQUIDATION = "liquidation"
    DELISTING = "delisting"
    END_OF_DATA = "end_of_data"


@dataclass(frozen=True, slots=True)
class Trade:
    """One intent through its whole life. `fees` and `funding` are costs: paid is positive."""

    decision_id: str
    decided: int
    plan: OrderPlan
    state: TradeState = TradeState.INTENT
    quantity: Decimal = ZERO
    """How much the entry filled."""
    entry_price: Decimal = ZERO
    opened: int | None = None
    exited_quantity: Decimal = ZERO
    exit_price: Decimal = ZERO
    closed: int | None = None
    exit: Exit | None = None
    gross: Decimal = ZERO
    """Profit on the exited quantity, before costs."""
    fees: Decimal = ZERO
    funding: Decimal = ZERO
    followed: int = 0
    """The time up to which the broker has booked what happened to it."""
    stop_id: str = ""
    """The exchange's id of the stop that was last read back there."""
    detail: str = ""
    """Private: why it was rejected, or what was odd about it."""
    moved_stop: Decimal | None = None
    """Where the stop was moved to since the entry. Read `stop`."""
    send_by: int | None = None
    """After this time the price that it was sized at is too old, and the entry is not sent."""
    moves: tuple[Adjustment, ...] = ()
    """Oldest first."""
    target_id: str = ""
    """The exchange's id of the take-profit that was last read back there."""
    closing: Exit | None = None
    """Why it is to be closed. An entry that has yet to fill keeps this for when it does."""
    provisional: bool = False
    """Its end is a guess that fills may yet correct: an entry given up, or an estimated exit."""
    carried: "Trade | None" = None
    """Its figures at an earlier `followed`, as exchanges forget old fills and funding."""
    stop_missing: bool = False
    """The exchange has shown no stop-loss for it yet, or showed none at the last reading."""
    last_exit: int | None = None
    """The exchange's time of its latest exit fill."""

    def __post_init__(self) -> None:
        if self.moved_stop is not None and (self.stop - self.plan.stop) * self.plan.side.sign < 0:
            raise ValueError("a trade's stop cannot be looser than its plan's")

    @property
    def stop(self) -> Decimal:
        """The stop-loss that is wanted, and at which Kestrel closes if the exchange has none."""
        return self.plan.stop if self.moved_stop is None else self.moved_stop

    @property
    def placed_stop(self) -> Decimal | None:
        """The stop-loss that the exchange has shown. It lags `stop` until a move is carried out."""
        fired = self.state is TradeState.SETTLING and self.stop_id
        if (self.stop_missing and not fired) or (self.state.pending and not self.stop_id):
            return None
        moved = (m.stop for m in reversed(self.moves) if m.state is AdjustmentState.DONE and m.stop)
        return next(moved, self.plan.stop)

    @property
    def id(self) -> str:
        """The start of its client order ids: 23 letters and digits, the same on every run."""
        if self.stray:
            return self.decision_id
        return "kst" + hashlib.sha256(self.decision_id.encode()).hexdigest()[:20]

    @property
    def stray(self) -> bool:
        """Whether it was found on the exchange, with no decision behind it but its id."""
        return self.decision_id.startswith("kst")

    @property
    def net(self) -> Decimal:
        return self.gross - self.fees - self.funding

    @property
    def held(self) -> Decimal:
        """The quantity at stake. An entry whose status is unknown counts in full."""
        return self.plan.quantity if self.state.pending else self.quantity - self.exited_quantity

    @property
    def partial_under_way(self) -> Adjustment | None:
        return next((m for m in self.moves if m.quantity and not m.state.settled), None)

    def tightened_by(self, stop: Decimal) -> bool:
        return (stop - self.stop) * self.plan.side.sign > 0

    def stop_at(self, time: int) -> Decimal:
        """The stop-loss that was in force then."""
        if all(move.time <= time for move in self.moves):
            return self.stop
        stops = [move.stop for move in self.moves if move.stop and move.time <= time]
        return stops[-1] if stops else self.plan.stop

    def allows(self, move: Adjustment) -> bool:
        """The ratchet: a stop-loss only tightens, and a size only shrinks."""
        if self.state is not TradeState.OPEN or (move.stop and not self.tightened_by(move.stop)):
            return False
        if move.quantity:
            return 0 < move.quantity < self.held and not self.partial_under_way
        return True

    def moved(self, move: Adjustment) -> "Trade":
        if not self.allows(move):
            raise ValueError("a move can only tighten an open position")
        return replace(self, moves=(*self.moves, move), moved_stop=move.stop or self.moved_stop)

    def with_stops_in_place(self) -> "Trade":
        """The trade once its stop-loss is read back. A move that was overtaken never stood."""
        trade = self
        for move in self.moves:
            if move.stop == self.stop and not move.state.settled:
                trade = trade.with_move(move, AdjustmentState.DONE)
            elif move.stop and not move.state.settled:
                trade = trade.with_move(move, AdjustmentState.LAPSED, move.detail)
        return trade

    def with_move(self, move: Adjustment, state: AdjustmentState, detail: str = "") -> "Trade":
        """The trade with one of its moves in another state."""
        changed = replace(move, state=state, detail=detail)
        return replace(self, moves=tuple(changed if each is move else each for each in self.moves))

    def may_become(self, state: TradeState) -> bool:
        changes = self.provisional or not self.state.final
        return changes and state in _TRANSITIONS[self.state].split()

    def to(self, state: TradeState, **changes: Any) -> "Trade":
        """The trade in another state. Raises ValueError where the table has no such step."""
        if not self.may_become(state):
            raise ValueError(f"a trade that is {self.state} cannot become {state}")
        return replace(self, state=state, **changes)

    def to_close(self, why: Exit) -> "Trade":
        """The trade once it is to be closed. The first reason stands."""
        if self.closing or not self.may_become(TradeState.CLOSING):
            return self
        state = TradeState.CLOSING if self.state is TradeState.OPEN else self.state
        return self.to(state, closing=why)

    def rejected(self, detail: str, provisional: bool = False) -> "Trade":
        return self.to(TradeState.REJECTED, detail=detail, provisional=provisional)


@dataclass(frozen=True, slots=True)
class Tally:
    """What the closed trades add up to."""

    profit: Decimal = ZERO
    losing_streak: int = 0
    last_loss: Mapping[str, int] = field(default_factory=dict)
    """When each symbol last closed at a loss. One by the strategy's own exit is under the symbol
    and the side, as it must not keep the strategy from reversing."""
    corrected: Decimal = ZERO
    """The part of `profit` that late fills have added to estimates."""

    def last_loss_for(self, symbol: str, side: Side) -> int | None:
        times = map(self.last_loss.get, (symbol, f"{symbol} {side}"))
        return max(filter(None, times), default=None)

    def after(self, trade: Trade) -> "Tally":
        if trade.net >= 0:
            return Tally(self.profit + trade.net, 0, self.last_loss, self.corrected)
        key = trade.plan.symbol + f" {trade.plan.side}" * (trade.exit is Exit.SIGNAL)
        last_loss = {**self.last_loss, key: trade.closed or trade.decided}
        return Tally(self.profit + trade.net, self.losing_streak + 1, last_loss, self.corrected)


class Position(NamedTuple):
    """A trade that is pending or open, at the present mark price."""

    trade: Trade
    mark: Decimal
    profit: Decimal
    """Net of fees and funding so far, with the open gain or loss."""

    @classmethod
    def at(cls, trade: Trade, mark: Decimal) -> "Position":
        gain = (mark - trade.entry_price) * trade.held * trade.plan.side.sign
        return cls(trade, mark, ZERO if trade.state.pending else trade.net + gain)


class Account(NamedTuple):
    """One consistent view of the account: a trade is in `positions` or in `tally`, never both."""

    equity: Decimal
    available: Decimal
    positions: tuple[Position, ...] = ()
    tally: Tally = Tally()
    unavailable: frozenset[str] = frozenset()
    """Symbols that must not be entered, such as one with somebody else's position or order."""

    @property
    def profit(self) -> Decimal:
        """What Kestrel's own trades have made or lost, not counting transfers."""
        return sum([position.profit for position in self.positions], self.tally.profit)


@dataclass(frozen=True, slots=True)
class TradeFill:
    """What filled between two reads of the exchange, at its average price."""

    time: int
    quantity: Decimal
    price: Decimal
    fee: Decimal
    gross: Decimal = ZERO


def latest_exit_price(before: Trade, after: Trade) -> Decimal:
    """The price of what was closed between the two. With nothing closed, the mean of all exits."""
    quantity = after.exited_quantity - before.exited_quantity
    if quantity <= 0 or not before.exited_quantity:
        return after.exit_price
    earlier = before.exit_price * before.exited_quantity
    return (after.exit_price * after.exited_quantity - earlier) / quantity

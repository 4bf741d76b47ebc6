"""A change to an open position: a tighter stop-loss, a smaller size, or an alarm that was told."""

from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum

from kestrel.domain.text import amount


class MoveCause(StrEnum):
    BREAK_EVEN = "break_even"
    TRAIL = "trail"
    PARTIAL = "partial"
    ALARM = "alarm"
    OPERATOR = "operator"
    """By a command."""
    EXCHANGE = "exchange"
    """It was found on the exchange, and adopted."""


class MoveState(StrEnum):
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
class Move:
    time: int
    cause: MoveCause
    price: Decimal
    """The market's, by which it was judged."""
    stop: Decimal | None = None
    size: Decimal | None = None
    """What is to be left of the position, before rounding. Zero closes it."""
    quantity: Decimal = Decimal(0)
    """What a partial exit takes off."""
    state: MoveState = MoveState.DUE
    detail: str = ""
    order_id: str = ""
    """Of a stop-loss that the operator placed."""
    alarm: str = ""
    """What kind of alarm caused it."""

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
        state = _STATES.get(self.state, f", {self.state}")
        return f"{what} ({cause}), with the price at {amount(self.price)}{state}" + (
            f": {self.detail}" if self.detail else ""
        )


_CAUSES = {
    MoveCause.BREAK_EVEN: "break-even rule",
    MoveCause.TRAIL: "trailing rule",
    MoveCause.PARTIAL: "partials rule",
    MoveCause.OPERATOR: "the operator",
    MoveCause.EXCHANGE: "found on the exchange, and adopted",
}
_STATES = {MoveState.DONE: "", MoveState.DUE: ", not carried out", MoveState.SENT: ", unconfirmed"}

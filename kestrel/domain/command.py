"""What an operator asks of the daemon, and what came of it."""

from dataclasses import dataclass, replace
from decimal import Decimal
from enum import StrEnum

from kestrel.domain.times import SECOND

TAKEN_WITHIN = 10 * SECOND
"""A command that has waited longer is never carried out."""


class CommandKind(StrEnum):
    TIGHTEN = "tighten"
    REDUCE = "reduce"


class CommandState(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    DONE = "done"
    REFUSED = "refused"
    """It asked for what is not allowed, and nothing was done."""
    UNFINISHED = "unfinished"
    """It failed, or is not known to be done."""
    EXPIRED = "expired"


@dataclass(frozen=True, slots=True)
class Command:
    kind: CommandKind
    source: str
    """Where it came from, such as the command line."""
    symbol: str = ""
    value: Decimal | None = None
    """A stop-loss's price, where none means break-even, or a share of the position."""
    number: int = 0
    given: int = 0
    """By the machine's clock."""
    state: CommandState = CommandState.WAITING
    answer: str = ""

    def answered(self, state: CommandState, answer: str) -> "Command":
        return replace(self, state=state, answer=answer)

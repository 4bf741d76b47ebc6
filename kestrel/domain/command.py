"""What an operator asks of the daemon, and what came of it."""

from dataclasses import dataclass, replace
from decimal import Decimal
from enum import StrEnum

from kestrel.domain.context import Note
from kestrel.domain.errors import InputError
from kestrel.domain.times import SECOND

CHECK, HALTED = "Check `kestrel status`.", "Entries are halted. "

TAKEN_WITHIN = 10 * SECOND
"""A command that has waited longer is never carried out."""
CONFIRMED_WITHIN = 30.0
"""Seconds that a command waits for the exchange to show its effect."""
COMMAND_LINE = "command line"
_LARGEST = 10**12


class CommandKind(StrEnum):
    TIGHTEN = "tighten"
    REDUCE = "reduce"
    HALT = "halt"
    RESUME = "resume"
    FLATTEN = "flatten"
    """Halts too."""
    CLOSE = "close"
    APPROVE = "approve"
    REFUSE = "refuse"
    NOTE = "note"
    DROP_NOTE = "drop_note"

    def __init__(self, name: str) -> None:
        self.halts, self.closes = name in ("halt", "flatten"), name in ("close", "flatten")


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
class Closing:
    """What became of one position."""

    symbol: str
    ok: bool
    """False where something of Kestrel's may still be open."""
    detail: str
    ours: bool = True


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
    seq: int = 0
    """The escalated decision that it approves or refuses, or the note that it drops."""
    reason: str = ""
    """Of a halt."""
    positions: tuple[Closing, ...] = ()
    """What a close or a flatten came to."""
    note: Note | None = None

    def check(self) -> None:
        """Raises InputError where it lacks what its kind needs."""
        kind, value = self.kind, self.value
        if kind in (CommandKind.TIGHTEN, CommandKind.REDUCE, CommandKind.CLOSE) and not self.symbol:
            raise InputError(f"Name the symbol to {kind}, such as BTCUSDT.")
        if kind in (CommandKind.APPROVE, CommandKind.REFUSE) and not 0 < self.seq < 2**63:
            raise InputError(f"Give the number of the decision to {kind}.")
        if value is not None and not (value.is_finite() and 0 < value < _LARGEST):
            raise InputError(f"{value} is not a price or a share.")
        if kind is CommandKind.REDUCE and not (value and value < 1):
            raise InputError("Give a share of the position, above 0 and under 1.")

    def answered(self, state: CommandState, answer: str) -> "Command":
        return replace(self, state=state, answer=answer)

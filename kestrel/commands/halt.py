"""Halts and resumes entries. That takes neither a daemon, nor a journal, nor the exchange."""

from dataclasses import replace

from kestrel.domain.command import COMMAND_LINE, Command, CommandKind, CommandState
from kestrel.domain.text import shortened
from kestrel.execution.kill_switch import DaemonSwitch


def halt_reason(command: Command) -> str:
    reason = command.reason or "halted by the operator"
    return (
        reason if command.source == COMMAND_LINE else f"{shortened(reason, 200)} ({command.source})"
    )


def throw_switch(switch: DaemonSwitch, command: Command, drawdown_halted: bool) -> Command:
    """Carry out a halt or a resume. It never awaits, so no halt can come between look and act."""
    if command.kind is not CommandKind.RESUME:
        switch.halt(halt_reason(command), own=False)
        done = "Entries are halted. Open positions keep their stop-loss and take-profit."
        return command.answered(CommandState.DONE, done)
    own = (drawdown_halted and switch.reason()) or not switch.is_operators()
    if own and command.source != COMMAND_LINE:
        return command.answered(
            CommandState.REFUSED,
            f"A limit or a fault has set this halt ({switch.reason()}). "
            "Only `kestrel resume`, on the machine itself, lifts it.",
        )
    reason = switch.resume()
    answer = f"The halt is lifted. It was: {reason}" if reason else "Entries were not halted."
    return replace(command, reason=reason or "").answered(CommandState.DONE, answer)

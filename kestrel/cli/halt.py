"""Stop all entries until `kestrel resume`. Works with the daemon hung or dead."""

from contextlib import suppress
from typing import Annotated

import typer

from kestrel.cli.common import HomeOption, JsonOption, existing_home
from kestrel.cli.steering import give, show_closings
from kestrel.domain.command import HALTED, CommandKind
from kestrel.execution.kill_switch import HaltSwitch


def command(
    flatten: Annotated[
        bool,
        typer.Option("--flatten", help="Also close all of Kestrel's positions, at market."),
    ] = False,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="Shown by `status` and `resume`.")
    ] = "halted by the operator",
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    own = existing_home(home)
    HaltSwitch(own.halt_file).halt(reason)  # Before anything that is slow to load.
    switch = HaltSwitch(own.halt_file)  # This one knows only what the disk took.
    if switch.reason() and not as_json:
        with suppress(OSError):
            print(f"Entries are halted in {own.root.absolute()}: {switch.reason()}", flush=True)

    done = give(own, CommandKind.FLATTEN if flatten else CommandKind.HALT, reason=reason)
    show_closings(done, {"halted": switch.reason()}, as_json)
    if not (as_json or done.positions):
        print(done.answer.removeprefix(HALTED if switch.reason() else ""))

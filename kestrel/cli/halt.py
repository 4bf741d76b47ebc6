"""Stop all entries until `kestrel resume`. Works with the daemon hung or dead."""

from contextlib import suppress
from dataclasses import asdict
from typing import Annotated

import typer

from kestrel.cli.common import CHECK_FAILED, HomeOption, JsonOption, existing_home, print_json
from kestrel.cli.steering import give, show_closings
from kestrel.domain.command import CommandKind, CommandState
from kestrel.execution.kill_switch import FileSwitch
from kestrel.system.systemd import print_error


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
    FileSwitch(own.halt_file).halt(reason)  # Before anything that is slow to load.
    switch = FileSwitch(own.halt_file)  # This one knows only what the disk took.
    if switch.reason() and not as_json:
        with suppress(OSError):
            print(f"Entries are halted in {own.root.absolute()}: {switch.reason()}", flush=True)

    done = give(own, CommandKind.FLATTEN if flatten else CommandKind.HALT, reason=reason)
    if as_json:
        print_json({"halted": switch.reason(), "positions": [asdict(c) for c in done.positions]})
    elif not switch.reason() or (done.state is not CommandState.DONE and not done.positions):
        print_error(done.answer)
    elif done.positions:
        show_closings(done)
    else:
        kept = "Open positions keep their stop-loss and take-profit."
        print("No position is open." if flatten else kept)
    if done.state is not CommandState.DONE:
        raise typer.Exit(CHECK_FAILED)

"""Stop all entries until `kestrel resume`. Works with the daemon hung or dead."""

from dataclasses import asdict
from typing import Annotated

import typer

from kestrel.cli.common import CHECK_FAILED, HomeOption, JsonOption, existing_home, print_json
from kestrel.cli.kill_switch import close_now, record_closings, record_done, show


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
    from kestrel.execution.kill_switch import FileSwitch

    own = existing_home(home)
    switch = FileSwitch(own.halt_file)
    switch.halt(reason)
    if not as_json:
        print(f"Entries are halted in {own.root.absolute()}: {switch.reason()}", flush=True)
    closings = close_now(own, None) if flatten else []
    if as_json:
        print_json({"halted": switch.reason(), "positions": [asdict(c) for c in closings]})
    elif closings:
        show(closings)
    else:
        print(
            "No position is open."
            if flatten
            else "Open positions keep their stop-loss and take-profit."
        )
    from kestrel.domain.command import CommandKind

    if flatten:
        record_closings(own, CommandKind.FLATTEN, "", closings)
    else:
        record_done(own, CommandKind.HALT, f"Entries are halted: {switch.reason()}")
    if not all(closing.ok for closing in closings):
        raise typer.Exit(CHECK_FAILED)
